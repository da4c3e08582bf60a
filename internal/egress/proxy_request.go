package egress

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/escrow/escrow/internal/policy"
)

// proxyRequest is what a client asked of a Proxy: a tunnel, or one plain HTTP request.
// It is nil for a connection that arrived some other way, and is then neither.
type proxyRequest struct {
	head string // as the server is to get it; empty for a tunnel
}

func (r *proxyRequest) isTunnel() bool { return r != nil && r.head == "" }
func (r *proxyRequest) isPlain() bool  { return r != nil && r.head != "" }

var errBadRequest = errors.New("this proxy takes CONNECT, and requests for http:// URLs")

// read takes a request's head from the client, and returns where it is to go.
func (r *proxyRequest) read(client io.Reader) (target, error) {
	untrusted, err := readRequest(client)
	switch {
	case err != nil:
		return target{}, fmt.Errorf("%w: %w", errBadRequest, err)
	case untrusted.Method == http.MethodConnect:
		return parseAuthority(untrusted.RequestURI, "")
	case untrusted.URL.Scheme != "http" || untrusted.URL.User != nil:
		return target{}, errBadRequest
	}
	// Whatever else is sent on this connection goes to the same server, so the client must not reuse it.
	connection := "close"
	if httpguts.HeaderValuesContainsToken(untrusted.Header["Connection"], "upgrade") {
		connection = "upgrade"
	}
	removeHeaders(untrusted, "Proxy-Connection", "Proxy-Authorization")
	untrusted.Header.Set("Connection", connection)
	r.head = formatHead(untrusted, untrusted.URL.RequestURI())
	return parseAuthority(untrusted.URL.Host, "80")
}

func parseAuthority(authority, defaultPort string) (target, error) {
	name, digits, err := net.SplitHostPort(authority)
	if err != nil {
		name, digits = strings.Trim(authority, "[]"), defaultPort
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || port == policy.AnyPort {
		return target{}, errBadRequest
	}
	host, err := policy.ParseHost(name)
	return target{host, uint16(port)}, err
}

const tunnelEstablished = "HTTP/1.1 200 Connection established\r\n\r\n"

// sendHead sends the head of a plain request to its server.
func (r *proxyRequest) sendHead(server socket) error {
	if _, err := io.WriteString(server, r.head); err != nil {
		return writeError{err}
	}
	return nil
}

// confirmTunnel tells the client of a tunnel that it is open.
func (r *proxyRequest) confirmTunnel(client socket) (err error) {
	if r.isTunnel() {
		_, err = io.WriteString(client, tunnelEstablished)
	}
	return err
}

// replay returns a socket that reads what the client would have sent to the server with no Proxy in between.
func (r *proxyRequest) replay(client socket) (socket, error) {
	if !r.isPlain() {
		return client, r.confirmTunnel(client)
	}
	return replaySocket{client, io.MultiReader(strings.NewReader(r.head), client)}, nil
}

type replaySocket struct {
	socket
	from io.Reader
}

func (r replaySocket) Read(into []byte) (int, error) { return r.from.Read(into) }

// refuse ends a connection that never reached its destination. A Proxy's client is told the reason in HTTP.
func (c *connection) refuse(status int, reason string) {
	if c.request == nil {
		c.abort()
		return
	}
	writeStatus(c.inside, status, c.to.String()+": "+reason)
	c.close()
}

func writeStatus(client io.Writer, status int, reason string) {
	_ = writeResponse(client, status, "escrow: "+reason+"\n") // the connection ends either way
}
