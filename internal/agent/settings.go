package agent

import (
	"bytes"
	"encoding/json"
	"maps"
	"path"
	"slices"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
)

// Settings describes a file in which an agent keeps both routine state, which
// may reach the host at once, and settings, which wait for review.
type Settings struct {
	isTOML  bool
	routine []string
	// reviewed lists the keys that need review, in a file that only the agent writes. There an empty value is
	// a default, and a key in neither list is a cache that lasts for the run. reviewed is nil for a file that
	// people write, in which every key that is not routine needs review.
	reviewed []string
	// loginTypes is set in a file of logins. It has, as JSON, the types that bring no settings with them.
	loginTypes []string
}

// SettingsFiles returns the files that p stages by the rule of an agent's profile, by path.
func SettingsFiles(p *policy.Policy) map[string]Settings {
	files := map[string]Settings{}
	for _, rule := range p.Rules {
		if rule.Verb != policy.VerbStage || rule.Profile() == "" {
			continue
		}
		settings, mixed := profileOf(rule.Profile()).settings[path.Base(rule.Text)]
		if !mixed {
			continue
		}
		file, _ := rule.Literal()
		verdict := p.Decide(policy.OpWrite, policy.Target{Path: file})
		if verdict.StandIn == string(standin.ClaudeState) {
			settings.reviewed = append(settings.reviewed, "primaryApiKey") // unless a Saving has taken it to the host
		}
		if standin.Format(verdict.StandIn).IsAgents() {
			verdict = p.Beneath(policy.OpWrite, policy.Target{Path: file})
		}
		if verdict.Source == rule.Source {
			files[file] = settings
		}
	}
	return files
}

// Same reports whether two versions differ in nothing that needs review. It is false if either cannot be parsed.
func (s Settings) Same(a, b []byte) bool {
	one, other := s.reviewable(a), s.reviewable(b)
	return one != nil && other != nil && maps.Equal(one, other)
}

// Behind reports whether staged differs from host only by lacking settings, which the host may have added
// meanwhile. It is false for a file that people write, where a missing setting could be a removal to review.
func (s Settings) Behind(staged, host []byte) bool {
	some, all := s.reviewable(staged), s.reviewable(host)
	for key, value := range some {
		if all[key] != value {
			return false
		}
	}
	return (s.reviewed != nil || s.HoldsLogins()) && some != nil && all != nil
}

func (s Settings) parse(data []byte) (*node, error) {
	document, err := parse(data, s.isTOML)
	if err == nil && s.HoldsLogins() {
		for name, login := range document.members {
			document.members[name] = s.collapseUnknown(login)
		}
	}
	return document, err
}

func (s Settings) reviewable(data []byte) map[string]string {
	document, err := s.parse(data)
	if err != nil {
		return nil
	}
	return s.reviewableIn(document)
}

// reviewableIn returns the settings in part, which lies at the path given and may be nil.
func (s Settings) reviewableIn(part *node, at ...string) map[string]string {
	values := map[string]string{}
	if part == nil {
		return values
	}
	part.eachLeaf(at, func(path []string, value string) {
		if s.isReviewed(path) && !s.isDefault(value) && (value != "{}" || !isAboveAny(s.routine, path)) {
			key, _ := json.Marshal(path)
			values[string(key)] = value
		}
	})
	return values
}

func (s Settings) isReviewed(path []string) bool {
	if s.reviewed == nil {
		return !isWithinAny(s.routine, path)
	}
	return isWithinAny(s.reviewed, path)
}

func (s Settings) isDefault(value string) bool {
	return s.reviewed != nil && slices.Contains([]string{"[]", "{}", "false", "null"}, value)
}

// Carry returns the host's version with the sandbox's routine state in it, or nil if that changes nothing.
// If hostChanged, the host's version keeps every value that it has.
func (s Settings) Carry(host, staged []byte, hostChanged bool) []byte {
	if s.isTOML {
		// Writing TOML back would lose its comments, so the file is copied whole or not at all.
		if hostChanged || bytes.Equal(host, staged) || !s.Same(host, staged) {
			return nil
		}
		return staged
	}
	into, hostErr := s.parse(host)
	from, err := s.parse(staged)
	if err != nil || hostErr != nil || len(staged) == 0 {
		return nil
	}
	before := into.String()
	if s.HoldsLogins() {
		s.mergeLogins(into, from, hostChanged)
	} else {
		s.mergeRoutine(into, from, nil, hostChanged)
	}
	if into.String() == before {
		return nil
	}
	return into.indented(staged)
}

func (s Settings) mergeRoutine(into, from *node, parent []string, hostChanged bool) {
	isRoutine := func(path []string) bool { return isWithinAny(s.routine, path) && !s.isReviewed(path) }
	for _, key := range slices.Clone(into.keys) {
		if from.members[key] == nil && !hostChanged && isRoutine(append(parent, key)) {
			into.remove(key)
		}
	}
	for _, key := range from.keys {
		path := slices.Concat(parent, []string{key})
		switch ours, theirs := into.members[key], from.members[key]; {
		case isRoutine(path):
			if ours == nil || !hostChanged {
				into.set(key, theirs)
			}
		case s.isReviewed(path) && len(theirs.keys) == 0:
			// The agent expects a project's entry to have these keys, even if they are empty.
			if ours == nil && s.isDefault(theirs.String()) {
				into.set(key, theirs)
			}
		case s.reviewed != nil && s.isReviewed(path), theirs.leaf != nil:
		case ours == nil:
			added := newObject()
			s.mergeRoutine(added, theirs, path, hostChanged)
			if len(added.keys) > 0 {
				into.set(key, added)
			}
		case ours.leaf == nil:
			s.mergeRoutine(ours, theirs, path, hostChanged)
		}
	}
}
