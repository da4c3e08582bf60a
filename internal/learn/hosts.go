package learn

import (
	"errors"

	"github.com/escrow/escrow/internal/policy"
)

func hostGrant(d policy.Destination) Grant {
	entry, isHostPort := d.Entry()
	if isHostPort {
		return Grant{HostPort, entry}
	}
	return Grant{Host, entry}
}

// checkHost says why a network grant must not be made, or returns nil.
func (c *grantChecker) checkHost(grant Grant) error {
	target := grant.Target
	if grant.Kind == HostPort {
		target = "localhost:" + target
	}
	d, err := policy.ParseDestination(target)
	host, port := d.Host, d.Port
	if err != nil || host.Loopback() && port == policy.AnyPort {
		return errors.New("it is not a host")
	}
	ports := []uint16{port}
	if port == policy.AnyPort {
		ports = []uint16{80, 443}
	}
	for _, p := range c.denies["/"] {
		for _, port := range ports {
			if verdict := p.Net.Decide(host.String(), port); verdict.Verb == policy.VerbDeny {
				return ruleError(verdict)
			}
		}
	}
	if source := c.policy.Net.ModeSource; source == "--net" || source == "--deny-net" && grant.Kind == Host {
		return errors.New(source + " is given")
	}
	return host.Objection()
}
