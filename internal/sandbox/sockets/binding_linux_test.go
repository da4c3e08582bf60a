package sockets

import (
	"net/netip"
	"testing"
)

func TestBindingsOverlap(t *testing.T) {
	for _, c := range []struct {
		one, other      string
		dualStack, want bool
	}{
		{"127.0.0.1:80", "127.0.0.1:80", false, true},
		{"127.0.0.1:80", "127.0.0.1:81", false, false},
		{"127.0.0.1:80", "127.0.0.2:80", false, false},
		{"0.0.0.0:80", "127.0.0.2:80", false, true},
		{"0.0.0.0:80", "[::1]:80", true, false},
		{"[::]:80", "[::1]:80", false, true},
		{"[::]:80", "0.0.0.0:80", false, false},
		{"[::]:80", "0.0.0.0:80", true, true},
		{"[::1]:80", "127.0.0.1:80", true, false},
	} {
		one, other := binding{netip.MustParseAddrPort(c.one), c.dualStack}, binding{addr: netip.MustParseAddrPort(c.other)}
		if one.overlaps(other) != c.want || other.overlaps(one) != c.want {
			t.Errorf("%+v and %+v: want overlap to be %v", one, other, c.want)
		}
	}
}

// The sandbox chooses every byte of an address, and its length.
func FuzzAddresses(f *testing.F) {
	for _, addr := range []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:80"), netip.MustParseAddrPort("[::1]:80")} {
		address := formatInet(addr, domainOf(addr.Addr()))
		for size := range address {
			f.Add(address[:size+1])
		}
	}
	f.Add(unixName("\x00abstract\x00").address())
	f.Add(unixName("path").address())
	f.Fuzz(func(t *testing.T, address []byte) {
		if len(address) < 2 { // readAddress refuses it
			return
		}
		if addr, err := parseInet(address, familyOf(address)); err == nil && inetOf(formatInet(addr, familyOf(address))) != addr {
			t.Errorf("%v changes when it is written and read", addr)
		}
		if name, err := parseUnix(address); err == nil && len(name) < 108 {
			if again, err := parseUnix(name.address()); again != name {
				t.Errorf("%q is read back as %q, %v", name, again, err)
			}
		}
	})
}
