package policy

import "slices"

// IsRequestRule reports whether the entry picks some of its host's requests.
func (e NetEntry) IsRequestRule() bool {
	_, request, _ := cutRequest(e.Value)
	return request.isSet()
}

// RestrictsRequests reports whether the user has written a request rule.
func (n Net) RestrictsRequests() bool {
	return slices.ContainsFunc(slices.Concat(n.Hosts, n.Deny), func(entry NetEntry) bool { return entry.IsRequestRule() && !entry.Implied })
}

// SecretsOf names the secrets that may go to a host and port.
func (r *NetRules) SecretsOf(host Host, port uint16) (names []string) {
	for _, rule := range r.guarded {
		if rule.grants(host, port) {
			names = appendNew(names, rule.Source)
		}
	}
	return names
}

// OpenedLocalPorts lists the ports of the host's loopback whose requests escrow must read.
func (r *NetRules) OpenedLocalPorts() []uint16 {
	var ports []uint16
	for _, rule := range r.opened {
		switch isLocal := rule.example().Loopback() || rule.Covers(Host{Name: "localhost"}); {
		case !isLocal:
		case rule.port == AnyPort:
			ports = append(ports, 80, 443)
		default:
			ports = append(ports, rule.port)
		}
	}
	// A published port leads to the sandbox's own server.
	return slices.DeleteFunc(portSet(ports), func(port uint16) bool { return slices.Contains(r.net.Publish, port) })
}

// DirectLocalPorts lists the granted ports of the loopback that a program may reach without the proxy.
func (r *NetRules) DirectLocalPorts() []uint16 {
	opened := r.OpenedLocalPorts()
	return slices.DeleteFunc(portSet(r.net.HostPorts, r.net.Publish), func(port uint16) bool { return slices.Contains(opened, port) })
}

// ListsEntry reports whether `hosts` has this very entry.
func (r *NetRules) ListsEntry(entry string) bool {
	return slices.ContainsFunc(r.hosts, func(rule netRule) bool { return rule.Value == entry })
}

// OpenedHosts lists the hosts whose requests escrow reads.
func (n Net) OpenedHosts() []string {
	rules, err := n.Compile()
	if err != nil {
		return nil // a policy with such an entry does not load
	}
	return rules.OpenedHosts()
}
