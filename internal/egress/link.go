package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/escrow/escrow/internal/policy"
)

// lastWords is how long a failed peer's final bytes have to reach the other side.
const lastWords = 5 * time.Second

// link is one connection across the wall, from before it is accepted until it ends.
type link struct {
	by        caller
	to        target
	published bool
	request   *request // if it came to a Proxy as one
	ctx       context.Context
	cancel    context.CancelFunc
	flushed   atomic.Bool // all that the sandbox sent has been passed on

	mu              sync.Mutex
	inside, outside socket
	peer            netip.Addr // the real address, if the relay chose it
	serverName      policy.Host
}

// attach gives the link one of its sides, unless the link has ended.
func (l *link) attach(side *socket, conn socket) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		reset(conn)
		return false
	}
	*side = conn
	return true
}

func (l *link) attachDirect(conn *net.TCPConn) bool {
	if remote, ok := conn.RemoteAddr().(*net.TCPAddr); ok {
		l.mu.Lock()
		l.peer = remote.AddrPort().Addr()
		l.mu.Unlock()
	}
	return l.attach(&l.outside, conn)
}

// end closes both sides with closer. Only the first call has an effect.
func (l *link) end(closer func(socket)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cancel()
	for _, side := range []socket{l.inside, l.outside} {
		if side != nil {
			closer(side)
		}
	}
}

func (l *link) abort() { l.end(reset) }
func (l *link) close() { l.end(func(side socket) { side.Close() }) }

// owesOutside reports whether the sandbox sent something that is yet to be passed on.
func (l *link) owesOutside() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.inside != nil && !l.flushed.Load() && readable(l.inside)
}

// verdict judges the link again, under new rules.
func (l *link) verdict(rules *policy.NetRules) policy.Verdict {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.serverName != (policy.Host{}) {
		if verdict := rules.Decide(l.serverName, l.to.port); verdict.Decision != policy.Allowed {
			return verdict
		}
	}
	if l.peer.IsValid() {
		return rules.DecideResolved(l.to.host, l.peer, l.to.port)
	}
	return rules.Decide(l.to.host, l.to.port)
}

// serve connects an accepted link and carries it to its end.
func (r *carrier) serve(l *link) {
	defer r.forget(l)
	if l.ctx.Err() != nil {
		return
	}
	course, err := r.outside.plot(l.ctx, l.to)
	if course.verdict.Decision != policy.Allowed {
		r.report.denied(l.by, OpConnect, l.to, course.verdict)
		l.refuse(http.StatusForbidden, course.verdict.Rule)
		return
	}
	r.report.allowed(l.by, OpConnect, l.to, course.verdict)
	if err == nil && l.outside == nil {
		err = r.dial(l, course)
	}
	if err == nil {
		err = l.ctx.Err()
	}
	switch {
	case err != nil:
		if l.ctx.Err() == nil {
			r.report.failed(l.by, l.to, err)
			if course.proxied {
				r.report.count(l.to, err.Error(), "")
			}
		}
		l.refuse(http.StatusBadGateway, err.Error())
	case l.outside != nil && l.request.accept(l.inside) == nil: // else the proxy took a plain request, and that is done
		r.carry(l)
	}
}

func (r *carrier) dial(l *link, course course) error {
	if !course.proxied {
		conn, err := dialAny(l.ctx, course.addrs, l.to.port)
		if err != nil || !l.attachDirect(conn) {
			return err
		}
		// A reload may have come between choosing the address and reaching it.
		r.review(l, r.outside.rules.Load())
		return nil
	}
	proxy, err := parseProxy(r.outside.proxies.forTarget(l.to))
	if err != nil {
		return err
	}
	conn, err := proxy.tunnel(l.ctx, l.to)
	if refusesTunnels(err) && l.to.port != 443 {
		client, err := l.request.replay(l.inside)
		if err != nil {
			return err
		}
		return proxy.forward(l.ctx, client, l.to)
	}
	if err == nil {
		l.attach(&l.outside, conn)
	}
	return err
}

// carry copies both ways. Each direction ends by itself, so a half-close
// passes through; a failure on one side becomes a reset on the other.
func (r *carrier) carry(l *link) {
	var failed atomic.Bool
	copyTo := func(dst, src socket, err error) {
		if err == nil {
			err = r.pumps.pump(dst, src)
		}
		if _, peerGone := errors.AsType[writeError](err); peerGone {
			// What dst sent before it failed is still due to src, and the other direction delivers it.
			failed.Store(true)
			_ = src.SetWriteDeadline(time.Now().Add(lastWords))
			return
		}
		if err == nil && !failed.Load() {
			_ = closeWrite(dst) // if dst is gone, the other direction finds out
			return
		}
		awaitSent(dst, time.Now().Add(lastWords))
		l.abort()
	}
	var inbound sync.WaitGroup
	inbound.Go(func() { copyTo(l.inside, l.outside, nil) })
	copyTo(l.outside, l.inside, r.screen(l))
	l.flushed.Store(true)
	inbound.Wait()
	if failed.Load() {
		awaitSent(l.inside, time.Now().Add(lastWords))
		awaitSent(l.outside, time.Now().Add(lastWords))
		l.abort()
	}
}

var errDropped = errors.New("the hello was dropped")

// screen passes on the client's first bytes, unless they are a TLS hello for a refused host.
func (r *carrier) screen(l *link) error {
	if plain, err := l.request.open(l); plain || err != nil || l.published || l.to.host.Loopback() {
		return err
	}
	first, err := readOpening(l.inside)
	if errors.Is(err, io.EOF) {
		return nil
	}
	if errors.Is(err, errBadHello) && l.ctx.Err() == nil {
		r.report.refused(l.by, OpTLS, l.to, err.Error())
	}
	if err != nil {
		return err
	}
	if first.serverName != "" {
		name, err := policy.ParseHost(first.serverName)
		if err != nil {
			r.report.refused(l.by, OpTLS, l.to, errBadHello.Error())
			return errDropped
		}
		l.mu.Lock()
		l.serverName = name
		l.mu.Unlock()
		if verdict := r.outside.rules.Load().Decide(name, l.to.port); verdict.Decision != policy.Allowed {
			r.report.denied(l.by, OpTLS, target{name, l.to.port}, verdict)
			return errDropped
		}
	}
	if _, err := l.outside.Write(first.bytes); err != nil {
		return writeError{err}
	}
	return nil
}
