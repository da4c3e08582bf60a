package egress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/policy"
)

// publish makes the published ports exactly these, or changes nothing.
func (j *junction) publish(ports []uint16) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	added := map[uint16][]*net.TCPListener{}
	for _, port := range ports {
		if j.published[port] != nil || added[port] != nil {
			continue
		}
		listeners, err := listenOnHost(port)
		if err != nil {
			for _, listeners := range added {
				closeAll(listeners)
			}
			return err
		}
		added[port] = listeners
	}
	for port, listeners := range j.published {
		if !slices.Contains(ports, port) {
			closeAll(listeners)
			delete(j.published, port)
		}
	}
	for port, listeners := range added {
		j.published[port] = listeners
		for _, listener := range listeners {
			go j.acceptFromHost(listener, port)
		}
	}
	return nil
}

// listenOnHost takes both of localhost's addresses, since a browser may try either.
func listenOnHost(port uint16) ([]*net.TCPListener, error) {
	var listeners []*net.TCPListener
	for _, addr := range []netip.Addr{loopback4(), netip.IPv6Loopback()} {
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, port)))
		switch {
		case err == nil:
			listeners = append(listeners, listener)
		case errors.Is(err, unix.EADDRINUSE):
			closeAll(listeners)
			return nil, hint.Wrap(fmt.Errorf("cannot publish port %d: it is in use on the host", port),
				"stop what `ss -ltnp 'sport = %d'` shows, or publish another port", port)
		case addr.Is4(): // a host may lack IPv6
			return nil, hint.Wrap(fmt.Errorf("cannot publish port %d: %w", port, err), "a port below 1024 needs privileges; publish a higher one")
		}
	}
	return listeners, nil
}

func closeAll(listeners []*net.TCPListener) {
	for _, listener := range listeners {
		listener.Close()
	}
}

func (j *junction) isPublished(port uint16) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.published[port] != nil
}

func (j *junction) acceptFromHost(listener *net.TCPListener, port uint16) {
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors, for now
			continue
		}
		c := &connection{to: target{policy.Host{Addr: loopback4()}, port}, published: true}
		if !j.register(c, OpAccept) {
			reset(conn)
			continue
		}
		go j.servePublished(c, conn)
	}
}

func (j *junction) servePublished(c *connection, fromHost *net.TCPConn) {
	defer j.unregister(c)
	if !c.attach(&c.outside, fromHost) {
		return
	}
	j.report.event(caller{}, OpAccept, c.to.String(), audit.Allowed, fmt.Sprintf("net.publish:%d", c.to.port))
	server, err := j.dialInside(c.ctx, netip.AddrPortFrom(loopback4(), c.to.port))
	if err != nil {
		server, err = j.dialInside(c.ctx, netip.AddrPortFrom(netip.IPv6Loopback(), c.to.port))
	}
	if err != nil {
		j.report.failed(caller{}, c.to, errors.New("nothing listens on this port inside"))
		c.abort()
	} else if c.attach(&c.inside, server) {
		j.copyBothWays(c)
	}
}
