package landlock

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
)

// connect makes the connection on the caller's behalf, to a copy of the address that the caller cannot change.
func (s *Sandbox) connect(r *seccomp.Request) {
	const longestAddress = 128
	size := r.Int(2)
	if size < 2 || size > longestAddress {
		r.Return(unix.EINVAL)
		return
	}
	address, err := r.Bytes(1, size)
	if err != nil {
		r.Return(err)
		return
	}
	process := s.Process(r.PID)
	socket, err := s.sockets.borrow(r, process.PID)
	if err != nil {
		r.Return(err)
		return
	}
	attempt := s.route(r, socket.fd, address, process)
	if flags, _ := unix.FcntlInt(uintptr(socket.fd), unix.F_GETFL, 0); flags&unix.O_NONBLOCK == 0 {
		r.MayBlock()
	}
	err = attempt()
	socket.giveBack(err == nil || errors.Is(err, unix.EINPROGRESS))
	r.Return(err)
}

// route decides whether a connection is allowed, and returns the function that makes it or refuses it.
func (s *Sandbox) route(r *seccomp.Request, fd int, address []byte, caller sandbox.Process) (attempt func() error) {
	domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	allowedUDP := domain != unix.AF_UNIX && kind == unix.SOCK_DGRAM && s.Plan.UDP
	switch family := int(binary.NativeEndian.Uint16(address)); {
	case family == unix.AF_UNSPEC, domain == unix.AF_NETLINK, allowedUDP:
		return func() error { return connectRaw(fd, address) }
	case family != domain:
		return refusal(unix.EAFNOSUPPORT)
	case domain == unix.AF_UNIX:
		return s.routeUnix(r, fd, address)
	case kind == unix.SOCK_STREAM && domain == unix.AF_INET && len(address) >= unix.SizeofSockaddrInet4:
		return s.routeTCP(fd, netip.AddrFrom4([4]byte(address[4:])), binary.BigEndian.Uint16(address[2:]), caller)
	case kind == unix.SOCK_STREAM && domain == unix.AF_INET6 && len(address) >= 24:
		return s.routeTCP(fd, netip.AddrFrom16([16]byte(address[8:])), binary.BigEndian.Uint16(address[2:]), caller)
	}
	return refusal(unix.EINVAL)
}

func refusal(err error) func() error { return func() error { return err } }

func connectRaw(fd int, address []byte) error {
	for {
		switch _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&address[0])), uintptr(len(address))); errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return errno
		}
	}
}

// routeUnix allows a Unix socket that the sandbox made, one of escrow's own, or one that the plan grants.
func (s *Sandbox) routeUnix(r *seccomp.Request, fd int, address []byte) func() error {
	name := address[2:]
	switch {
	case len(name) == 0:
		return refusal(unix.EINVAL)
	case name[0] == 0 && !s.ownsListeners(abstractListeners(name)):
		return refusal(unix.ECONNREFUSED)
	case name[0] == 0:
		return func() error { return connectRaw(fd, address) }
	}
	name, _, _ = bytes.Cut(name, []byte{0})
	target, err := s.openSocketPath(r, string(name))
	if err != nil {
		return refusal(err)
	}
	return func() error {
		defer unix.Close(target)
		return connectRaw(fd, append(address[:2:2], selfFDPath(target)...))
	}
}

// ownsListeners reports whether there are listening sockets, and the sandbox made all of them.
func (s *Sandbox) ownsListeners(listeners []uint64) bool {
	return len(listeners) > 0 && !slices.ContainsFunc(listeners, func(inode uint64) bool { return !s.sockets.madeBySandbox(inode) })
}

// IsHostsServer reports whether something listens at a loopback address, and the sandbox has no part in that.
func (s *Sandbox) IsHostsServer(addr netip.AddrPort) bool {
	listeners, _ := tcpListeners(addr) // if they cannot be listed, there are none
	return len(listeners) > 0 && !slices.ContainsFunc(listeners, s.sockets.madeBySandbox)
}

// routeTCP connects directly to the proxy or to a loopback listener of the sandbox. For any other destination,
// Network.Admit refuses the connection or says where to make it.
func (s *Sandbox) routeTCP(fd int, asked netip.Addr, port uint16, caller sandbox.Process) func() error {
	to := netip.AddrPortFrom(asked.Unmap(), port)
	if to.Addr() == netip.IPv4Unspecified() {
		to = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
	} else if to.Addr().IsUnspecified() {
		to = netip.AddrPortFrom(netip.IPv6Loopback(), port)
	}
	toProxy := to == s.Network.Addr()
	direct := false
	if to.Addr().IsLoopback() && !toProxy {
		listeners, err := tcpListeners(to)
		if err == nil && len(listeners) == 0 {
			return refusal(unix.ECONNREFUSED)
		}
		direct = s.ownsListeners(listeners)
	}
	if !toProxy && !direct {
		var err error
		if to, err = s.Network.Admit(caller.PID, caller.Name, to); err != nil {
			return refusal(err)
		}
	}
	return func() error {
		address := binary.BigEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, unix.AF_INET), to.Port())
		if asked.Is4() {
			address = append(append(address, to.Addr().AsSlice()...), make([]byte, 8)...)
		} else {
			binary.NativeEndian.PutUint16(address, unix.AF_INET6)
			wide := to.Addr().As16()
			address = append(append(address, 0, 0, 0, 0), wide[:]...)
		}
		err := connectRaw(fd, address)
		switch local, _ := unix.Getsockname(fd); local := local.(type) {
		case *unix.SockaddrInet4:
			s.identifyToProxy(toProxy, local.Port, caller)
		case *unix.SockaddrInet6:
			s.identifyToProxy(toProxy, local.Port, caller)
		}
		return err
	}
}

// identifyToProxy tells the proxy which process is connecting from a local port.
func (s *Sandbox) identifyToProxy(toProxy bool, port int, caller sandbox.Process) {
	if toProxy {
		s.Network.Introduce(uint16(port), caller.PID, caller.Name)
	}
}
