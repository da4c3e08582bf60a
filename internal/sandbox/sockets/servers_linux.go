package sockets

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// Servers are a sandbox's listening TCP sockets. It is safe for concurrent use.
type Servers struct {
	signature func() signature

	mu        sync.Mutex
	byPort    map[uint16][]*server // by the port that the sandbox sees
	survivors int                  // how many ports were left when all were last checked
	accepted  acceptedNames
	backstops []*os.File // of the servers that have closed, oldest first
}

type server struct {
	binding
	actual   netip.AddrPort // on the host
	shared   bool           // it has SO_REUSEPORT
	inode    uint64
	backstop *os.File // it may be nil
	clients  int      // how many have connected
}

// nextAddress returns where on the host a client connects. Signed segments have no timestamps, and without those the
// kernel uses no pair of addresses again for a minute. So a busy server's clients are spread over the loopback network.
func (v *server) nextAddress(asked netip.Addr) netip.AddrPort {
	const clientsEach = 1024
	addr := onLoopback(asked)
	if turn := byte(v.clients / clientsEach); turn > 0 && addr.Is4() && v.actual.Addr().IsUnspecified() {
		addr = netip.AddrFrom4([4]byte{127, 0, turn, 1})
	}
	v.clients++
	return netip.AddrPortFrom(addr, v.actual.Port())
}

// NewServers returns an empty table.
func NewServers() *Servers {
	return &Servers{signature: sync.OnceValue(newSignature), byPort: map[uint16][]*server{}}
}

// isListening asks the kernel whether a socket is the listener at an address of the host's. If the kernel cannot be asked, it may be.
func isListening(inode uint64, actual netip.AddrPort) bool {
	found, err := findTCP(specific(actual), netip.AddrPort{})
	return err != nil || found.inode == inode
}

// at returns the servers that still listen at a port. The caller holds the lock, as for find and checkFree.
func (t *Servers) at(port uint16) []*server {
	const mostBackstops = 256
	open := slices.DeleteFunc(t.byPort[port], func(v *server) bool {
		closed := !isListening(v.inode, v.actual)
		if closed && v.backstop != nil {
			t.backstops = append(t.backstops, v.backstop)
		}
		return closed
	})
	if t.byPort[port] = open; len(open) == 0 {
		delete(t.byPort, port)
	}
	for ; len(t.backstops) > mostBackstops; t.backstops = t.backstops[1:] {
		_ = t.backstops[0].Close()
	}
	return open
}

// find returns the server that takes a connection, or nil. Those that share a port take turns.
func (t *Servers) find(to netip.AddrPort) (found *server) {
	servers, best := t.at(to.Port()), 0
	if len(servers) > 1 {
		servers = append(servers[1:], servers[0])
		t.byPort[to.Port()] = servers
	}
	for _, v := range servers {
		if closeness := v.closeness(to); closeness > best {
			found, best = v, closeness
		}
	}
	if found != nil && !isOwn(to.Addr()) {
		return nil
	}
	return found
}

// checkFree fails if a server has some of the addresses, unless both it and the newcomer share their port.
func (t *Servers) checkFree(wanted binding, shares bool) error {
	if slices.ContainsFunc(t.at(wanted.addr.Port()), func(v *server) bool { return v.overlaps(wanted) && (!shares || !v.shared) }) {
		return unix.EADDRINUSE
	}
	return nil
}

func bindingOf(socket *heldSocket, addr netip.AddrPort) (wanted binding, shares bool) {
	dualStack := socket.domain == unix.AF_INET6 && !isSet(socket.fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY)
	return binding{addr, dualStack}, isSet(socket.fd, unix.SOL_SOCKET, unix.SO_REUSEPORT)
}

// onLoopback replaces the address of another of the host's interfaces.
func onLoopback(addr netip.Addr) netip.Addr {
	if addr.IsLoopback() || addr.IsUnspecified() {
		return addr
	}
	return localhost(addr)
}

