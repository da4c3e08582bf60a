package egress

import (
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// expectTimeout is how long an onDemandListener waits for an expected connection.
const expectTimeout = 5 * time.Second

// onDemandListener listens inside the sandbox only while connections are expected,
// because it keeps a server inside from binding the same port on the wildcard
// address. The Relay's lock guards it.
type onDemandListener struct {
	addr         netip.AddrPort
	listener     listener
	expected     []*connection // in the order of their connect calls
	timeout      *time.Timer
	lastExpected time.Time
}

// expect prepares to accept c at addr, and starts a listener there if there is none.
func (r *Relay) expect(addr netip.AddrPort, c *connection) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.ctx.Err(); err != nil {
		return err
	}
	if demand := r.onDemand[addr]; demand != nil {
		demand.expected = append(demand.expected, c)
		demand.lastExpected = time.Now()
		return nil
	}
	listener, err := r.namespace.listen(addr)
	if err != nil {
		return err
	}
	demand := &onDemandListener{addr: addr, listener: listener, expected: []*connection{c}, lastExpected: time.Now()}
	demand.timeout = time.AfterFunc(expectTimeout, func() { r.expireListener(demand) })
	r.onDemand[addr] = demand
	go r.acceptExpected(demand)
	return nil
}

// acceptExpected accepts until the listener is closed. It serves the last connection
// itself. Usually there is only one, so this saves a switch between threads.
func (r *Relay) acceptExpected(demand *onDemandListener) {
	raw, err := demand.listener.SyscallConn()
	for err == nil {
		if err = raw.Read(func(fd uintptr) bool { return pollReadable(int(fd)) }); err != nil {
			break
		}
		var c *connection
		var last bool
		c, last, err = r.acceptOne(demand)
		if last {
			r.serve(c)
			return
		}
		if c != nil {
			go r.serve(c)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closeListener(demand)
}

// acceptOne accepts a socket for the connection that has been expected longest.
// If no other connection is expected, it closes the listener and sets last.
func (r *Relay) acceptOne(demand *onDemandListener) (c *connection, last bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err = withFD(demand.listener, func(fd int) error {
		conn, err := demand.listener.accept(fd)
		if err == nil {
			c, demand.expected = demand.expected[0], demand.expected[1:]
			c.attach(&c.inside, conn)
		}
		return err
	})
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ECONNABORTED) {
		return nil, false, nil
	}
	last = err == nil && len(demand.expected) == 0
	if last {
		r.closeListener(demand)
	}
	return c, last, err
}

func (r *Relay) expireListener(demand *onDemandListener) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if left := expectTimeout - time.Since(demand.lastExpected); left > 0 && r.onDemand[demand.addr] == demand {
		demand.timeout.Reset(left)
		return
	}
	r.closeListener(demand)
}

// closeListener also drops the expected connections that never came. The caller holds r.mu.
func (r *Relay) closeListener(demand *onDemandListener) {
	demand.timeout.Stop()
	demand.listener.Close()
	if r.onDemand[demand.addr] == demand {
		delete(r.onDemand, demand.addr)
	}
	for _, c := range demand.expected {
		c.close()
		delete(r.connections, c)
	}
	demand.expected = nil
}
