package dashboard

import (
	"errors"
	"fmt"
	"strings"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/egress"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/session"
)

// grant is the narrowest flag that lets a destination through.
func grant(d policy.Destination) policy.Flags {
	entry, isHostPort := d.Entry()
	if isHostPort {
		return policy.Flags{HostPort: []string{entry}}
	}
	return policy.Flags{AllowHost: []string{entry}}
}

func netRules(s *session.Session) (*policy.NetRules, error) {
	p, err := s.Policy()
	if err != nil {
		return nil, err
	}
	return p.Net.Compile()
}

// grantFor gives the flag that would lift an event's refusal, if one can, and whether the policy now allows it.
func grantFor(event audit.Event, rules func() (*policy.NetRules, error)) (flag string, granted bool) {
	if event.Kind != audit.Network || event.Verdict != audit.Denied || event.Op == egress.OpUDP {
		return "", false
	}
	d, err := policy.ParseDestination(event.Target)
	current, rulesErr := rules()
	if err != nil || rulesErr != nil || d.Host.Objection() != nil {
		return "", false
	}
	verdict := current.Decide(d.Host, d.Port)
	// An allowed host can be refused too, as for its private address, under the rule that allows it.
	if verdict.Verb == policy.VerbDeny || verdict.Decision == policy.Allowed && strings.HasPrefix(event.Rule, verdict.Rule) {
		return "", false
	}
	return d.Flag(), verdict.Decision == policy.Allowed
}

// allow is `escrow reload --allow-host`, and checks that it had the effect.
func (s *Server) allow(in struct{ Session, Target string }) (any, error) {
	found, err := s.session(in.Session)
	if err != nil {
		return nil, err
	}
	d, err := policy.ParseDestination(in.Target)
	if err != nil {
		return nil, fmt.Errorf("%q is not a host: %w", in.Target, err)
	}
	flags, spelled := grant(d), d.Flag()
	if err := d.Host.Objection(); err != nil {
		return nil, hint.Wrap(fmt.Errorf("%s is not allowed from here: %w", in.Target, err), "if you mean it, run `escrow reload -s %s %s`", found.Name, spelled)
	}
	if _, err := s.Reload(found, flags); errors.Is(err, session.ErrIdle) {
		return nil, hint.Wrap(err, "give the next run `%s`", spelled)
	} else if err != nil {
		return nil, err
	}
	rules, err := netRules(found)
	if err != nil {
		return nil, err
	}
	if verdict := rules.Decide(d.Host, d.Port); verdict.Decision != policy.Allowed {
		return nil, fmt.Errorf("%s is still refused, by %s", in.Target, verdict.Rule)
	}
	return outcome("%s is allowed for as long as the session is live; later runs need `%s`", in.Target, spelled), nil
}
