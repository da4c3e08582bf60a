package egress

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/escrow/escrow/internal/policy"
)

// request is what a client asked of a Proxy: a tunnel, or one plain HTTP request.
// A link that came some other way has a nil one.
type request struct {
	head string // as the server is to get it; empty for a tunnel
}

var errBadRequest = errors.New("this proxy takes CONNECT, and requests for http:// URLs")

func (r *request) parse(untrusted string) (target, error) {
	lines := strings.Split(strings.TrimRight(strings.ReplaceAll(untrusted, "\r\n", "\n"), "\n"), "\n")
	words := strings.Split(lines[0], " ")
	if len(words) != 3 || !strings.HasPrefix(words[2], "HTTP/1.") {
		return target{}, errBadRequest
	}
	if words[0] == "CONNECT" {
		return parseAuthority(words[1], "")
	}
	url, plain := strings.CutPrefix(words[1], "http://")
	if !plain {
		return target{}, errBadRequest
	}
	end := strings.IndexAny(url+"/", "/?")
	// Whatever else is sent on this connection goes to the same server, so the client must not reuse it.
	r.head = fmt.Sprintf("%s /%s %s\r\n", words[0], strings.TrimPrefix(url[end:], "/"), words[2])
	connection := "Connection: close\r\n"
	for _, line := range lines[1:] {
		switch name, value, _ := strings.Cut(strings.ToLower(line), ":"); {
		case name == "connection" && strings.Contains(value, "upgrade"):
			connection = "Connection: upgrade\r\n"
		case name != "connection" && name != "proxy-connection" && name != "proxy-authorization":
			r.head += line + "\r\n"
		}
	}
	r.head += connection + "\r\n"
	return parseAuthority(url[:end], "80")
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
	phrase := map[int]string{statusBadRequest: "Bad Request", statusForbidden: "Forbidden", statusBadGateway: "Bad Gateway"}[status]
	body := "escrow: " + reason + "\n"
	_, _ = fmt.Fprintf(client, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", status, phrase, len(body), body)
}
