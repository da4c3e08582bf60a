package sockets

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// A binding is the addresses that a TCP or UDP socket has taken on the sandbox's loopback.
type binding struct {
	addr      netip.AddrPort
	dualStack bool // an IPv6 wildcard takes IPv4 too
}

// takes reports whether what is sent to one of the sandbox's addresses reaches the socket.
func (b binding) takes(to netip.AddrPort) bool {
	own := b.addr.Addr()
	return b.addr == to || b.addr.Port() == to.Port() && own.IsUnspecified() && (own.Is4() == to.Addr().Is4() || own.Is6() && b.dualStack)
}

func (b binding) overlaps(other binding) bool { return b.takes(other.addr) || other.takes(b.addr) }

// closeness orders the bindings that take an address, as the kernel does: the exact address, then the same family.
func (b binding) closeness(to netip.AddrPort) int {
	switch {
	case !b.takes(to):
		return 0
	case b.addr == to:
		return 3
	case b.addr.Addr().Is4() == to.Addr().Is4():
		return 2
	}
	return 1
}

// isOwn reports whether an address means this machine. The sandbox sees the
// host's interfaces, so its programs take their addresses for names of its own servers.
func isOwn(addr netip.Addr) bool {
	if addr.IsLoopback() || addr.IsUnspecified() {
		return true
	}
	addrs, _ := net.InterfaceAddrs() // what the keeper cannot list, the sandbox cannot
	return slices.ContainsFunc(addrs, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(addr.AsSlice())
	})
}

// freePort returns a port of the kernel's usual range for temporary ones that is not taken.
func freePort(taken func(port uint16) bool) (uint16, error) {
	const first, count = 32768, 28232
	start := rand.N(count) //nolint:gosec // it need not be secret
	for i := range count {
		if port := uint16(first + (start+i)%count); !taken(port) {
			return port, nil
		}
	}
	return 0, unix.EADDRINUSE
}
