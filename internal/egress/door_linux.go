package egress

import (
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// doorTimeout is how long a door waits for a connection that was announced.
const doorTimeout = 5 * time.Second

// door is a listener inside that exists only while connections are expected,
// because it keeps a server inside from binding its port on every address.
// The Relay's lock guards it.
type door struct {
	addr     netip.AddrPort
	listener listener
	expected []*link // in the order of their connect calls
	timeout  *time.Timer
	lastCall time.Time
}

// expect opens the door at addr, if it is shut, for one more connection.
func (r *Relay) expect(addr netip.AddrPort, l *link) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.ctx.Err(); err != nil {
		return err
	}
	if d := r.doors[addr]; d != nil {
		d.expected = append(d.expected, l)
		d.lastCall = time.Now()
		return nil
	}
	listener, err := r.namespace.listen(addr)
	if err != nil {
		return err
	}
	d := &door{addr: addr, listener: listener, expected: []*link{l}, lastCall: time.Now()}
	d.timeout = time.AfterFunc(doorTimeout, func() { r.expire(d) })
	r.doors[addr] = d
	go r.attend(d)
	return nil
}

// attend accepts until the door is shut. It serves the last link itself,
// which in the usual case of one saves a hand-over between threads.
func (r *Relay) attend(d *door) {
	raw, err := d.listener.SyscallConn()
	for err == nil {
		if err = raw.Read(func(fd uintptr) bool { return pending(int(fd)) }); err != nil {
			break
		}
		var l *link
		var last bool
		if l, last, err = r.admit(d); last {
			r.serve(l)
			return
		} else if l != nil {
			go r.serve(l)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.shut(d)
}

// admit gives a waiting connection to the link that has been expected longest.
func (r *Relay) admit(d *door) (l *link, last bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err = control(d.listener, func(fd int) error {
		conn, err := d.listener.accept(fd)
		if err == nil {
			l, d.expected = d.expected[0], d.expected[1:]
			l.attach(&l.inside, conn)
		}
		return err
	})
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ECONNABORTED) {
		return nil, false, nil
	}
	if last = err == nil && len(d.expected) == 0; last {
		r.shut(d)
	}
	return l, last, err
}

func (r *Relay) expire(d *door) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if left := doorTimeout - time.Since(d.lastCall); left > 0 && r.doors[d.addr] == d {
		d.timeout.Reset(left)
		return
	}
	r.shut(d)
}

// shut also gives up on the connections that never came.
func (r *Relay) shut(d *door) {
	d.timeout.Stop()
	d.listener.Close()
	if r.doors[d.addr] == d {
		delete(r.doors, d.addr)
	}
	for _, l := range d.expected {
		l.close()
		delete(r.links, l)
	}
	d.expected = nil
}
