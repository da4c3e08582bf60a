package sockets

import (
	"errors"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// largestDatagram is more than a Unix socket's buffer holds by default.
const largestDatagram = 256 << 10

// A datagramSocket stands for a UDP or a Unix datagram socket. The sandbox has one end of a pair. Calls that
// involve no address, such as read, write and poll, work on that as it is; the supervisor makes the others.
type datagramSocket struct {
	exchange *exchange
	domain   int
	fd       int      // the sandbox's end
	far      *os.File // the other end

	local   binding // of a UDP socket
	key     string  // of a Unix socket, as in a destination
	name    []byte  // of a Unix socket
	peer    *destination
	options options

	queue  []queuedDatagram // what waits to be read at fd, oldest first
	queued int              // the sum of their sizes
}

type queuedDatagram struct {
	size   int
	sender []byte
}

func (e *exchange) open(domain, flags int) (*datagramSocket, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|flags, 0)
	if err != nil {
		return nil, err
	}
	// The sender's buffer is what limits a pair's queue. The kernel cuts this down to the largest that it allows.
	err = errors.Join(unix.SetNonblock(pair[1], true), unix.SetsockoptInt(pair[1], unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<20))
	socket := &datagramSocket{exchange: e, domain: domain, fd: pair[0], far: os.NewFile(uintptr(pair[1]), "datagrams")}
	if err != nil {
		socket.close()
		return nil, err
	}
	go socket.carryWrites()
	return socket, nil
}

func (d *datagramSocket) close() {
	_ = d.flush() // what cannot be delivered now is lost with the socket
	d.exchange.mu.Lock()
	d.exchange.unbind(d)
	d.peer.close()
	d.peer = nil
	d.exchange.mu.Unlock()
	_ = d.far.Close()
	_ = unix.Close(d.fd)
}

// carryWrites passes on what the sandbox sends with no address, until the socket is closed.
func (d *datagramSocket) carryWrites() {
	raw, err := d.far.SyscallConn()
	for err == nil {
		if err = raw.Read(func(uintptr) bool { return d.flush() != nil }); err == nil {
			time.Sleep(time.Millisecond)
		}
	}
}

// flush passes on what the sandbox has written. It gives EAGAIN if some is left.
func (d *datagramSocket) flush() error {
	const mostAtOnce = 1024
	for range mostAtOnce {
		if carried, err := d.carryOneWrite(); !carried {
			return err
		}
	}
	return unix.EAGAIN
}

func (d *datagramSocket) carryOneWrite() (carried bool, err error) {
	e := d.exchange
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.buffer == nil {
		e.buffer = make([]byte, largestDatagram)
	}
	err = withDescriptor(d.far, func(fd int) error {
		size, _, err := unix.Recvfrom(fd, e.buffer, unix.MSG_PEEK|unix.MSG_DONTWAIT)
		if err != nil || size == 0 && isReady(fd, unix.POLLRDHUP, 0) { // an empty datagram looks like a shutdown
			return nil
		}
		if d.peer != nil && errors.Is(e.carry(d, d.peer, e.buffer[:size]), unix.EAGAIN) {
			return unix.EAGAIN
		}
		carried = true
		_, _, err = unix.Recvfrom(fd, nil, unix.MSG_DONTWAIT)
		return err
	})
	return carried, err
}

// send passes on a datagram, after those that were written before it. With no destination it goes to the peer.
func (d *datagramSocket) send(to *destination, data []byte) error {
	if err := d.flush(); err != nil {
		return err
	}
	d.exchange.mu.Lock()
	defer d.exchange.mu.Unlock()
	switch {
	case to != nil:
		return d.exchange.carry(d, to, data)
	case d.peer != nil:
		return d.exchange.carry(d, d.peer, data)
	case d.domain == unix.AF_UNIX:
		return unix.ENOTCONN
	}
	return unix.EDESTADDRREQ
}

