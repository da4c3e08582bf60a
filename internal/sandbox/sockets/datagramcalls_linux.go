package sockets

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox/seccomp"
)

// serveDatagrams answers a call on a datagram socket.
func (s *Supervisor) serveDatagrams(c call, socket *datagramSocket) {
	switch c.Operation {
	case seccomp.Bind:
		c.Return(s.bindDatagrams(c, socket))
	case seccomp.Connect:
		c.Return(s.connectDatagrams(c, socket))
	case seccomp.GetSocketName, seccomp.GetPeerName:
		c.Return(getDatagramName(c, socket))
	case seccomp.SendTo:
		c.ReturnValue(s.send(c, socket, c.plainMessage(), c.Int(3)))
	case seccomp.SendMessage:
		c.ReturnValue(c.withMessage(c.Address(1), func(m message) (int, error) { return s.send(c, socket, m, c.Int(2)) }))
	case seccomp.SendMessages:
		c.ReturnValue(c.eachMessage(func(m message, _ int) (int, error) { return s.send(c, socket, m, c.Int(3)) }))
	case seccomp.ReceiveFrom:
		c.ReturnValue(receive(c, socket, c.plainMessage(), c.Int(3)))
	case seccomp.ReceiveMessage:
		c.ReturnValue(c.withMessage(c.Address(1), func(m message) (int, error) { return receive(c, socket, m, c.Int(2)) }))
	case seccomp.ReceiveMessages:
		c.ReturnValue(c.eachMessage(func(m message, index int) (int, error) {
			flags := c.Int(3)
			if index > 0 && (flags&unix.MSG_WAITFORONE != 0 || c.Address(4) != 0) { // with a timeout, what has come is enough
				flags |= unix.MSG_DONTWAIT
			}
			return receive(c, socket, m, flags)
		}))
	case seccomp.SetSocketOption:
		c.Return(setOption(c, socket))
	case seccomp.GetSocketOption:
		c.Return(getOption(c, socket))
	case seccomp.GetInterfaceAddress:
		c.Return(getInterfaceAddress(c))
	default:
		c.Return(unix.EOPNOTSUPP)
	}
}

func getDatagramName(c call, socket *datagramSocket) error {
	name, peer := socket.names()
	if c.Operation == seccomp.GetPeerName {
		if name = peer; peer == nil {
			return unix.ENOTCONN
		}
	}
	return c.writeAddress(name, c.Address(1), c.Address(2))
}

func (s *Supervisor) bindDatagrams(c call, socket *datagramSocket) error {
	address, err := c.readAddress(c.Address(1), c.Int(2))
	if err != nil {
		return err
	}
	if socket.domain == unix.AF_UNIX {
		return s.bindUnixDatagrams(c, socket, address)
	}
	addr, err := parseInet(address, socket.domain)
	if err != nil {
		return err
	}
	if !addr.Addr().IsMulticast() && !isOwn(addr.Addr()) {
		return unix.EADDRNOTAVAIL
	}
	return s.claim(c, func() error { return s.exchange.bindUDP(socket, addr) })
}

// claim calls bind with the exchange's lock held. If the address is taken, its owner may have been closed.
func (s *Supervisor) claim(c call, bind func() error) error {
	try := func() error {
		s.exchange.mu.Lock()
		defer s.exchange.mu.Unlock()
		return bind()
	}
	err := try()
	if errors.Is(err, unix.EADDRINUSE) {
		c.MayBlock()
		s.held.sweep()
		err = try()
	}
	return err
}

func (s *Supervisor) bindUnixDatagrams(c call, socket *datagramSocket, address []byte) error {
	name, err := parseUnixToBind(address)
	if err != nil {
		return err
	}
	key := string(name)
	if !name.isAbstract() {
		// The socket does not listen, so the file only stands for it.
		if err := c.BindPath(c.Request, socket.fd, string(name)); err != nil {
			return err
		}
		file, err := c.OpenSocketPath(c.Request, string(name))
		if err != nil {
			return err
		}
		defer unix.Close(file)
		if key, err = fileKey(file); err != nil {
			return err
		}
	}
	return s.claim(c, func() error { return s.exchange.bindUnix(socket, key, name) })
}

func fileKey(fd int) (string, error) {
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	return fmt.Sprint(stat.Dev, ":", stat.Ino), err
}

