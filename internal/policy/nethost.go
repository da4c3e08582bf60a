package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// Host is a destination in its one canonical spelling: a name or an address,
// never both. The same value is matched, looked up and dialled.
type Host struct {
	Name string
	Addr netip.Addr
}

func (h Host) String() string {
	if h.Name != "" {
		return h.Name
	}
	return h.Addr.String()
}

// WithPort spells the host and a port as a `hosts` entry would.
func (h Host) WithPort(port uint16) string {
	if h.Name != "" {
		return h.Name + ":" + strconv.Itoa(int(port))
	}
	return netip.AddrPortFrom(h.Addr, port).String()
}

// Loopback reports whether the host means "this machine" wherever it is said.
func (h Host) Loopback() bool {
	return h.Addr.IsLoopback() || h.Name == "localhost" || strings.HasSuffix(h.Name, ".localhost")
}

// HostOfAddr drops an address's zone and IPv4 mapping. The unspecified
// address becomes loopback, which is where the kernel sends it.
func HostOfAddr(addr netip.Addr) Host {
	switch addr = addr.WithZone("").Unmap(); addr {
	case netip.IPv4Unspecified():
		addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case netip.IPv6Unspecified():
		addr = netip.IPv6Loopback()
	}
	return Host{Addr: addr}
}

const (
	maxHostName  = 253
	maxHostLabel = 63
)

// ParseHost makes a name or an address canonical: lower case, no trailing
// dot, IDNA's ASCII form, and every spelling of an address as that address.
func ParseHost(untrusted string) (Host, error) {
	if len(untrusted) > 4*maxHostName {
		return Host{}, errors.New("the name is too long")
	}
	if strings.Contains(untrusted, ":") {
		if strings.HasPrefix(untrusted, "[") && strings.HasSuffix(untrusted, "]") {
			untrusted = untrusted[1 : len(untrusted)-1]
		}
		addr, err := netip.ParseAddr(untrusted)
		if err != nil {
			return Host{}, errors.New("it is not an IPv6 address")
		}
		return HostOfAddr(addr), nil
	}
	name, err := asciiHostName(untrusted)
	if err != nil {
		return Host{}, err
	}
	if last := name[strings.LastIndexByte(name, '.')+1:]; !numericLabel(last) {
		return Host{Name: name}, nil
	}
	addr, ok := parseLooseIPv4(name)
	if !ok {
		return Host{}, errors.New("it ends in a number but is not an IPv4 address")
	}
	return HostOfAddr(addr), nil
}

func asciiHostName(name string) (string, error) {
	if !utf8.ValidString(name) {
		return "", errors.New("the name is not UTF-8")
	}
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		var err error
		if name, err = idna.Lookup.ToASCII(name); err != nil {
			return "", errors.New("it is not a valid international name")
		}
	}
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	if len(name) > maxHostName {
		return "", errors.New("the name is too long")
	}
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxHostLabel {
			return "", fmt.Errorf("each label needs 1 to %d characters", maxHostLabel)
		}
		for _, c := range label {
			if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' {
				return "", fmt.Errorf("a name cannot hold %q", c)
			}
		}
	}
	return name, nil
}

func numericLabel(label string) bool {
	if digits, hex := strings.CutPrefix(label, "0x"); hex {
		return strings.Trim(digits, "0123456789abcdef") == ""
	}
	return strings.Trim(label, "0123456789") == ""
}

// parseLooseIPv4 reads what inet_aton(3) reads: one to four numbers in
// decimal, octal or hex, the last of which fills the remaining bytes.
func parseLooseIPv4(name string) (netip.Addr, bool) {
	parts := strings.Split(name, ".")
	if len(parts) > 4 {
		return netip.Addr{}, false
	}
	var whole uint64
	for i, part := range parts {
		base, bits := 10, 8
		if digits, hex := strings.CutPrefix(part, "0x"); hex {
			part, base = "0"+digits, 16
		} else if part[0] == '0' {
			base = 8
		}
		if i == len(parts)-1 {
			bits = 32 - 8*i
		}
		number, err := strconv.ParseUint(part, base, bits)
		if err != nil {
			return netip.Addr{}, false
		}
		whole = whole<<bits | number
	}
	return netip.AddrFrom4([4]byte{byte(whole >> 24), byte(whole >> 16), byte(whole >> 8), byte(whole)}), true
}

// PublicAddr reports whether addr is an ordinary address on the internet.
// Documentation and benchmarking ranges count as public: no machine of the
// user's lives there, and some VPNs hand them out for public names.
func PublicAddr(addr netip.Addr) bool {
	addr = addr.WithZone("").Unmap()
	if embedded, ok := embeddedIPv4(addr); ok {
		addr = embedded
	}
	if !addr.IsGlobalUnicast() || addr.IsPrivate() {
		return false
	}
	if addr.Is6() {
		bytes := addr.As16()
		teredo := [4]byte(bytes[:4]) == [4]byte{0x20, 0x01, 0, 0}
		return bytes[0]&0xe0 == 0x20 && !teredo
	}
	b := addr.As4()
	return !slices.Contains([]bool{
		b[0] == 0,                      // "this network"
		b[0] == 100 && b[1]&0xc0 == 64, // carrier-grade NAT, mesh VPNs
		[3]byte(b[:3]) == [3]byte{192}, // protocol assignments
		b[0] >= 240,                    // reserved
		b == [4]byte{168, 63, 129, 16}, // a cloud's host agent, outside the link-local range
	}, true)
}

// embeddedIPv4 returns the address that a NAT64 or 6to4 gateway would forward to.
func embeddedIPv4(addr netip.Addr) (netip.Addr, bool) {
	bytes := addr.As16()
	switch {
	case [12]byte(bytes[:12]) == [12]byte{0, 0x64, 0xff, 0x9b}:
		return netip.AddrFrom4([4]byte(bytes[12:])), true
	case bytes[0] == 0x20 && bytes[1] == 0x02:
		return netip.AddrFrom4([4]byte(bytes[2:6])), true
	}
	return netip.Addr{}, false
}
