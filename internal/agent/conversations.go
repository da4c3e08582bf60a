package agent

import (
	"strings"

	"github.com/escrow/escrow/internal/policy"
)

// ConversationRoots lists the directories in which the policy's agents keep a
// directory of conversations for each place where they have worked.
func ConversationRoots(rules *policy.Policy) (roots []string) {
	for _, rule := range rules.Rules {
		// A profile passes such a directory through, and stages something of each project in it.
		dir := rule.Prefix()
		stagesEach := rule.Profile() != "" && rule.Verb == policy.VerbStage && strings.HasPrefix(rule.Pattern, policy.Quote(dir)+"/*/")
		if stagesEach && rules.Decide(policy.OpWrite, policy.Target{Path: dir, Dir: true}).Verb == policy.VerbPassthrough {
			roots = append(roots, dir)
		}
	}
	return roots
}

// IsNamedAfter reports whether a directory of conversations belongs to a place at or below dir.
func IsNamedAfter(name, dir string) bool {
	return strings.HasPrefix(lettersAndDigits(name), lettersAndDigits(dir))
}

func lettersAndDigits(name string) string {
	return strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return -1
	}, name)
}
