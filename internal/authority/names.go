package authority

import (
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// names are what an authority may vouch for.
type names struct {
	exact     []string
	parents   []string // of wildcards, which match at any depth
	addresses []string
	prefixes  []netip.Prefix
}

func parseNames(list []string) (names, error) {
	var n names
	for _, given := range list {
		name := canonical(given)
		parent, isWildcard := strings.CutPrefix(name, "*.")
		_, addressErr := netip.ParseAddr(name)
		switch prefix, err := netip.ParsePrefix(name); {
		case addressErr == nil:
			n.addresses = append(n.addresses, name)
		case prefix.IsSingleIP():
			n.addresses = append(n.addresses, canonical(prefix.Addr().String()))
		case err == nil:
			n.prefixes = append(n.prefixes, prefix.Masked())
		case !isDNSName(parent):
			return names{}, fmt.Errorf("no certificate can be made for %q: it is not a host name, a wildcard such as *.example.com, an address or a range", given)
		case isWildcard:
			n.parents = append(n.parents, parent)
		default:
			n.exact = append(n.exact, name)
		}
	}
	return n, nil
}

// canonical gives all spellings of a host one form.
func canonical(host string) string {
	if address, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return address.Unmap().WithZone("").String()
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

func isDNSName(name string) bool {
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > 63 || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	return len(name) <= 253
}

// cover takes a canonical host.
func (n names) cover(host string) bool {
	if address, err := netip.ParseAddr(host); err == nil {
		return slices.Contains(n.addresses, host) || slices.ContainsFunc(n.prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
	}
	return slices.Contains(n.exact, host) ||
		isDNSName(host) && slices.ContainsFunc(n.parents, func(parent string) bool { return strings.HasSuffix(host, "."+parent) })
}

// constrain writes the names into an authority's certificate. A constraint always takes in a name's subdomains, and the
// form with a leading dot is not standard, so the constraints are a little wider than cover.
func (n names) constrain(certificate *x509.Certificate) {
	domains := slices.Concat(n.exact, n.parents)
	slices.Sort(domains)
	certificate.PermittedDNSDomainsCritical = true
	certificate.PermittedDNSDomains = slices.Compact(domains)
	for _, prefix := range n.prefixes {
		certificate.PermittedIPRanges = append(certificate.PermittedIPRanges, ipNet(prefix))
	}
	// A kind of name that has no constraint is unconstrained.
	if len(domains) == 0 {
		certificate.PermittedDNSDomains = []string{"invalid"}
	}
	if len(n.prefixes) == 0 {
		certificate.ExcludedIPRanges = []*net.IPNet{
			ipNet(netip.PrefixFrom(netip.IPv4Unspecified(), 0)), ipNet(netip.PrefixFrom(netip.IPv6Unspecified(), 0)),
		}
	}
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
