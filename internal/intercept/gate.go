// Package intercept reads the HTTP requests to the hosts that have a secret or a request rule.
// Every other connection passes escrow untouched, and never comes here.
//
// A [Gate] ends the sandbox's TLS with a certificate of escrow's own authority, and then takes each request through these steps:
//
//	request.go   refuse what is ambiguous, and what the rules do not allow (reads.go says what only reads)
//	swap.go      put each real value in place of its placeholder, and refuse any other credential
//	upstream.go  send it on a verified connection of the keeper's own
//	scrub.go     cover the real values in whatever comes back
//
// The real values are only ever in this process's memory, and in requests to their own hosts.
package intercept

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/escrow/escrow/internal/httphead"
	"github.com/escrow/escrow/internal/policy"
)

const (
	maxRequests = 1024 // open at once, in one session
	// greetingTimeout bounds the wait for a client's first byte, its TLS handshake, and the rest of a request's head.
	greetingTimeout = time.Minute
)

// Network is what a Gate needs of the relay or proxy whose connections it is given.
type Network interface {
	Rules() *policy.NetRules
	// Dial connects to an allowed destination as the host would. With localOnly, it fails unless that is this machine's loopback.
	Dial(ctx context.Context, to policy.Destination, localOnly bool) (net.Conn, error)
	Report(Event)
}

// Peer is a connection's destination, and the process that made it if that is known.
type Peer struct {
	policy.Destination
	PID     int
	Process string
}

// isCalled reports whether a name means the peer's host. A connection to localhost arrives as one to its address.
func (p Peer) isCalled(name policy.Host) bool {
	return name == p.Host || p.Host.Addr.IsLoopback() && name.Name == "localhost"
}

// Event is a request, or a connection that failed.
type Event struct {
	Peer
	// Request is the method, host and path. It is empty for a connection.
	Request string
	Rule    string
	// Refusal is nil for a request that was allowed.
	Refusal *Refusal
	// Failure is why something that was allowed did not work.
	Failure error
	// Lasts says that the failure will come again until the user does something, unlike a network that is down.
	Lasts bool
}

// Refusal is the reason for which escrow itself answers a request.
type Refusal struct {
	Status int // 403 if it is 0
	Reason string
	Flag   string // that would allow the request, if one can
	Alert  bool
}

func (r *Refusal) Error() string { return r.Reason }

// Secret is a real value that is put into requests in place of a placeholder.
type Secret struct {
	Name               string // for messages
	Placeholder, Value string
	Scope              policy.Scope
	// WiderFlag is what would let it go into the other requests to its hosts.
	WiderFlag string
	// Declared says that the user called it a secret, so that it is covered in responses even if it is a short word.
	// IsName says that it is a user's name, which is never covered.
	Declared, IsName bool
}

// A Source has secrets. It is asked at each request and each response, so it can follow a file.
type Source interface{ Secrets() []Secret }

// A Guard says what other credentials a host takes. A host that has a Secret takes none, even without a Guard.
type Guard struct {
	Scope policy.Scope
	// HandOverFlag turns the guard off.
	HandOverFlag string
	// Strict refuses a header that has anything but a scheme beside its placeholder.
	Strict bool
	// Off lets any credential pass, because the sandbox has been handed one for these hosts.
	Off bool
	// Public are the values that are nobody's credential.
	Public []string
	// Refresh, unless nil, is called before a credential is refused, since a Source may be about to learn it.
	Refresh func()
}

// An Interposer stands between the Gate and the real server. It gets requests that have passed the rules and have
// the real values in their headers, and its responses are scrubbed. It may return a *Refusal.
type Interposer interface {
	RoundTrip(request *http.Request, peer Peer, next http.RoundTripper) (*http.Response, error)
}

// Config is what changes with the policy.
type Config struct {
	Sources    []Source
	Guards     []Guard
	Interposer Interposer // may be nil
	// Certificate is escrow's own for a host, and Verify judges the chain of a real server.
	Certificate func(host string) (*tls.Certificate, error)
	Verify      func(host string, chain []*x509.Certificate) error
}

// Gate serves the opened connections of one sandbox. It is safe for concurrent use.
type Gate struct {
	network Network
	config  atomic.Pointer[Config]
	issued  issuedValues
	needles needleCache

	// These are made for the first connection.
	starting  sync.Once
	started   atomic.Bool
	server    *http.Server
	tls       *tls.Config
	upstreams *upstreams

	requests atomic.Int64 // that are open

	mutex sync.Mutex
	open  map[*exchange]struct{}
}

// New returns a Gate that has no secrets yet.
func New(network Network) *Gate {
	g := &Gate{network: network, open: map[*exchange]struct{}{}}
	g.Configure(Config{})
	return g
}

// Configure replaces the secrets.
func (g *Gate) Configure(config Config) { g.config.Store(&config) }

// Enforce ends the open requests that the rules no longer allow.
func (g *Gate) Enforce() {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	for x := range g.open {
		if x.decide().Decision != policy.Allowed {
			x.cancel()
		}
	}
	g.CloseIdle()
}

// CloseIdle closes the connections to real servers that no request is using.
func (g *Gate) CloseIdle() {
	if g.started.Load() {
		g.upstreams.closeIdle()
	}
}

func (g *Gate) start() {
	g.server = &http.Server{
		Handler: http.HandlerFunc(g.serveRequest), ErrorLog: log.New(io.Discard, "", 0),
		ReadHeaderTimeout: greetingTimeout, MaxHeaderBytes: httphead.MaxSize, DisableGeneralOptionsHandler: true,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, clientKey{}, clientOf(conn))
		},
	}
	g.tls = &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"},
		// This connection never leaves the machine, so it needs no post-quantum key exchange.
		CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			peer := clientOf(hello.Conn).peer
			if named, err := policy.ParseHost(hello.ServerName); err == nil && peer.isCalled(named) {
				peer.Host = named
			}
			if certificate := g.config.Load().Certificate; certificate != nil {
				return certificate(peer.Host.String())
			}
			return nil, errors.New("the gate has no authority")
		},
	}
	g.upstreams = newUpstreams(g.network, func(host string, chain []*x509.Certificate) error { return g.config.Load().Verify(host, chain) })
	g.started.Store(true)
}

// Serve answers the requests on a connection from the sandbox, until it is closed or ctx ends.
func (g *Gate) Serve(ctx context.Context, conn net.Conn, peer Peer) {
	g.starting.Do(g.start)
	c := newClient(ctx, conn, peer)
	served, err := c.greet(g.tls)
	// OpenSSL does not encrypt the alert by which it rejects a certificate, and crypto/tls takes that for a bad record.
	if alert, ok := errors.AsType[*net.OpError](err); ok && (alert.Op == "remote error" || alert.Op == "local error") {
		g.network.Report(Event{Peer: peer, Lasts: true, Failure: errors.New("the program does not trust escrow's certificate authority (" + alert.Err.Error() + ")")})
	}
	if err != nil {
		return
	}
	_ = g.server.Serve(&oneConnection{served}) // it returns at once, and leaves the connection to a goroutine
	select {
	case <-c.closed:
	case <-ctx.Done():
	}
}

// watch lets a reload see a request, until forget.
func (g *Gate) watch(x *exchange) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.open[x] = struct{}{}
}

func (g *Gate) forget(x *exchange) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	delete(g.open, x)
}
