package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// socketBatch is how many sockets are made each time a thread enters the namespace.
// A socket stays in the namespace that it was made in, whichever thread uses it.
const socketBatch = 16

// namespace is the sandbox's network namespace, as seen from outside.
type namespace struct {
	enter func(func() error) error

	mu                sync.Mutex
	routing           netlink
	diag, hostDiag    netlink
	spare             map[byte][]int // unused TCP sockets by family
	routed            map[netip.Addr]bool
	confined          map[byte]bool // the families whose UDP is confined
	hasSyntheticRange bool
	closed            bool
}

// openNamespace raises loopback and returns the resolver's UDP socket.
func openNamespace(enter func(func() error) error) (*namespace, *os.File, error) {
	n := &namespace{
		enter: enter, routing: -1, diag: -1, hostDiag: -1,
		spare: map[byte][]int{}, routed: map[netip.Addr]bool{}, confined: map[byte]bool{},
	}
	udp := -1
	err := enter(func() (err error) {
		if n.routing, err = openNetlink(unix.NETLINK_ROUTE); err != nil {
			return err
		}
		if err := n.routing.raiseLoopback(); err != nil {
			return err
		}
		udp, err = unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		return err
	})
	if err == nil {
		err = bind(udp, resolverAddr())
	}
	if err != nil {
		n.close()
		if udp >= 0 {
			unix.Close(udp)
		}
		return nil, nil, fmt.Errorf("set up the sandbox's loopback: %w", err)
	}
	return n, os.NewFile(uintptr(udp), "resolver"), nil
}

func (n *namespace) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, sockets := range n.spare {
		for _, fd := range sockets {
			unix.Close(fd)
		}
	}
	n.routing.close()
	n.diag.close()
	n.hostDiag.close()
	n.spare, n.routing, n.diag, n.hostDiag, n.closed = nil, -1, -1, -1, true
}

// addSyntheticRange puts the synthetic addresses on loopback. It must precede the first
// lookup: asked for IPv4 with AI_ADDRCONFIG, glibc gives up if 127.0.0.1 is the only address.
func (n *namespace) addSyntheticRange() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.hasSyntheticRange {
		return nil
	}
	if err := n.routing.addAddress(syntheticRange()); err != nil {
		return fmt.Errorf("add %s to the sandbox's loopback: %w", syntheticRange(), err)
	}
	n.hasSyntheticRange = true
	n.confineUDP(netip.PrefixFrom(loopback4(), 8).Masked(), netip.PrefixFrom(syntheticRange().Addr(), 32))
	return nil
}

func (n *namespace) confineUDP(own ...netip.Prefix) {
	if kind := family(own[0].Addr()); !n.confined[kind] {
		n.confined[kind] = true
		_ = n.routing.confineUDP(own...) // without policy routing, UDP still goes nowhere
	}
}

// addRoute adds a local route for a literal IP address. The route is never removed, because
// the kernel may still be delivering a closed connection's last bytes.
func (n *namespace) addRoute(addr netip.Addr) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if addr.IsLoopback() || syntheticRange().Contains(addr) || n.routed[addr] {
		return nil
	}
	if len(n.routed) >= maxAddresses {
		return errors.New(limitReached(maxAddresses, "bare addresses"))
	}
	if addr.Is6() {
		n.confineUDP(netip.PrefixFrom(netip.IPv6Loopback(), 128))
	}
	if err := n.routing.addLocalRoute(addr); err != nil {
		return fmt.Errorf("add a route: %w", err)
	}
	n.routed[addr] = true
	return nil
}

// findServer reports whether a server listens at addr inside and, if none does, on the host.
func (n *namespace) findServer(addr netip.AddrPort) (inside, onHost bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.diag < 0 && !n.closed {
		// Without these sockets no server is found. One that is inside then makes the relay's bind fail.
		_ = n.enter(func() (err error) {
			n.diag, err = openNetlink(unix.NETLINK_SOCK_DIAG)
			return err
		})
		n.hostDiag.close()
		n.hostDiag, _ = openNetlink(unix.NETLINK_SOCK_DIAG)
	}
	if n.diag.listening(addr) || n.diag.listening(otherLocalhost(addr)) {
		return true, false
	}
	return false, n.hostDiag.listening(addr)
}

