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

// request is what a client asked of a Proxy: a tunnel, or one plain HTTP request.
// A link that came some other way has a nil one.
type request struct {
	head string // as the server is to get it; empty for a tunnel
}

var errBadRequest = errors.New("this proxy takes CONNECT, and requests for http:// URLs")

// read takes a request's head from the client, and returns where it is to go.
func (r *request) read(client io.Reader) (target, error) {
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

func parseAuthority(authority, usualPort string) (target, error) {
	name, digits, err := net.SplitHostPort(authority)
	if err != nil {
		name, digits = strings.Trim(authority, "[]"), usualPort
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || port == policy.AnyPort {
		return target{}, errBadRequest
	}
	host, err := policy.ParseHost(name)
	return target{host, uint16(port)}, err
}

const established = "HTTP/1.1 200 Connection established\r\n\r\n"

// open passes a plain request on to its server.
func (r *request) open(l *link) (plain bool, err error) {
	if plain = r != nil && r.head != ""; plain {
		if _, err := io.WriteString(l.outside, r.head); err != nil {
			return true, writeError{err}
		}
	}
	return plain, nil
}

// accept tells the client of a tunnel that it is open.
func (r *request) accept(client socket) (err error) {
	if r != nil && r.head == "" {
		_, err = io.WriteString(client, established)
	}
	return err
}

// replay returns the client's side as it would be without the Proxy.
func (r *request) replay(client socket) (socket, error) {
	if r == nil || r.head == "" {
		return client, r.accept(client)
	}
	return replayed{client, io.MultiReader(strings.NewReader(r.head), client)}, nil
}

type replayed struct {
	socket
	from io.Reader
}

func (r replayed) Read(into []byte) (int, error) { return r.from.Read(into) }

// refuse ends a link that was never connected, with the reason if its client can take one.
func (l *link) refuse(status int, reason string) {
	if l.request == nil {
		l.abort()
		return
	}
	writeStatus(l.inside, status, l.to.String()+": "+reason)
	l.close()
}

func writeStatus(client io.Writer, status int, reason string) {
	_ = writeResponse(client, status, "escrow: "+reason+"\n") // the connection ends either way
}
