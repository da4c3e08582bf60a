package policy

import "slices"

// NetMode is the word that `net` was set to, below any table.
type NetMode string

// The words of the `net` key.
const (
	NetDeny     NetMode = "deny"
	NetLoopback NetMode = "loopback"
	NetAllow    NetMode = "allow"
)

// NetEntry is one item of a `net` list and where it was written.
type NetEntry struct {
	Value  string `json:"value"`
	Source string `json:"source"`
	// Implied says that the entry came with a secret or a profile, and so is no rule of the user's about the host.
	Implied bool `json:"implied,omitempty"`
	// Learned marks a request that learn added. It is Implied, so that it narrows nothing, but holds beside the user's rules.
	Learned bool `json:"learned,omitempty"`
}

// HostPattern returns the hosts that the entry is for.
func (e NetEntry) HostPattern() (HostPattern, error) {
	rule, err := parseNetRule(e)
	return rule.HostPattern, err
}

// Net is the merged network policy.
type Net struct {
	Mode        NetMode    `json:"mode"`
	ModeSource  string     `json:"mode_source"`
	Hosts       []NetEntry `json:"hosts,omitempty"`
	Deny        []NetEntry `json:"deny,omitempty"`
	Ports       []uint16   `json:"ports,omitempty"`
	PortsSource string     `json:"ports_source,omitempty"`
	HostPorts   []uint16   `json:"host_ports,omitempty"`
	Publish     []uint16   `json:"publish,omitempty"`

	// Guarded are the hosts that have a secret. HostsOf are the credential types whose hosts are allowed with them.
	Guarded []NetEntry `json:"guarded,omitempty"`
	HostsOf []string   `json:"-"`
}

// Online reports whether n allows any host but this one.
func (n Net) Online() bool { return n.Mode == NetAllow || len(n.Hosts)+len(n.Ports) > 0 }

// Open reports whether n allows every host, so that nothing need be judged by name.
func (n Net) Open() bool {
	hasRequestRule := slices.ContainsFunc(n.Hosts, func(entry NetEntry) bool { return entry.IsRequestRule() && !entry.Implied })
	return n.Mode == NetAllow && len(n.Deny) == 0 && !hasRequestRule
}
