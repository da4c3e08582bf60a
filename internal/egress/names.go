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

// syntheticRange is where synthetic addresses come from. It is reserved for
// benchmarks (RFC 2544), so it hides no real host. Its first address is the sandbox's own.
func syntheticRange() netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, 0, 1}), 15)
}

// nameTable maps allowed names to synthetic addresses, and caches their real ones.
// A synthetic address is never reused, because a program may cache it for ever.
type nameTable struct {
	lookup func(ctx context.Context, name string) ([]netip.Addr, error)

	mu      sync.Mutex
	byName  map[string]netip.Addr
	byAddr  map[netip.Addr]string
	lookups map[string]cachedLookup
}

type cachedLookup struct {
	addrs   []netip.Addr
	expires time.Time
}

func newNameTable() *nameTable {
	return &nameTable{
		lookup: func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		},
		byName:  map[string]netip.Addr{},
		byAddr:  map[netip.Addr]string{},
		lookups: map[string]cachedLookup{},
	}
}

// syntheticAddr returns the name's address inside the sandbox, or false once maxNames are taken.
func (n *nameTable) syntheticAddr(name string) (netip.Addr, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if addr, known := n.byName[name]; known || len(n.byName) >= maxNames {
		return addr, known
	}
	bytes := syntheticRange().Addr().As4()
	// Skipping .0 and .255 spares programs that think those special.
	taken := len(n.byName) + 1
	binary.BigEndian.PutUint16(bytes[2:], uint16(taken/254<<8|taken%254+1))
	addr := netip.AddrFrom4(bytes)
	n.byName[name], n.byAddr[addr] = addr, name
	return addr, true
}

func (n *nameTable) nameOf(synthetic netip.Addr) (name string, known bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	name, known = n.byAddr[synthetic]
	return name, known
}

// tryResolve resolves a name that the upstream proxy will resolve again. Behind a
// proxy the host's resolver may fail, and slowly, so the wait is short and a failure is cached too.
func (n *nameTable) tryResolve(ctx context.Context, name string) []netip.Addr {
	if addrs, recent := n.cached(name); recent {
		return addrs
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	addrs, err := n.resolve(ctx, name)
	if err != nil {
		n.cache(name, nil)
	}
	return addrs
}

func (n *nameTable) cached(name string) (addrs []netip.Addr, recent bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.lookups[name].addrs, time.Now().Before(n.lookups[name].expires)
}

// resolve asks the host's resolver, unless it answered recently.
func (n *nameTable) resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	if addrs, recent := n.cached(name); recent && len(addrs) > 0 {
		return addrs, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addrs, err := n.lookup(ctx, name)
	if err == nil {
		n.cache(name, addrs)
	}
	return addrs, err
}

func (n *nameTable) cache(name string, addrs []netip.Addr) {
	const maxAddrs = 32
	kept := make([]netip.Addr, min(len(addrs), maxAddrs))
	copy(kept, addrs)
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.lookups) >= maxNames {
		clear(n.lookups)
	}
	n.lookups[name] = cachedLookup{kept, time.Now().Add(lookupTTL)}
}
