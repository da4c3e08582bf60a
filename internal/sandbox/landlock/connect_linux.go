package landlock

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/tree"
)

// connect makes the caller's connection for it, to a copy of the address.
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
	finish := func() error {
		defer lowerCapabilities()() // this may be another thread
		err := attempt()
		socket.giveBack(err == nil || errors.Is(err, unix.EINPROGRESS))
		return err
	}
	if flags, _ := unix.FcntlInt(uintptr(socket.fd), unix.F_GETFL, 0); flags&unix.O_NONBLOCK != 0 {
		r.Return(finish())
	} else {
		r.Later(finish)
	}
}

// route judges a connection, and returns what makes it or refuses it.
func (s *Sandbox) route(r *seccomp.Request, fd int, address []byte, by sandbox.Process) (attempt func() error) {
	domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	switch family := int(binary.NativeEndian.Uint16(address)); {
	case family == unix.AF_UNSPEC, domain == unix.AF_NETLINK, domain != unix.AF_UNIX && kind == unix.SOCK_DGRAM && s.Plan.UDP:
		return func() error { return connectRaw(fd, address) }
	case family != domain:
		return refusal(unix.EAFNOSUPPORT)
	case domain == unix.AF_UNIX:
		return s.routeUnix(r, fd, address)
	case kind == unix.SOCK_STREAM && domain == unix.AF_INET && len(address) >= unix.SizeofSockaddrInet4:
		return s.routeTCP(fd, netip.AddrFrom4([4]byte(address[4:])), binary.BigEndian.Uint16(address[2:]), by)
	case kind == unix.SOCK_STREAM && domain == unix.AF_INET6 && len(address) >= 24:
		return s.routeTCP(fd, netip.AddrFrom16([16]byte(address[8:])), binary.BigEndian.Uint16(address[2:]), by)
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

func (s *Sandbox) routeUnix(r *seccomp.Request, fd int, address []byte) func() error {
	name := address[2:]
	switch {
	case len(name) == 0:
		return refusal(unix.EINVAL)
	case name[0] == 0 && !s.allOwn(abstractListeners(name)):
		return refusal(unix.ECONNREFUSED)
	case name[0] == 0:
		return func() error { return connectRaw(fd, address) }
	}
	name, _, _ = bytes.Cut(name, []byte{0})
	target, err := open(r, seccomp.Path{DirFD: unix.AT_FDCWD, Name: string(name)})
	if err != nil {
		return refusal(err)
	}
	path, _ := sandbox.Readlink(unix.AT_FDCWD, ownPath(target))
	granted := slices.ContainsFunc(s.Plan.Mounts, func(m plan.Mount) bool { return m.Kind == plan.Socket && m.Path == path })
	return func() error {
		defer unix.Close(target)
		if !granted && !s.owns(path) && !tree.Within(path, s.Own) {
			return unix.EACCES
		}
		return connectRaw(fd, append(address[:2:2], ownPath(target)...))
	}
}

func (s *Sandbox) allOwn(listeners []uint64) bool {
	return len(listeners) > 0 && !slices.ContainsFunc(listeners, func(inode uint64) bool { return !s.sockets.own(inode) })
}

func (s *Sandbox) routeTCP(fd int, asked netip.Addr, port uint16, by sandbox.Process) func() error {
	to := netip.AddrPortFrom(asked.Unmap(), port)
	if to.Addr() == netip.IPv4Unspecified() {
		to = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
	} else if to.Addr().IsUnspecified() {
		to = netip.AddrPortFrom(netip.IPv6Loopback(), port)
	}
	toProxy, direct := to == s.Network.Addr(), false
	if to.Addr().IsLoopback() && !toProxy {
		listeners, err := tcpListeners(to)
		if err == nil && len(listeners) == 0 {
			return refusal(unix.ECONNREFUSED)
		}
		direct = s.allOwn(listeners)
	}
	if !toProxy && !direct {
		var err error
		if to, err = s.Network.Admit(by.PID, by.Name, to); err != nil {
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
			s.introduce(toProxy, local.Port, by)
		case *unix.SockaddrInet6:
			s.introduce(toProxy, local.Port, by)
		}
		return err
	}
}

func (s *Sandbox) introduce(toProxy bool, port int, by sandbox.Process) {
	if toProxy {
		s.Network.Introduce(uint16(port), by.PID, by.Name)
	}
}