// connect sets the peer, or with nil takes it away.
func (d *datagramSocket) connect(to *destination) error {
	_ = d.flush() // what the old peer has no room for goes to the new one
	d.exchange.mu.Lock()
	defer d.exchange.mu.Unlock()
	if to != nil {
		if err := d.exchange.ensureBound(d); err != nil {
			return err
		}
	}
	d.peer.close()
	d.peer = to
	return nil
}

// enqueue gives the sandbox a datagram to read. The caller holds the exchange's lock.
func (d *datagramSocket) enqueue(sender, data []byte) error {
	const longestQueue = 4096 // more than the kernel's holds; the excess is empty datagrams that were read
	d.forgetRead()
	if err := sendNow(d.far, data); err != nil {
		return err
	}
	if len(d.queue) >= longestQueue {
		d.dequeue()
	}
	d.queue, d.queued = append(d.queue, queuedDatagram{len(data), sender}), d.queued+len(data)
	return nil
}

func (d *datagramSocket) dequeue() { d.queue, d.queued = d.queue[1:], d.queued-d.queue[0].size }

// forgetRead drops the senders of the datagrams that the sandbox has read without the supervisor.
func (d *datagramSocket) forgetRead() {
	if d.queued == 0 {
		return
	}
	unread, err := unix.IoctlGetUint32(d.fd, unix.SIOCINQ)
	for err == nil && d.queued > int(unread) {
		d.dequeue()
	}
}

// A received datagram is cut to the room that the caller has.
type received struct {
	queuedDatagram
	data []byte
}

// receive takes the next datagram, or with peek only looks at it. It does not wait.
func (d *datagramSocket) receive(room int, peek bool) (received, error) {
	d.exchange.mu.Lock()
	defer d.exchange.mu.Unlock()
	d.forgetRead()
	flags := unix.MSG_DONTWAIT | unix.MSG_TRUNC
	if peek {
		flags |= unix.MSG_PEEK
	}
	data := make([]byte, min(room, d.queued))
	size, _, err := unix.Recvfrom(d.fd, data, flags)
	if err != nil {
		return received{}, err
	}
	for len(d.queue) > 0 && d.queue[0].size != size {
		d.dequeue()
	}
	got := received{queuedDatagram{size: size}, data[:min(size, len(data))]}
	if len(d.queue) > 0 { // or else the socket was shut down
		if got.sender = d.queue[0].sender; !peek {
			d.dequeue()
		}
	}
	return got, nil
}

// sourceFor returns the address that a bound UDP socket sends from. The caller holds the exchange's lock.
func (d *datagramSocket) sourceFor(to netip.AddrPort) netip.AddrPort {
	if own := d.local.addr.Addr(); !own.IsUnspecified() && own.Is4() == to.Addr().Is4() {
		return d.local.addr
	}
	return netip.AddrPortFrom(localhost(to.Addr()), d.local.addr.Port())
}

// sharesPort reports whether the socket lets others bind its port. The caller holds the exchange's lock.
func (d *datagramSocket) sharesPort() bool {
	return d.options.isSet(unix.SOL_SOCKET, unix.SO_REUSEPORT) || isSet(d.fd, unix.SOL_SOCKET, unix.SO_REUSEADDR)
}

// names returns the socket's address, and its peer's or nil.
func (d *datagramSocket) names() (local, peer []byte) {
	d.exchange.mu.Lock()
	defer d.exchange.mu.Unlock()
	if d.peer != nil {
		peer = d.peer.name
	}
	switch {
	case d.name != nil:
		return d.name, peer
	case d.domain == unix.AF_UNIX:
		return withFamily(unix.AF_UNIX), peer
	case d.peer != nil:
		return formatInet(d.sourceFor(d.peer.inet), d.domain), peer
	case d.local.addr.IsValid():
		return formatInet(d.local.addr, d.domain), nil
	}
	return formatInet(netip.AddrPortFrom(wildcard(d.domain), 0), d.domain), nil
}
