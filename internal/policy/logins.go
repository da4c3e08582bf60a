package policy

import (
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/tree"
)

// HoldsLoginOf reports whether escrow holds the login of an agent, which it does only under the agent's own profile.
func (p *Policy) HoldsLoginOf(agent string) bool {
	return p.Uses(agent) && slices.Contains(p.Profiles(), agent)
}

// handOverWithAgents gives an agent whose login is handed over its maker's keys too, so that escrow need not read its requests.
func (p *Policy) handOverWithAgents() {
	if len(p.AllowCredentials) == 0 {
		return
	}
	for _, agent := range p.Profiles() {
		// On a Mac, Claude Code's login is in the keychain.
		if !slices.Contains(p.AllowCredentials, agent) && (agent != "claude" || !slices.Contains(p.AllowCredentials, "keychain")) {
			continue
		}
		switch agent {
		case "claude":
			p.AllowCredentials = appendNew(p.AllowCredentials, "claude", "anthropic")
		case "codex":
			p.AllowCredentials = appendNew(p.AllowCredentials, "openai")
		}
	}
}

// loginRules returns the denies of an agent's logins, and of the copies that those of its paths do not cover. If the logins are in use, their rules say their formats.
func (pc *pathContext) loginRules(kind *tomlValue, paths []Rule, inUse bool) (rules []Rule, _ error) {
	for _, list := range slices.Concat(kind.list("logins"), []*tomlValue{{items: kind.list("copies")}}) {
		for _, path := range list.items {
			patterns, err := pc.patterns(path.origin, path.text)
			if err != nil {
				return nil, err
			}
			for _, pattern := range patterns {
				rule := Rule{Verb: VerbDeny, Pattern: pattern, Text: "deny:" + path.text, Source: sourceCatalogue + ":" + kind.key}
				if inUse && list.key != "" {
					rule.StandIn, rule.FilesOnly = list.key, true
				}
				if inUse || !slices.ContainsFunc(paths, func(above Rule) bool { return tree.Within(pattern, above.Pattern) }) {
					rules = append(rules, rule)
				}
			}
		}
	}
	return rules, nil
}

// stageLogins keeps a stand-in from passing through to the host as it is. Package passthrough takes the login out of the stage.
func (p *Policy) stageLogins(logins []Rule) {
	for _, login := range logins {
		if login.StandIn != "" && slices.ContainsFunc(p.Rules, func(r Rule) bool { return r.Verb == VerbPassthrough && r.Pattern == login.Pattern }) {
			written := strings.TrimPrefix(login.Text, string(VerbDeny))
			p.Rules = append(p.Rules, Rule{Verb: VerbStage, Pattern: login.Pattern, Text: string(VerbStage) + written, Source: login.Source})
		}
	}
}
