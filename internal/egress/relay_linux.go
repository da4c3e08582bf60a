package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/policy"
)

const (
	// loopbackPatience bounds how long Connecting waits for a busy server on the host.
	loopbackPatience = 100 * time.Millisecond
)

// Relay is a sandbox's network. It is safe for concurrent use, and uses no
// CPU while nothing is sent.
type Relay struct {
	carrier
	namespace *namespace
	resolver  *resolver
	queries   *os.File

	// The carrier's lock guards these.
	doors     map[netip.AddrPort]*door
	published map[uint16][]*net.TCPListener
}

// Start brings up the sandbox's loopback, its resolver and its published ports.
func Start(config Config) (*Relay, error) {
	namespace, queries, err := openNamespace(config.Inside)
	if err != nil {
		return nil, err
	}
	r := &Relay{namespace: namespace, queries: queries, doors: map[netip.AddrPort]*door{}, published: map[uint16][]*net.TCPListener{}}
	r.prepare(config, r.isPublished)
	r.resolver = newResolver(r.outside, r.report)
	if err := r.Update(config.Net); err != nil {
		r.Close()
		return nil, err
	}
	go r.answerQueries()
	return r, nil
}

// Update puts a new policy in force and cuts the connections that it does not
// allow. On an error the old policy stays.
func (r *Relay) Update(next policy.Net) error {
	r.updating.Lock()
	defer r.updating.Unlock()
	if r.ctx.Err() != nil {
		return net.ErrClosed
	}
	rules, err := next.Compile()
	if err != nil {
		return err
	}
	if next.Online() {
		if err := r.namespace.addStandIns(); err != nil {
			return err
		}
	}
	if err := r.publish(next.Publish); err != nil {
		return err
	}
	r.enforce(rules)
	return nil
}

// Connecting prepares for a TCP connect(2) that a process inside is about to
// make. If the policy refuses it, nothing is prepared and the call fails by
// itself. It never waits for anything beyond this machine.
func (r *Relay) Connecting(pid int, process string, to netip.AddrPort) {
	l := &link{by: caller{pid, process}}
	var addr netip.AddrPort
	addr, l.to = r.identify(to)
	if to.Port() == 0 {
		return
	}
	verdict := r.outside.rules.Load().Decide(l.to.host, l.to.port)
	switch {
	case l.to.isResolver():
		r.resolver.expect(l.by)
	case addr.Addr().IsLoopback():
		if !r.leadsToHost(l, addr, verdict) {
			return
		}
	case addr.Addr() == standInRange().Addr():
		return
	case l.to.host.Name == "" && (standInRange().Contains(addr.Addr()) || addr.Addr().IsMulticast()):
		r.report.refused(l.by, OpConnect, l.to, "not an address that can be relayed")
		return
	case verdict.Decision != policy.Allowed:
		r.report.denied(l.by, OpConnect, l.to, verdict)
		return
	}
	if !r.register(l, OpConnect) {
		return
	}
	if addr.Addr().IsLoopback() && !l.to.isResolver() && !r.dialHostLoopback(l, addr, verdict) {
		r.forget(l)
		return
	}
	if err := r.expect(addr, l); err != nil {
		r.report.failed(l.by, l.to, err)
		r.forget(l)
	}
}

func (r *Relay) connectingUDP(pid int, process string, to netip.AddrPort) {
	const reason = "UDP does not leave the sandbox"
	by := caller{pid, process}
	switch addr, target := r.identify(to); {
	case target.isResolver():
		r.resolver.expect(by)
	case addr.Addr().IsLoopback() || addr.Addr() == standInRange().Addr() || to.Port() == 0:
	case target.host.Name != "":
		// Resolver libraries do this to rank addresses, and QUIC falls back to TCP: not worth a summary line.
		r.report.event(by, OpUDP, target.String(), audit.Denied, reason)
	default:
		r.report.refused(by, OpUDP, target, reason)
	}
}

// identify returns where the kernel will send a connection, and what the program means by that.
func (r *Relay) identify(to netip.AddrPort) (netip.AddrPort, target) {
	host := policy.HostOfAddr(to.Addr())
	addr := netip.AddrPortFrom(host.Addr, to.Port())
	if name, known := r.outside.names.behind(host.Addr); known {
		host = policy.Host{Name: name}
	}
	return addr, target{host, to.Port()}
}

// leadsToHost reports whether a loopback connection is for the host's
// loopback. A server inside always comes first.
func (r *Relay) leadsToHost(l *link, addr netip.AddrPort, verdict policy.Verdict) bool {
	r.mu.Lock()
	defer r.mu.Unlock() // a door that opened meanwhile would pass for a server inside
	if r.published[addr.Port()] != nil {
		return false
	}
	ownDoor := false
	for open := range r.doors {
		ownDoor = ownDoor || open.Port() == addr.Port() && open.Addr().IsLoopback()
	}
	inside, onHost := r.namespace.listeners(addr)
	// With no server on the host, the policy is not what makes the connection fail.
	if verdict.Decision != policy.Allowed && onHost {
		r.report.denied(l.by, OpConnect, l.to, verdict)
	}
	return verdict.Decision == policy.Allowed && (!inside || ownDoor)
}

// dialHostLoopback connects before the program does, so that a closed port
// on the host is a closed port inside: scripts wait for a database that way.
func (r *Relay) dialHostLoopback(l *link, addr netip.AddrPort, verdict policy.Verdict) bool {
	ctx, cancel := context.WithTimeout(l.ctx, loopbackPatience)
	defer cancel()
	conn, err := dial(ctx, addr.String())
	if err == nil {
		return l.attachDirect(conn)
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return true // it is dialled again once accepted
	}
	r.report.event(l.by, OpFail, l.to.String(), audit.Allowed, verdict.Rule+": "+err.Error())
	return false
}

func (r *Relay) answerQueries() {
	raw, err := r.queries.SyscallConn()
	query := make([]byte, maxQuery)
	for err == nil {
		var size int
		var client unix.Sockaddr
		var received error
		err = raw.Read(func(fd uintptr) bool {
			size, client, received = unix.Recvfrom(int(fd), query, 0)
			return !errors.Is(received, unix.EAGAIN)
		})
		if err == nil && received == nil {
			r.resolver.answer(r.ctx, query[:size], func(reply []byte) {
				if reply != nil {
					_ = control(r.queries, func(fd int) error { return unix.Sendto(fd, reply, 0, client) }) // a client asks again
				}
			})
		}
	}
}

// Close passes on what the sandbox has already sent, as the kernel would for
// a program that exits, and then ends every connection and frees every port.
func (r *Relay) Close() {
	r.updating.Lock()
	defer r.updating.Unlock()
	_ = r.publish(nil) // only opening a port can fail
	r.drain(r.hasCallers)
	r.mu.Lock()
	for _, d := range r.doors {
		r.shut(d)
	}
	r.mu.Unlock()
	r.endLinks()
	r.queries.Close()
	r.namespace.close()
}

func (r *Relay) hasCallers() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range r.doors {
		if readable(d.listener) {
			return true
		}
	}
	return false
}

// serve answers a link to the resolver itself, and carries any other.
func (r *Relay) serve(l *link) {
	if !l.to.isResolver() || l.ctx.Err() != nil {
		r.carrier.serve(l)
		return
	}
	defer r.forget(l)
	l.flushed.Store(true)
	r.resolver.serveStream(l.ctx, l.inside)
}
