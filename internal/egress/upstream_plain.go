package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"time"
)

var errNotHTTP = errors.New("the proxy refuses a tunnel to this port, and this is not a plain HTTP request that can be forwarded")

// forward passes one plain HTTP request to a proxy that refuses tunnels. The
// proxy would take a second request to any host, so the request is rebuilt,
// its body framed again, and nothing after it is sent.
func (p upstreamProxy) forward(ctx context.Context, client socket, to target) error {
	const headTimeout = 2 * time.Second // in another protocol, the client may be waiting for the server to speak
	_ = client.SetReadDeadline(time.Now().Add(headTimeout))
	request, err := readRequest(client)
	if err != nil || !isForwardable(request) {
		return errNotHTTP
	}
	_ = client.SetReadDeadline(time.Time{})
	request.Host = strings.TrimSuffix(to.String(), ":80")
	removeHeaders(request, "Keep-Alive", "Upgrade", "Max-Forwards", "Proxy-Authorization", "Proxy-Connection")
	request.Header.Set("Connection", "close")
	p.addLogin(request.Header)

	conn, err := dial(ctx, p.address)
	if err != nil {
		return fmt.Errorf("the proxy cannot be reached: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	go func() {
		if sendToProxy(conn, request) != nil {
			_ = conn.CloseWrite() // the proxy sees a short request, and answers or hangs up
		}
	}()
	return p.relayResponse(client, bufio.NewReader(conn))
}

// isForwardable refuses a request that names a host of its own, and the methods that would echo the proxy's password.
func isForwardable(request *http.Request) bool {
	return strings.HasPrefix(request.RequestURI, "/") &&
		!slices.Contains([]string{http.MethodTrace, "TRACK", http.MethodConnect}, strings.ToUpper(request.Method))
}

func sendToProxy(conn io.Writer, request *http.Request) error {
	if _, err := io.WriteString(conn, formatHead(request, "http://"+request.Host+request.RequestURI)); err != nil {
		return err
	}
	if !isChunked(request) {
		_, err := io.Copy(conn, request.Body)
		return err
	}
	chunks := httputil.NewChunkedWriter(conn)
	if _, err := io.Copy(chunks, request.Body); err != nil {
		return err
	}
	if err := chunks.Close(); err != nil {
		return err
	}
	_, err := io.WriteString(conn, "\r\n") // there are no trailers
	return err
}

// relayResponse withholds an error page when there is a password, because
// some proxies quote the request's headers in theirs.
func (p upstreamProxy) relayResponse(client io.Writer, response io.Reader) error {
	for {
		head, status, err := readResponse(response)
		if err != nil {
			return err
		}
		if status == http.StatusProxyAuthRequired {
			return statusError(status)
		}
		if status >= http.StatusBadRequest && p.hasLogin() {
			return writeResponse(client, status, "")
		}
		if _, err := client.Write(head); err != nil {
			return err
		}
		if status >= http.StatusOK {
			_, err := io.Copy(client, response)
			return err
		}
	}
}
