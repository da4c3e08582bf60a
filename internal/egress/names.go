package egress

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	lookupTimeout = 25 * time.Second // within the timeout of the resolv.conf inside
	lookupTTL     = 30 * time.Second
)

// standInRange is set aside for benchmarks, so no real host is hidden by it.
// Its first address is the sandbox's own.
func standInRange() netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, 0, 1}), 15)
}

// names maps allowed names to stand-in addresses and to real ones. A stand-in
// is never reused, because a program may cache it for ever.
type names struct {
	lookup func(ctx context.Context, name string) ([]netip.Addr, error)

	mu      sync.Mutex
	byName  map[string]netip.Addr
	byAddr  map[netip.Addr]string
	answers map[string]answer
}

type answer struct {
	addrs   []netip.Addr
	expires time.Time
}

func newNames() *names {
	return &names{
		lookup: func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		},
		byName:  map[string]netip.Addr{},
		byAddr:  map[netip.Addr]string{},
		answers: map[string]answer{},
	}
}

// standIn returns the name's address inside, or false once maxNames are taken.
func (n *names) standIn(name string) (netip.Addr, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if addr, known := n.byName[name]; known || len(n.byName) >= maxNames {
		return addr, known
	}
	bytes := standInRange().Addr().As4()
	// Skipping .0 and .255 spares programs that think those special.
	taken := len(n.byName) + 1
	binary.BigEndian.PutUint16(bytes[2:], uint16(taken/254<<8|taken%254+1))
	addr := netip.AddrFrom4(bytes)
	n.byName[name], n.byAddr[addr] = addr, name
	return addr, true
}

func (n *names) behind(standIn netip.Addr) (name string, known bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	name, known = n.byAddr[standIn]
	return name, known
}

// tryResolve is for a name that a proxy will resolve. The host's resolver may
// then know nothing, and say so slowly, so that answer is remembered too.
func (n *names) tryResolve(ctx context.Context, name string) []netip.Addr {
	if addrs, recent := n.recall(name); recent {
		return addrs
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	addrs, err := n.resolve(ctx, name)
	if err != nil {
		n.remember(name, nil)
	}
	return addrs
}

func (n *names) recall(name string) (addrs []netip.Addr, recent bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.answers[name].addrs, time.Now().Before(n.answers[name].expires)
}

// resolve asks the host's resolver, unless it answered recently.
func (n *names) resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	if addrs, recent := n.recall(name); recent && len(addrs) > 0 {
		return addrs, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addrs, err := n.lookup(ctx, name)
	if err == nil {
		n.remember(name, addrs)
	}
	return addrs, err
}

func (n *names) remember(name string, addrs []netip.Addr) {
	const mostAddrs = 32
	kept := make([]netip.Addr, min(len(addrs), mostAddrs))
	copy(kept, addrs)
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.answers) >= maxNames {
		clear(n.answers)
	}
	n.answers[name] = answer{kept, time.Now().Add(lookupTTL)}
}
