package sockets

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// listenWithBackstop makes a bound socket listen, and returns a second listener at the same address, or nil.
//
// To reset a connection whose one end has closed, the kernel needs the signature from a listener at the port. With
// none, a program that goes on writing would wait for many minutes. The backstop is that listener once the server's
// own has closed. Until then it gets nothing, as the kernel prefers the socket that is bound to the device.
func listenWithBackstop(socket *heldSocket, backlog int, key signature) (*os.File, error) {
	if key == nil {
		return nil, unix.Listen(socket.fd, backlog)
	}
	fd, err := unix.Socket(socket.domain, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	address := socketName(socket.fd)
	if socket.domain == unix.AF_INET6 {
		err = setFlag(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, isSet(socket.fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY))
	}
	shares := isSet(socket.fd, unix.SOL_SOCKET, unix.SO_REUSEPORT)
	err = errors.Join(err, key.require(socket.fd, socket.domain), key.require(fd, socket.domain), setReusePort(socket.fd, true), setReusePort(fd, true))
	if err == nil {
		err = bind(fd, address)
	}
	if err == nil {
		err = errors.Join(unix.Listen(fd, unix.SOMAXCONN), unix.Listen(socket.fd, backlog))
	}
	if err = errors.Join(err, setReusePort(socket.fd, shares), setReusePort(fd, false)); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	if !isListening(socket.inode, inetOf(address)) { // before Linux 5.15 the kernel has no such preference
		return nil, unix.Close(fd)
	}
	backstop := os.NewFile(uintptr(fd), "backstop")
	go resetClients(backstop)
	return backstop, nil
}

func setReusePort(fd int, on bool) error { return setFlag(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, on) }

// resetClients turns away the clients that were connecting as the server closed, until the backstop is closed.
func resetClients(backstop *os.File) {
	raw, err := backstop.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Read(func(listener uintptr) bool { // it ends with an error
		for {
			fd, _, err := unix.Accept4(int(listener), unix.SOCK_CLOEXEC)
			if err != nil {
				return false
			}
			_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
			_ = unix.Close(fd)
		}
	})
}
