package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/escrow/escrow/internal/hint"
)

// HostPattern is a parsed entry of `hosts` or `deny`.
type HostPattern struct {
	name     string
	wildcard bool // name is the part after "*."
	prefix   netip.Prefix
	port     uint16 // 0 when none was written
}

// CheckHost validates an entry of `hosts` or `deny`.
func CheckHost(entry string) error {
	_, err := parseNetRule(NetEntry{Value: entry})
	return err
}

// ParseHostPattern reads `name`, `*.name`, an address or a CIDR, each with an optional `:port`.
func ParseHostPattern(entry string) (HostPattern, error) {
	pattern, err := parseHostPattern(entry)
	if err != nil {
		return HostPattern{}, hint.Wrap(fmt.Errorf("bad host %q: %w", entry, err), "%s", hostEntryFix(entry))
	}
	return pattern, nil
}

func hostEntryFix(entry string) string {
	if _, rest, isURL := strings.Cut(entry, "://"); isURL {
		authority, _, _ := strings.Cut(rest, "/")
		authority = authority[strings.LastIndexByte(authority, '@')+1:]
		if _, err := parseHostPattern(authority); err == nil {
			return fmt.Sprintf("write the host alone: %q", authority)
		}
	}
	if entry == "*" || strings.HasPrefix(entry, "*:") {
		return "to allow every public host, use --net ports:80,443 or net = { ports = [80, 443] }"
	}
	if host, _, hasPath := strings.Cut(entry, "/"); hasPath && strings.Trim(host, "0123456789.") != "" && !strings.Contains(entry, "::") {
		return fmt.Sprintf("write a name alone, or put a method or * before a path, as in %q", "GET "+entry)
	}
	return "write a name, *.name, an address or a CIDR, with an optional port: example.com, *.example.com:8443, 10.0.0.0/8:5432, [2001:db8::1]:22"
}

func parseHostPattern(entry string) (HostPattern, error) {
	if strings.Contains(entry, "://") {
		return HostPattern{}, errors.New("it is a URL")
	}
	rest, port, err := cutHostPort(entry)
	if err != nil {
		return HostPattern{}, err
	}
	pattern := HostPattern{port: port}
	if strings.Contains(rest, "/") {
		pattern.prefix, err = parseHostRange(rest)
		return pattern, err
	}
	rest, pattern.wildcard = strings.CutPrefix(rest, "*.")
	if strings.Contains(rest, "*") {
		return HostPattern{}, errors.New("* stands only for whole labels at the start of a name")
	}
	host, err := ParseHost(rest)
	switch {
	case err != nil:
		return HostPattern{}, err
	case host.Name != "":
		pattern.name = host.Name
	case pattern.wildcard:
		return HostPattern{}, errors.New("* cannot precede an address")
	default:
		pattern.prefix = netip.PrefixFrom(host.Addr, host.Addr.BitLen())
	}
	return pattern, nil
}

func cutHostPort(entry string) (host string, port uint16, err error) {
	colon := strings.LastIndexByte(entry, ':')
	if colon < 0 || strings.HasSuffix(entry, "]") {
		return entry, 0, nil
	}
	host = entry[:colon]
	if bareIPv6 := strings.Contains(host, ":") && !strings.ContainsAny(host, "]/"); bareIPv6 {
		return entry, 0, nil
	}
	number, err := strconv.ParseUint(entry[colon+1:], 10, 16)
	if err != nil || number == 0 {
		return "", 0, errors.New("a port is a number from 1 to 65535")
	}
	return host, uint16(number), nil
}

func parseHostRange(cidr string) (netip.Prefix, error) {
	if strings.HasPrefix(cidr, "[") {
		cidr = strings.Replace(cidr[1:], "]", "", 1)
	}
	prefix, err := netip.ParsePrefix(cidr)
	if err != nil {
		return netip.Prefix{}, errors.New("it is not a CIDR, and a host has no path")
	}
	if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix.Masked(), nil
}

// Covers reports whether the pattern names host, whatever the port.
func (p HostPattern) Covers(host Host) bool {
	switch {
	case p.wildcard:
		labels, below := strings.CutSuffix(host.Name, p.name)
		return below && strings.HasSuffix(labels, ".")
	case p.name == "localhost":
		return host.Loopback()
	case p.name != "":
		return host.Name == p.name
	case host.Name != "" && host.Loopback():
		return p.prefix.Contains(netip.AddrFrom4([4]byte{127, 0, 0, 1})) || p.prefix.Contains(netip.IPv6Loopback())
	}
	return p.prefix.Contains(host.Addr)
}

// Port is the port that was written, or 0.
func (p HostPattern) Port() uint16 { return p.port }

// hostText spells the pattern without its port.
func (p HostPattern) hostText() string {
	switch {
	case p.wildcard:
		return "*." + p.name
	case p.name != "":
		return p.name
	case p.prefix.IsSingleIP():
		return p.prefix.Addr().String()
	}
	return p.prefix.String()
}

// example returns a host that the pattern covers.
func (p HostPattern) example() Host {
	if p.wildcard {
		return Host{Name: "any." + p.name}
	}
	return Host{Name: p.name, Addr: p.prefix.Addr()}
}
