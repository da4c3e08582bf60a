package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/escrow/escrow/internal/policy"
)

const (
	nextAddrDelay = 250 * time.Millisecond // RFC 8305
	// A program's own keep-alives end at the relay, so the relay sends some.
	keepAlive = time.Minute
)

// outside decides about destinations and reaches them on the host's network.
type outside struct {
	rules   atomic.Pointer[policy.NetRules]
	names   *names
	proxies proxies
}

// course is a permitted way to a target.
type course struct {
	verdict policy.Verdict
	addrs   []netip.Addr // all of them permitted; may be empty with a proxy
	proxied bool
}

// plot decides about a target and, only if it is allowed, resolves it. A
// refusal is in the verdict; an error is the resolver's.
func (o *outside) plot(ctx context.Context, to target) (course, error) {
	rules := o.rules.Load()
	c := course{verdict: rules.Decide(to.host, to.port)}
	if c.verdict.Decision != policy.Allowed {
		return c, nil
	}
	c.proxied = o.proxies.forTarget(to) != ""
	addrs, err := o.addresses(ctx, to.host, c.proxied)
	if err != nil {
		return c, err
	}
	refusal := c.verdict
	for _, addr := range addrs {
		if verdict := rules.DecideResolved(to.host, addr, to.port); verdict.Decision == policy.Allowed {
			c.addrs = append(c.addrs, addr.Unmap())
		} else {
			refusal = verdict
		}
	}
	// A proxy picks the address itself, so all of them have to be permitted.
	if len(c.addrs) == 0 || c.proxied {
		c.verdict = refusal
	}
	if c.proxied && slices.ContainsFunc(c.addrs, netip.Addr.IsLoopback) {
		c.proxied = false // to the proxy, that address would mean itself
	}
	return c, nil
}

func (o *outside) addresses(ctx context.Context, host policy.Host, proxied bool) ([]netip.Addr, error) {
	if host.Name == "" {
		return []netip.Addr{host.Addr}, nil
	}
	if proxied {
		return o.names.tryResolve(ctx, host.Name), nil
	}
	return o.names.resolve(ctx, host.Name)
}

// dialAny races the addresses in order, each with a head start on the next.
func dialAny(ctx context.Context, addrs []netip.Addr, port uint16) (*net.TCPConn, error) {
	switch len(addrs) {
	case 0:
		return nil, errors.New("the name has no address")
	case 1:
		return dial(ctx, netip.AddrPortFrom(addrs[0], port).String())
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	won, failed := make(chan *net.TCPConn), make(chan error, len(addrs))
	attempt := func(addr netip.Addr) {
		conn, err := dial(ctx, netip.AddrPortFrom(addr, port).String())
		if err != nil {
			failed <- err
			return
		}
		select {
		case won <- conn:
		case <-ctx.Done():
			conn.Close()
		}
	}
	for waiting, failures := alternateFamilies(addrs), 0; ; {
		var headStart <-chan time.Time
		if len(waiting) > 0 {
			go attempt(waiting[0])
			waiting, headStart = waiting[1:], time.After(nextAddrDelay)
		}
		select {
		case conn := <-won:
			return conn, nil
		case err := <-failed:
			if failures++; failures == len(addrs) {
				return nil, err
			}
		case <-headStart:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// alternateFamilies keeps a broken IPv6 route from delaying IPv4 more than once.
func alternateFamilies(addrs []netip.Addr) []netip.Addr {
	other := slices.IndexFunc(addrs, func(addr netip.Addr) bool { return addr.Is4() != addrs[0].Is4() })
	if other <= 1 {
		return addrs
	}
	return slices.Concat(addrs[:1], addrs[other:other+1], addrs[1:other], addrs[other+1:])
}

func dial(ctx context.Context, address string) (*net.TCPConn, error) {
	dialer := net.Dialer{KeepAlive: keepAlive}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}
