// Package dashboard serves the web page of `escrow ui`. It decides nothing
// about sessions: it shows and does what the commands and the review screen do.
//
// Text from a sandbox is escaped here as for a terminal, so that nothing in it
// is invisible, and the page puts it only into text nodes.
package dashboard

import (
	"bufio"
	"context"
	"crypto/rand"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/text"
)

//go:embed page
var page embed.FS

const idleTimeout = 2 * time.Minute

// Config is what the command line lends the dashboard.
type Config struct {
	Store *session.Store
	Port  uint16 // 0 for any
	// TokenOnly admits a client whose process cannot be seen.
	TokenOnly bool
	// Home is shown as ~, and Dir is where the page offers to start a command.
	Home, Dir string

	Reload func(*session.Session, policy.Flags) ([]string, error)
	Report func(*session.Session) (plan.Report, error)
	// Run makes a process that runs argv confined and staged, in the named
	// session or the default one, and writes the session's name to descriptor 3.
	Run func(sessionName string, argv []string) *exec.Cmd
}

// Server is a dashboard that is listening.
type Server struct {
	Config
	listener      *net.TCPListener
	address       netip.AddrPort
	token, ticket string
	started       time.Time
	redeemed      atomic.Bool
	peers         peers
	strangers     strangers
	routes        map[string]handler

	// acting is read-locked by each request that changes something, so that the end can wait for it.
	acting   sync.RWMutex
	watcher  watcher
	searches recent[searchKey, *search]
	views    recent[string, *view]
	runs     runs
}

type handler func(*request) (response, error)

// Listen binds the dashboard's port on loopback.
func Listen(config Config) (*Server, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(config.Port)})
	if err != nil {
		return nil, hint.Wrap(err, "choose another --port, or leave it out for a free one")
	}
	s := &Server{Config: config, listener: listener, address: listener.Addr().(*net.TCPAddr).AddrPort(), token: rand.Text(), ticket: rand.Text(), started: time.Now()}
	s.routes = map[string]handler{
		"GET /api/overview":    get(s.overview),
		"GET /api/walls":       get(s.walls),
		"GET /api/directories": get(s.directories),
		"GET /api/output":      get(s.output),
		"POST /api/start":      post(s.start),
		"POST /api/stop":       post(s.stop),
		"POST /api/dismiss":    post(s.dismiss),
		"GET /api/events":      get(s.events),
		"GET /api/export":      s.export,
		"POST /api/allow":      post(s.allow),
		"POST /api/review":     post(s.review),
		"GET /api/items":       get(s.items),
		"GET /api/diff":        get(s.diff),
		"POST /api/propose":    post(s.propose),
		"POST /api/apply":      post(s.apply),
		"POST /api/rewind":     post(s.rewind),
		"POST /api/undo":       post(s.undo),
	}
	return s, nil
}

// URL is the page's address with its token, in the part that a browser sends to no server.
func (s *Server) URL() string { return fmt.Sprintf("http://%s/#token=%s", s.address, s.token) }

// TicketURL is an address that is fit for a command line: it works once, and only for this user's own programs.
func (s *Server) TicketURL() string { return fmt.Sprintf("http://%s/#ticket=%s", s.address, s.ticket) }

// Serve answers until ctx ends. Then it waits for actions that are under way, and stops the commands that it started.
func (s *Server) Serve(ctx context.Context) {
	context.AfterFunc(ctx, func() { s.listener.Close() })
	for ctx.Err() == nil {
		if conn, err := s.listener.AcceptTCP(); err == nil {
			c := &connection{TCPConn: conn, peer: conn.RemoteAddr().(*net.TCPAddr).AddrPort()}
			s.strangers.add(c)
			go s.serve(c)
		} else {
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
		}
	}
	s.acting.Lock()
	s.runs.stopAll()
}

type connection struct {
	*net.TCPConn
	peer     netip.AddrPort
	admitted bool
}

func (s *Server) serve(c *connection) {
	defer c.Close()
	defer s.strangers.remove(c)
	for in := bufio.NewReaderSize(c, maxLine); ; {
		_ = c.SetReadDeadline(time.Now().Add(idleTimeout)) // fails only once it is closed
		r, err := readRequest(in)
		if _, answerable := errors.AsType[statusError](err); err != nil && !answerable {
			return
		}
		var answer response
		if err == nil {
			answer, err = s.answer(c, r)
		}
		code := statusOK
		if err != nil {
			answer, code = failure(err)
		}
		last := r == nil || !c.admitted || r.header["connection"] == "close"
		_ = c.SetWriteDeadline(time.Now().Add(10 * idleTimeout))
		if answer.send(c, code, last) != nil || last {
			return
		}
	}
}

// answer is the one way to every route, and holds all the checks.
func (s *Server) answer(c *connection, r *request) (response, error) {
	if err := s.checkSite(r); err != nil {
		return response{}, err
	}
	if !c.admitted {
		if err := s.checkClient(c); err != nil {
			return response{}, err
		}
		c.admitted = true
	}
	route := r.method + " " + r.path
	if route == "POST /api/ticket" {
		return post(s.redeem)(r)
	} else if !strings.HasPrefix(r.path, "/api/") {
		return asset(r.path)
	} else if err := s.checkToken(r); err != nil {
		return response{}, err
	} else if s.routes[route] == nil {
		return response{}, refuse(statusNotFound, "there is no route %s", route)
	}
	s.strangers.remove(c)
	if r.method == "POST" {
		s.acting.RLock()
		defer s.acting.RUnlock()
	}
	return s.routes[route](r)
}

func asset(name string) (response, error) {
	if name == "/" {
		name = "/index.html"
	}
	contents, err := page.ReadFile("page" + name)
	if err != nil {
		return response{}, refuse(statusNotFound, "there is no page %s", name)
	}
	types := map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
	return fixed(types[path.Ext(name)]+"; charset=utf-8", contents), nil
}

func get(handle func(*request) (any, error)) handler {
	return func(r *request) (response, error) {
		value, err := handle(r)
		if err != nil {
			return response{}, err
		}
		body, err := json.Marshal(value)
		return fixed("application/json", body), err
	}
}

func post[In any](handle func(In) (any, error)) handler {
	return get(func(r *request) (any, error) {
		var in In
		if err := json.Unmarshal(r.body, &in); err != nil {
			return nil, statusError{statusBadRequest, err}
		}
		return handle(in)
	})
}

func failure(err error) (response, status) {
	code := statusFailed
	if refusal, ok := errors.AsType[statusError](err); ok {
		code = refusal.status
	} else if errors.Is(err, session.ErrChanged) {
		code = statusConflict
	}
	body, _ := json.Marshal(map[string]string{"error": text.EscapeLines(err.Error()), "hint": text.EscapeLines(hint.Of(err))}) // strings cannot fail
	return fixed("application/json", body), code
}

// outcome is the answer to an action.
func outcome(format string, args ...any) map[string]string {
	return map[string]string{"outcome": text.Escape(fmt.Sprintf(format, args...))}
}

func (s *Server) session(name string) (*session.Session, error) { return s.Store.Named(name, "") }

// display spells a path for the page.
func (s *Server) display(path string) string {
	if rest, below := strings.CutPrefix(path+"/", s.Home+"/"); below && s.Home != "" {
		path = strings.TrimSuffix("~/"+rest, "/")
	}
	return text.Escape(path)
}
