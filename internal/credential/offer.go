package credential

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/registry"
)

// An Offer is a type of `use-credentials` that is meant for a host.
type Offer struct {
	Type string
	to   policy.Destination
}

// Flags spells the offer for a shell.
func (o Offer) Flags() string {
	if o.Type != "ssh" {
		return "--use-cred " + o.Type
	}
	return "--use-cred " + o.Type + " " + o.to.Flag() // the other types allow their hosts themselves
}

// Offers are the types that a policy does not have yet, with their hosts.
type Offers []Offer

// FindOffers reads the user's registries and the project's remotes. It starts no program.
func FindOffers(p *policy.Policy, environ []string) (offers Offers) {
	if p.Net.ModeSource == policy.SourceDenyNet {
		return nil
	}
	for _, own := range registry.OwnSettings(p.Root, environ) {
		for _, host := range own.Hosts {
			if to, err := policy.ParseDestination(host); err == nil {
				offers = append(offers, Offer{Type: own.Type, to: to})
			}
		}
	}
	if repo, err := gitrepo.Open(p.Root); err == nil {
		for _, address := range slices.Compact(slices.Concat(repo.RemoteAddresses(p.Home))) {
			if offer, ok := offerForRemote(address); ok {
				offers = append(offers, offer)
			}
		}
	}
	return slices.DeleteFunc(offers, func(o Offer) bool {
		return p.Uses(o.Type) || slices.Contains(p.AllowCredentials, o.Type) || o.to.Host.Objection() != nil
	})
}

func offerForRemote(address string) (offer Offer, ok bool) {
	if !strings.Contains(address, "://") {
		address = "ssh://" + strings.Replace(address, ":", "/", 1) // git's short form, user@host:path
	}
	parsed, err := url.Parse(address)
	if err != nil {
		return offer, false
	}
	if offer.to, err = policy.ParseDestination(parsed.Host); err != nil {
		return offer, false
	}
	if parsed.Scheme != "ssh" {
		offer.Type = "git"
		return offer, parsed.Scheme == "https"
	}
	offer.Type, offer.to.Port = "ssh", cmp.Or(offer.to.Port, 22)
	return offer, true
}

// For returns the offer for a refused destination. A refused lookup has no port.
func (offers Offers) For(d policy.Destination) (Offer, bool) {
	for _, o := range offers {
		isWeb := o.to.Port == policy.AnyPort && (d.Port == 80 || d.Port == 443)
		if o.to.Host == d.Host && (d.Port == policy.AnyPort || d.Port == o.to.Port || isWeb) {
			return o, true
		}
	}
	return Offer{}, false
}
