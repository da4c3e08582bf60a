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

// loopbackDialTimeout bounds how long Connecting waits for a busy server on the host.
const loopbackDialTimeout = 100 * time.Millisecond

// Relay is a sandbox's network. It is safe for concurrent use, and uses no
// CPU while nothing is sent.
type Relay struct {
	forwarder
	namespace *namespace
	resolver  *resolver
	queries   *os.File // the resolver's UDP socket

	// The forwarder's lock guards these.
	onDemand  map[netip.AddrPort]*onDemandListener
	published map[uint16][]*net.TCPListener
}

// Start brings up the sandbox's loopback, its resolver and its published ports.
func Start(config Config) (*Relay, error) {
	namespace, queries, err := openNamespace(config.Inside)
	if err != nil {
		return nil, err
	}
	r := &Relay{namespace: namespace, queries: queries, onDemand: map[netip.AddrPort]*onDemandListener{}, published: map[uint16][]*net.TCPListener{}}
	r.init(config, r.isPublished)
	r.resolver = newResolver(r.router, r.report)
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
		if err := r.namespace.addSyntheticRange(); err != nil {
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
	addr, destination := r.identify(to)
	c := &connection{by: caller{pid, process}, to: destination}
	if to.Port() == 0 {
		return
	}
	verdict := r.router.rules.Load().Decide(c.to.host, c.to.port)
	switch {
	case c.to.isResolver():
		r.resolver.noteClient(c.by)
	case addr.Addr().IsLoopback():
		if !r.leadsToHost(c, addr, verdict) {
			return
		}
	case addr.Addr() == syntheticRange().Addr():
		return
	case c.to.host.Name == "" && (syntheticRange().Contains(addr.Addr()) || addr.Addr().IsMulticast()):
		r.report.refused(c.by, OpConnect, c.to, "not an address that can be relayed")
		return
	case verdict.Decision != policy.Allowed:
		r.report.denied(c.by, OpConnect, c.to, verdict)
		return
	}
	if !r.register(c, OpConnect) {
		return
	}
	if addr.Addr().IsLoopback() && !c.to.isResolver() && !r.dialHostLoopback(c, addr, verdict) {
		r.unregister(c)
		return
	}
	if err := r.expect(addr, c); err != nil {
		r.report.failed(c.by, c.to, err)
		r.unregister(c)
	}
}

func (r *Relay) connectingUDP(pid int, process string, to netip.AddrPort) {
	const reason = "UDP does not leave the sandbox"
	by := caller{pid, process}
	addr, target := r.identify(to)
	switch {
	case target.isResolver():
		r.resolver.noteClient(by)
	case addr.Addr().IsLoopback() || addr.Addr() == syntheticRange().Addr() || to.Port() == 0:
		// The datagram is not bound for the outside.
	case target.host.Name != "":
		// Resolver libraries do this to rank addresses, and QUIC falls back to TCP: not worth a summary line.
		r.report.event(by, OpUDP, target.String(), audit.Denied, reason)
	default:
		r.report.refused(by, OpUDP, target, reason)
	}
}

// identify returns the address that the kernel will connect to, and the target that
// the program means by it. For a synthetic address, the target is the name.
func (r *Relay) identify(to netip.AddrPort) (netip.AddrPort, target) {
	host := policy.HostOfAddr(to.Addr())
	addr := netip.AddrPortFrom(host.Addr, to.Port())
	if name, known := r.router.names.nameOf(host.Addr); known {
		host = policy.Host{Name: name}
	}
	return addr, target{host, to.Port()}
}

// leadsToHost reports whether a loopback connection is for the host's
// loopback. A server inside always comes first.
func (r *Relay) leadsToHost(c *connection, addr netip.AddrPort, verdict policy.Verdict) bool {
	r.mu.Lock()
	defer r.mu.Unlock() // an on-demand listener that opened meanwhile would look like a server inside
	if r.published[addr.Port()] != nil {
		return false
	}
	ownListener := false
	for open := range r.onDemand {
		ownListener = ownListener || open.Port() == addr.Port() && open.Addr().IsLoopback()
	}
	inside, onHost := r.namespace.findServer(addr)
	// With no server on the host, the policy is not what makes the connection fail.
	if verdict.Decision != policy.Allowed && onHost {
		r.report.denied(c.by, OpConnect, c.to, verdict)
	}
	return verdict.Decision == policy.Allowed && (!inside || ownListener)
}

// dialHostLoopback connects before the program does, so that a closed port
// on the host is a closed port inside: scripts wait for a database that way.
func (r *Relay) dialHostLoopback(c *connection, addr netip.AddrPort, verdict policy.Verdict) bool {
	ctx, cancel := context.WithTimeout(c.ctx, loopbackDialTimeout)
	defer cancel()
	conn, err := dial(ctx, addr.String())
	if err == nil {
		return c.attachDirect(conn)
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return true // it is dialled again once accepted
	}
	r.report.event(c.by, OpFail, c.to.String(), audit.Allowed, verdict.Rule+": "+err.Error())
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
					_ = withFD(r.queries, func(fd int) error { return unix.Sendto(fd, reply, 0, client) }) // a client asks again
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
	r.drain(r.hasBacklog)
	r.mu.Lock()
	for _, demand := range r.onDemand {
		r.closeListener(demand)
	}
	r.mu.Unlock()
	r.closeConnections()
	r.queries.Close()
	r.namespace.close()
}

func (r *Relay) hasBacklog() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, demand := range r.onDemand {
		if readable(demand.listener) {
			return true
		}
	}
	return false
}

// serve answers DNS on a connection to the resolver, and forwards any other connection.
func (r *Relay) serve(c *connection) {
	if !c.to.isResolver() || c.ctx.Err() != nil {
		r.forwarder.serve(c)
		return
	}
	defer r.unregister(c)
	c.flushed.Store(true)
	r.resolver.serveStream(c.ctx, c.inside)
}