// hostAddress returns the address that a socket is really bound to. For 127.0.0.1 that is the wildcard, which
// gives nextAddress its choice. A client that is bound to it still sends from 127.0.0.1.
func (t *Servers) hostAddress(asked netip.Addr) netip.Addr {
	addr := onLoopback(asked)
	if addr.Is4() && addr == localhost(addr) && t.signature() != nil {
		return netip.IPv4Unspecified()
	}
	return addr
}

// bind binds a socket to a port of the kernel's choice, and notes the address that the sandbox is to see.
func (t *Servers) bind(socket *heldSocket, asked netip.AddrPort) error {
	if !isOwn(asked.Addr()) {
		return unix.EADDRNOTAVAIL
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.checkFree(bindingOf(socket, asked))
	if err == nil {
		err = bind(socket.fd, formatInet(netip.AddrPortFrom(t.hostAddress(asked.Addr()), 0), socket.domain))
	}
	if err != nil {
		return err
	}
	port := asked.Port()
	if port == 0 {
		if port = inetOf(socketName(socket.fd)).Port(); len(t.at(port)) > 0 {
			port, err = freePort(func(port uint16) bool { return t.byPort[port] != nil })
		}
	}
	socket.bound = netip.AddrPortFrom(asked.Addr(), port)
	return err
}

// listen makes a bound socket a server.
func (t *Servers) listen(socket *heldSocket, backlog int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	wanted, shares := bindingOf(socket, socket.bound)
	if err := t.checkFree(wanted, shares); err != nil {
		return err
	}
	backstop, err := listenWithBackstop(socket, backlog, t.signature())
	if err != nil {
		return err
	}
	port := socket.bound.Port()
	t.byPort[port] = append(t.byPort[port], &server{wanted, inetOf(socketName(socket.fd)), shares, socket.inode, backstop, 0})
	if len(t.byPort) > 2*t.survivors+64 {
		for _, port := range slices.Collect(maps.Keys(t.byPort)) {
			t.at(port)
		}
		t.survivors = len(t.byPort)
	}
	return nil
}

var errNoServer = errors.New("no server inside takes the connection")

// startConnect starts to connect a socket to the server at an address of the sandbox's, or returns errNoServer.
func (t *Servers) startConnect(fd, domain int, to netip.AddrPort) error {
	t.mu.Lock()
	defer t.mu.Unlock() // the server must not be able to ask for the accepted socket's name before it is noted
	v := t.find(to)
	if v == nil {
		return errNoServer
	}
	actual := v.nextAddress(to.Addr())
	if err := t.signature().require(fd, domain); err != nil {
		return err
	}
	if err := startConnect(fd, formatInet(actual, domain)); err != nil {
		return err
	}
	if actual != to {
		t.accepted.expect(expectedSocket{actual, inetOf(socketName(fd)), to})
	}
	return nil
}

// acceptedName returns the local address of an accepted socket, or nil if it is as the kernel has it.
func (t *Servers) acceptedName(inode uint64) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.accepted.nameOf(inode)
}

// Listening reports whether a server takes connections to an address of the sandbox's.
func (t *Servers) Listening(addr netip.AddrPort) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.find(addr) != nil
}

// Occupies reports whether a server has the port of an address of the host's.
func (t *Servers) Occupies(addr netip.AddrPort) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, servers := range t.byPort {
		if slices.ContainsFunc(servers, func(v *server) bool { return v.actual.Port() == addr.Port() && isListening(v.inode, v.actual) }) {
			return true
		}
	}
	return false
}

// Dial connects to the server at an address of the sandbox's.
func (t *Servers) Dial(ctx context.Context, to netip.AddrPort) (*os.File, error) {
	domain := domainOf(to.Addr())
	fd, err := unix.Socket(domain, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	err = t.startConnect(fd, domain, to)
	for err == nil && !isReady(fd, unix.POLLOUT, checkInterval) { // the server's backlog is full
		err = ctx.Err()
	}
	if err == nil {
		err = outcomeOf(fd)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return forwardingEnd(fd), nil
}

func (t *Servers) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, servers := range t.byPort {
		for _, v := range servers {
			_ = v.backstop.Close() // a nil file only gives an error
		}
	}
	for _, backstop := range t.backstops {
		_ = backstop.Close()
	}
}
