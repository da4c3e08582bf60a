// Package control serves a session's control socket, in ScarletWitch's
// protocol: one line in, one line of JSON out, and the server hangs up.
package control

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/escrow/escrow/internal/app"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/session"
)

const (
	longestRequest = 4 << 20
	ioTimeout      = 10 * time.Second // for a request to arrive, and again for its reply to be read
	linger         = time.Second
	mostClients    = 64
)

// Config is what a Server needs.
type Config struct {
	App     *app.App
	Session *session.Session
	// Dir holds the socket. Empty means the session's directory.
	Dir string
}

// Server is a control socket that is listening.
type Server struct {
	// Path is where clients connect.
	Path string

	config    Config
	socket    *socket
	lock      *os.File
	answering sync.Mutex // one request is answered at a time
}

// Listen opens a session's control socket. A session has one at most.
func Listen(config Config) (*Server, error) {
	lock, err := lockSession(config.Session)
	if err != nil {
		return nil, err
	}
	dir, name := config.Dir, config.Session.Name+".ctrl.sock"
	if dir == "" {
		dir, name = config.Session.Path(), "ctrl.sock"
	}
	socket, err := bind(config.App, dir, name)
	if err != nil {
		_ = lock.Close()
		return nil, fmt.Errorf("cannot open the control socket: %w", err)
	}
	return &Server{Path: socket.address, config: config, socket: socket, lock: lock}, nil
}

// Close removes the socket and the exported files.
func (s *Server) Close() {
	s.socket.close()
	_ = os.RemoveAll(s.config.Session.Path(exportDir))
	_ = s.lock.Close()
}

// Serve answers clients until ctx ends, and finishes the requests that it has begun.
func (s *Server) Serve(ctx context.Context) {
	defer context.AfterFunc(ctx, func() { _ = s.socket.Close() })()
	var clients sync.WaitGroup
	defer clients.Wait()
	// Those who are refused have places of their own, so that they cannot crowd out the user.
	admitted, refused := make(chan struct{}, mostClients), make(chan struct{}, mostClients)
	for ctx.Err() == nil {
		conn, err := s.socket.AcceptUnix()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // closed, or out of descriptors for now
			continue
		}
		places, refusal := admitted, checkPeer(conn)
		if refusal != nil {
			places = refused
		}
		select {
		case places <- struct{}{}:
			clients.Go(func() {
				s.converse(ctx, conn, refusal)
				<-places
			})
		default:
			send(conn, nil, errors.New("too many clients at once"))
			_ = conn.Close()
		}
	}
}

func (s *Server) converse(ctx context.Context, conn *net.UnixConn, err error) {
	defer conn.Close()
	_ = conn.SetReadDeadline(time.Now().Add(ioTimeout))
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	var request string
	var reply any
	if err == nil {
		request, err = readRequest(conn)
	}
	if err == nil {
		reply, err = s.answer(request)
	}
	send(conn, reply, err)
	// Closing on a client that is still writing would break its pipe before it read the reply.
	_ = conn.CloseWrite()
	_ = conn.SetReadDeadline(time.Now().Add(linger))
	_, _ = io.CopyN(io.Discard, conn, longestRequest)
}

func readRequest(conn io.Reader) (string, error) {
	line, err := bufio.NewReader(io.LimitReader(conn, longestRequest+1)).ReadString('\n')
	switch {
	case len(line) > longestRequest:
		return "", fmt.Errorf("the request is longer than %d bytes", longestRequest)
	case err != nil && !errors.Is(err, io.EOF):
		return "", errors.New("no whole line arrived in time")
	}
	return strings.TrimRight(line, "\r\n"), nil
}

func send(conn net.Conn, reply any, err error) {
	if err != nil {
		reply = struct {
			OK    bool   `json:"ok"`
			Error string `json:"error"`
			Hint  string `json:"hint,omitempty"`
		}{false, err.Error(), hint.Of(err)}
	}
	_ = conn.SetWriteDeadline(time.Now().Add(ioTimeout))
	encoder := json.NewEncoder(conn)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(reply) //nolint:errchkjson // the client has gone
}