func (s *Supervisor) connectDatagrams(c call, socket *datagramSocket) error {
	address, err := c.readAddress(c.Address(1), c.Int(2))
	if err != nil {
		return err
	}
	if familyOf(address) == unix.AF_UNSPEC {
		return socket.connect(nil)
	}
	to, err := s.findDestination(c, socket, address)
	if err == nil && to.key != "" { // programs connect to learn whether the owner of a name is still there
		c.MayBlock()
		s.held.sweep()
		to, err = s.findDestination(c, socket, address)
	}
	if err != nil {
		return err
	}
	return socket.connect(to)
}

// findDestination refuses an address that the sandbox may not send to.
func (s *Supervisor) findDestination(c call, socket *datagramSocket, address []byte) (*destination, error) {
	if socket.domain == unix.AF_UNIX {
		return s.findUnixDestination(c, address)
	}
	domain := socket.domain
	if familyOf(address) == unix.AF_INET { // an IPv6 socket takes one too
		domain = unix.AF_INET
	}
	addr, err := parseInet(address, domain)
	if err != nil {
		return nil, err
	}
	addr = specific(addr)
	inside := addr.Addr().IsLoopback() || s.hasUDPServer(addr.Port()) && isOwn(addr.Addr())
	if !inside || addr == s.outside.Resolver() {
		caller := c.Process(c.PID)
		s.outside.ConnectingUDP(caller.PID, caller.Name, addr)
	}
	if !inside {
		return nil, unix.ENETUNREACH
	}
	return &destination{name: formatInet(addr, socket.domain), inet: addr}, nil
}

func (s *Supervisor) hasUDPServer(port uint16) bool {
	s.exchange.mu.Lock()
	defer s.exchange.mu.Unlock()
	return s.exchange.byPort[port] != nil
}

func (s *Supervisor) hasUnixServer(key string) bool {
	s.exchange.mu.Lock()
	defer s.exchange.mu.Unlock()
	return s.exchange.byKey[key] != nil
}

func (s *Supervisor) findUnixDestination(c call, address []byte) (*destination, error) {
	name, err := parseUnix(address)
	switch {
	case err != nil:
		return nil, err
	case name.isAbstract() && s.hasUnixServer(string(name)):
		return &destination{name: name.address(), key: string(name)}, nil
	case name.isAbstract():
		return nil, unix.ECONNREFUSED
	}
	file, err := c.OpenSocketPath(c.Request, string(name))
	if err != nil {
		return nil, err
	}
	defer unix.Close(file)
	if key, err := fileKey(file); err == nil && s.hasUnixServer(key) {
		return &destination{name: name.address(), key: key}, nil
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := connect(fd, descriptorPath(file).address()); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return &destination{name: name.address(), host: os.NewFile(uintptr(fd), string(name))}, nil
}

func (s *Supervisor) send(c call, socket *datagramSocket, m message, flags int) (int, error) {
	// Containers give no way to take the descriptors that such a message passes. UDP's ancillary data only gives hints.
	if flags&unix.MSG_OOB != 0 || m.hasControl && socket.domain == unix.AF_UNIX {
		return 0, unix.EOPNOTSUPP
	}
	data, err := c.gather(m)
	if err != nil {
		return 0, err
	}
	var to *destination
	if m.name != 0 && m.nameSize != 0 {
		address, err := c.readAddress(m.name, m.nameSize)
		if err != nil {
			return 0, err
		}
		if to, err = s.findDestination(c, socket, address); err != nil {
			return 0, err
		}
		defer to.close()
	}
	tries := 0
	return len(data), c.unlessNonblocking(socket.fd, flags, unix.SO_SNDTIMEO, 0, func() error {
		if tries++; tries%1000 == 0 { // the receiver may be full because it was closed
			s.held.sweep()
		}
		return socket.send(to, data)
	})
}

func receive(c call, socket *datagramSocket, m message, flags int) (int, error) {
	if flags&unix.MSG_ERRQUEUE != 0 {
		return 0, unix.EAGAIN
	}
	var got received
	err := c.unlessNonblocking(socket.fd, flags, unix.SO_RCVTIMEO, unix.POLLIN, func() (err error) {
		got, err = socket.receive(m.room(), flags&unix.MSG_PEEK != 0)
		return err
	})
	if err == nil {
		err = c.scatter(m, got)
	}
	if flags&unix.MSG_TRUNC != 0 {
		return got.size, err
	}
	return len(got.data), err
}

// unlessNonblocking is await for a call that may have asked not to wait.
func (c call) unlessNonblocking(fd, flags, timeoutOption int, events int16, try func() error) error {
	if flags&unix.MSG_DONTWAIT != 0 || !isBlocking(fd) {
		return try()
	}
	return c.await(fd, timeoutOption, events, try)
}
