package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/escrow/escrow/internal/hint"
)

// AnyPort asks whether a host is allowed on some port, which is all that can
// be asked when a name is looked up.
const AnyPort = 0

// NetRules is a Net with its entries parsed, for deciding many times.
type NetRules struct {
	net         Net
	hosts, deny []netRule
	guarded     Scope
	// opened are the guarded entries and the request rules.
	opened Scope
	// wholeHosts are the rules without those for requests.
	wholeHosts *NetRules
}

type netRule struct {
	HostPattern
	NetEntry
	request requestPattern
}

// Compile parses the entries of n.
func (n Net) Compile() (*NetRules, error) {
	hosts, err := parseNetRules(n.Hosts)
	if err != nil {
		return nil, err
	}
	deny, err := parseNetRules(n.Deny)
	if err != nil {
		return nil, err
	}
	guarded, err := parseNetRules(n.Guarded)
	if err != nil {
		return nil, err
	}
	whole := &NetRules{net: n, hosts: slices.DeleteFunc(slices.Clone(hosts), func(rule netRule) bool { return rule.request.isSet() })}
	requestRules := slices.DeleteFunc(slices.Concat(hosts, deny), func(rule netRule) bool { return !rule.request.isSet() })
	return &NetRules{net: n, hosts: hosts, deny: deny, guarded: guarded, opened: slices.Concat(guarded, requestRules), wholeHosts: whole}, nil
}

func parseNetRules(entries []NetEntry) (rules []netRule, err error) {
	rules = make([]netRule, len(entries))
	for i, entry := range entries {
		if rules[i], err = parseNetRule(entry); err != nil {
			return nil, err
		}
	}
	return rules, nil
}

func parseNetRule(entry NetEntry) (netRule, error) {
	host, request, err := cutRequest(entry.Value)
	if err != nil {
		return netRule{}, hint.Wrap(fmt.Errorf("bad host or request rule %q: %w", entry.Value, err), `write a method, a host and a path, as in "GET|POST api.example.com/v1/**"`)
	}
	pattern, err := ParseHostPattern(host)
	return netRule{pattern, entry, request}, err
}

// Decide answers for a TCP connection to host, in any spelling. A loopback
// host means the host machine's: the sandbox's own is always open.
func (n Net) Decide(host string, port uint16) Verdict {
	canonical, err := ParseHost(host)
	if err != nil {
		return Verdict{Decision: Denied, Rule: "not a valid host: " + err.Error(), Source: "builtin"}
	}
	rules, err := n.Compile()
	if err != nil {
		return Verdict{Decision: Denied, Rule: err.Error(), Source: n.ModeSource}
	}
	return rules.Decide(canonical, port)
}

// Decide answers for a TCP connection to host. A name's addresses still have
// to pass DecideResolved.
func (r *NetRules) Decide(host Host, port uint16) Verdict {
	if verdict, denied := r.forbids(host, port); denied {
		return verdict
	}
	if verdict, granted := r.grantsAnyAddress(host, port); granted {
		return verdict
	}
	if !host.Loopback() && (host.Name != "" || PublicAddr(host.Addr)) {
		for _, rule := range r.hosts {
			if rule.grants(host, port) {
				return rule.verdict(Allowed, "net.hosts:")
			}
		}
		if portListed(r.net.Ports, port) {
			return Verdict{Decision: Allowed, Rule: "net.ports:" + joinNetPorts(r.net.Ports), Source: r.net.PortsSource}
		}
	}
	return r.unlisted(host)
}

// DecideResolved answers for a connection to addr, which host resolved to.
func (r *NetRules) DecideResolved(host Host, addr netip.Addr, port uint16) Verdict {
	verdict, resolved := r.Decide(host, port), HostOfAddr(addr)
	if verdict.Decision != Allowed {
		return verdict
	}
	if verdict, denied := r.forbids(resolved, port); denied {
		return verdict
	}
	if _, listed := r.grantsAnyAddress(host, port); listed || PublicAddr(addr) {
		return verdict
	}
	for _, rule := range r.hosts {
		if rule.prefix.IsValid() && rule.grants(resolved, port) {
			return verdict
		}
	}
	verdict.Decision = Denied
	verdict.Rule += " does not cover the private address " + resolved.String()
	return verdict
}

// Lists reports whether `hosts` has an entry for exactly this host.
func (r *NetRules) Lists(host Host) bool {
	return slices.ContainsFunc(r.hosts, func(rule netRule) bool { return !rule.wildcard && rule.Covers(host) })
}

// forbids reports whether `deny` names the host, which no grant overrides.
// An entry with no port covers every port.
func (r *NetRules) forbids(host Host, port uint16) (Verdict, bool) {
	embedded, translated := embeddedIPv4(host.Addr)
	for _, rule := range r.deny {
		covers := rule.Covers(host) || translated && rule.Covers(Host{Addr: embedded})
		if covers && !rule.request.isSet() && (rule.port == 0 || rule.port == port) {
			verdict := rule.verdict(Denied, "net.deny:")
			verdict.Verb = VerbDeny
			return verdict, true
		}
	}
	return Verdict{}, false
}

// grantsAnyAddress finds a grant that applies even to a private address.
func (r *NetRules) grantsAnyAddress(host Host, port uint16) (Verdict, bool) {
	for _, rule := range r.hosts {
		if !rule.wildcard && rule.grants(host, port) {
			return rule.verdict(Allowed, "net.hosts:"), true
		}
	}
	if host.Loopback() && portListed(r.net.HostPorts, port) {
		return Verdict{Decision: Allowed, Rule: "net.host-ports:" + joinNetPorts(r.net.HostPorts), Source: "net.host-ports"}, true
	}
	if r.net.Mode == NetAllow || r.net.Mode == NetLoopback && host.Loopback() {
		return Verdict{Decision: Allowed, Rule: "net:" + string(r.net.Mode), Source: r.net.ModeSource}, true
	}
	return Verdict{}, false
}

func (r *NetRules) unlisted(host Host) Verdict {
	verdict := Verdict{Decision: Denied, Rule: "net:deny", Source: r.net.ModeSource}
	switch {
	case host.Loopback() && len(r.net.HostPorts) > 0:
		verdict.Rule = "not in net.host-ports"
	case !host.Loopback() && len(r.hosts)+len(r.net.Ports) > 0:
		verdict.Rule = "not in net.hosts"
	case r.net.Mode == NetLoopback:
		verdict.Rule = "net:loopback"
	}
	return verdict
}

func (r netRule) grants(host Host, port uint16) bool {
	web := r.port == 0 && (port == 80 || port == 443)
	return (web || port == r.port || port == AnyPort) && r.Covers(host)
}

func (r netRule) verdict(decision Decision, key string) Verdict {
	return Verdict{Decision: decision, Rule: key + r.Value, Source: r.Source}
}

func portListed(ports []uint16, port uint16) bool {
	return slices.Contains(ports, port) || port == AnyPort && len(ports) > 0
}

func joinNetPorts(ports []uint16) string {
	words := make([]string, len(ports))
	for i, port := range ports {
		words[i] = strconv.Itoa(int(port))
	}
	return strings.Join(words, ",")
}
