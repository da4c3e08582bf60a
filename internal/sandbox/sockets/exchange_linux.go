package sockets

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// An exchange carries datagrams between the sandbox's sockets. Its ports and names exist nowhere else.
type exchange struct {
	outside Outside

	mu      sync.Mutex // it guards every datagramSocket's state too, and nothing waits while it is held
	byPort  map[uint16][]*datagramSocket
	byKey   map[string]*datagramSocket // the Unix sockets that are bound
	buffer  []byte
	queries int // how many wait for the resolver to take them
}

// A destination is where a datagram is sent.
type destination struct {
	name []byte         // as the sender gave it
	inet netip.AddrPort // for UDP
	key  string         // for a Unix socket inside: its abstract name, or the identity of its file
	host *os.File       // for a Unix socket of the host's that the sandbox is granted: a socket connected to it
}

func (d *destination) close() {
	if d != nil && d.host != nil {
		_ = d.host.Close()
	}
}

// bindUDP gives a socket an address. With port 0 it picks one. The caller holds the lock, as for all the methods below.
func (e *exchange) bindUDP(socket *datagramSocket, addr netip.AddrPort) error {
	if socket.local.addr.IsValid() {
		return unix.EINVAL
	}
	if addr.Port() == 0 {
		port, err := freePort(func(port uint16) bool { return e.byPort[port] != nil })
		if err != nil {
			return err
		}
		addr = netip.AddrPortFrom(addr.Addr(), port)
	}
	wanted := binding{addr, socket.domain == unix.AF_INET6 && !socket.options.isSet(unix.IPPROTO_IPV6, unix.IPV6_V6ONLY)}
	inTheWay := func(other *datagramSocket) bool {
		return other.local.overlaps(wanted) && (!socket.sharesPort() || !other.sharesPort())
	}
	if wanted.takes(e.outside.Resolver()) || slices.ContainsFunc(e.byPort[addr.Port()], inTheWay) {
		return unix.EADDRINUSE
	}
	if e.byPort == nil {
		e.byPort = map[uint16][]*datagramSocket{}
	}
	socket.local, e.byPort[addr.Port()] = wanted, append(e.byPort[addr.Port()], socket)
	return nil
}

// ensureBound gives a UDP socket that is about to send a port for the answers.
func (e *exchange) ensureBound(socket *datagramSocket) error {
	if socket.domain == unix.AF_UNIX || socket.local.addr.IsValid() {
		return nil
	}
	return e.bindUDP(socket, netip.AddrPortFrom(wildcard(socket.domain), 0))
}

func (e *exchange) bindUnix(socket *datagramSocket, key string, name unixName) error {
	switch {
	case socket.key != "":
		return unix.EINVAL
	case e.byKey[key] != nil:
		return unix.EADDRINUSE
	case e.byKey == nil:
		e.byKey = map[string]*datagramSocket{}
	}
	socket.key, socket.name, e.byKey[key] = key, name.address(), socket
	return nil
}

func (e *exchange) unbind(socket *datagramSocket) {
	delete(e.byKey, socket.key)
	port := socket.local.addr.Port()
	if e.byPort[port] != nil {
		if e.byPort[port] = slices.DeleteFunc(e.byPort[port], func(other *datagramSocket) bool { return other == socket }); len(e.byPort[port]) == 0 {
			delete(e.byPort, port)
		}
	}
}

// carry delivers a datagram. A Unix socket that is full gives EAGAIN; a UDP socket loses the datagram.
func (e *exchange) carry(from *datagramSocket, to *destination, data []byte) error {
	const largestUDP = 65507
	switch {
	case to.host != nil:
		return sendNow(to.host, data)
	case to.key != "" && e.byKey[to.key] == nil:
		return unix.ECONNREFUSED
	case to.key != "":
		return e.byKey[to.key].enqueue(from.name, data)
	case len(data) > largestUDP:
		return unix.EMSGSIZE
	}
	if err := e.ensureBound(from); err != nil {
		return err
	}
	if source := from.sourceFor(to.inet); to.inet == e.outside.Resolver() {
		e.ask(source, slices.Clone(data))
	} else {
		e.carryUDP(source, to.inet, data)
	}
	return nil
}

func (e *exchange) carryUDP(from, to netip.AddrPort, data []byte) {
	var receiver *datagramSocket
	best := 1
	for _, socket := range e.byPort[to.Port()] { // of those that share a port, the last to bind gets it
		if closeness := socket.local.closeness(to); closeness >= best && (socket.peer == nil || socket.peer.inet == from) {
			receiver, best = socket, closeness
		}
	}
	if receiver != nil {
		_ = receiver.enqueue(formatInet(from, receiver.domain), data) // UDP may be lost
	}
}

// ask passes a query to the resolver, which may answer at once, and so must not be called with the lock held.
func (e *exchange) ask(client netip.AddrPort, query []byte) {
	const mostWaiting = 1024
	if e.queries >= mostWaiting {
		return
	}
	e.queries++
	go func() {
		e.outside.Answer(query, func(response []byte) {
			e.mu.Lock()
			defer e.mu.Unlock()
			e.carryUDP(e.outside.Resolver(), client, response)
		})
		e.mu.Lock()
		defer e.mu.Unlock()
		e.queries--
	}()
}

// sendNow sends without waiting.
func sendNow(socket *os.File, data []byte) error {
	return withDescriptor(socket, func(fd int) error { return unix.Sendto(fd, data, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, nil) })
}

// withDescriptor runs f unless the file is closed, and keeps it open meanwhile.
func withDescriptor(file *os.File, f func(fd int) error) (result error) {
	raw, err := file.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { result = f(int(fd)) })
	}
	return errors.Join(err, result)
}