func (n *namespace) socket(kind byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return -1, net.ErrClosed
	}
	if len(n.spare[kind]) == 0 {
		err := n.enter(func() error {
			for range socketBatch {
				fd, err := unix.Socket(int(kind), unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
				if err != nil {
					return err
				}
				n.spare[kind] = append(n.spare[kind], fd)
			}
			return nil
		})
		if len(n.spare[kind]) == 0 {
			return -1, err
		}
	}
	fd := n.spare[kind][0]
	n.spare[kind] = n.spare[kind][1:]
	// The program's own socket has applied Nagle's algorithm if it wanted to. Doing so again only adds delay.
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	return fd, nil
}

func sockaddr(addr netip.AddrPort) unix.Sockaddr {
	if addr.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}
	}
	return &unix.SockaddrInet6{Addr: addr.Addr().As16(), Port: int(addr.Port())}
}

// bind sets SO_REUSEADDR, so that a connection in TIME_WAIT stops neither
// the relay nor a server inside from binding the port again.
func bind(fd int, addr netip.AddrPort) error {
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
		return err
	}
	return unix.Bind(fd, sockaddr(addr))
}

func bindInRepairMode(fd int, addr netip.AddrPort) error {
	if err := unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_ON); err != nil {
		return err
	}
	return unix.Bind(fd, sockaddr(addr))
}

// listener listens inside, on one address.
type listener struct {
	*os.File
	forced bool // it is in TCP_REPAIR mode, which accepted sockets inherit
}

func (n *namespace) listen(addr netip.AddrPort) (listener, error) {
	if err := n.addRoute(addr.Addr()); err != nil {
		return listener{}, err
	}
	l, err := n.tryListen(addr, false)
	if errors.Is(err, unix.EADDRINUSE) && !addr.Addr().IsLoopback() {
		return n.tryListen(addr, true)
	}
	return l, err
}

// tryListen with force succeeds even if a server inside has bound the port on the
// wildcard address. A socket in TCP_REPAIR mode is exempt from that conflict, and
// the kernel then prefers the listener with the exact address.
func (n *namespace) tryListen(addr netip.AddrPort, force bool) (listener, error) {
	fd, err := n.socket(family(addr.Addr()))
	if err != nil {
		return listener{}, err
	}
	err = unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_FREEBIND, 1) // IPv6 binds to addresses, not routes
	if err == nil {
		if force {
			err = bindInRepairMode(fd, addr)
		} else {
			err = bind(fd, addr)
		}
	}
	if err == nil {
		err = unix.Listen(fd, maxConnections)
	}
	if err != nil {
		unix.Close(fd)
		return listener{}, fmt.Errorf("listen inside: %w", err)
	}
	return listener{os.NewFile(uintptr(fd), addr.String()), force}, nil
}

// accept does not block. With no connection waiting, it fails with EAGAIN.
func (l listener) accept(fd int) (*os.File, error) {
	conn, _, err := unix.Accept4(fd, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
	if err != nil {
		return nil, err
	}
	if l.forced {
		if err := errors.Join(
			unix.SetsockoptInt(conn, unix.IPPROTO_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP),
			unix.SetsockoptInt(conn, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		); err != nil {
			unix.Close(conn)
			return nil, err
		}
	}
	return os.NewFile(uintptr(conn), l.Name()), nil
}

// dial connects to a server inside.
func (n *namespace) dial(ctx context.Context, addr netip.AddrPort) (*os.File, error) {
	fd, err := n.socket(family(addr.Addr()))
	if err != nil {
		return nil, err
	}
	if err := unix.Connect(fd, sockaddr(addr)); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		unix.Close(fd)
		return nil, err
	}
	conn := os.NewFile(uintptr(fd), addr.String())
	defer context.AfterFunc(ctx, func() { _ = conn.SetWriteDeadline(time.Now()) })()
	if err := awaitConnected(conn); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func awaitConnected(conn *os.File) (result error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	err = raw.Write(func(fd uintptr) bool {
		if _, err := unix.Getpeername(int(fd)); err == nil {
			return true
		}
		errno, err := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR)
		result = err
		if errno != 0 {
			result = unix.Errno(errno)
		}
		return result != nil
	})
	return errors.Join(err, result)
}
