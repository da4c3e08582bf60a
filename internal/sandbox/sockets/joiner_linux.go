package sockets

import (
	"errors"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A joiner connects the sandbox's sockets to the keeper. Its listeners are on the host's loopback, where anyone
// can connect, so it takes only the connection that it has just made and drops every other unread.
type joiner struct {
	mu        sync.Mutex
	listeners map[netip.Addr]int
}

// join connects a socket by way of a loopback address, and returns the other end.
func (j *joiner) join(socket *heldSocket, via netip.Addr) (*os.File, error) {
	const patience = 2 * time.Second // enough for one retransmission
	j.mu.Lock()
	defer j.mu.Unlock()
	listener, err := j.listenerAt(via)
	if err != nil {
		return nil, err
	}
	if err := startConnect(socket.fd, formatInet(inetOf(socketName(listener)), socket.domain)); err != nil {
		return nil, err
	}
	client := inetOf(socketName(socket.fd))
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		switch {
		case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.ECONNABORTED):
			isReady(listener, unix.POLLIN, checkInterval)
		case err != nil:
			abortConnect(socket.fd)
			return nil, err
		case inetOf(peerName(fd)) == client:
			return forwardingEnd(fd), nil
		default:
			_ = unix.Close(fd)
		}
	}
	abortConnect(socket.fd)
	return nil, unix.ETIMEDOUT
}

func (j *joiner) listenerAt(addr netip.Addr) (int, error) {
	if fd, open := j.listeners[addr]; open {
		return fd, nil
	}
	fd, err := unix.Socket(domainOf(addr), unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return -1, err
	}
	if err = bind(fd, formatInet(netip.AddrPortFrom(addr, 0), domainOf(addr))); err == nil {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	if j.listeners == nil {
		j.listeners = map[netip.Addr]int{}
	}
	j.listeners[addr] = fd
	return fd, nil
}

func (j *joiner) close() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, fd := range j.listeners {
		_ = unix.Close(fd)
	}
	j.listeners = nil
}
