package history

import (
	"strings"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// An agent keeps a directory of conversations for each place where it has worked, named after that
// place. In a copy it writes only to those named after the copy, so the others need only stand-ins.

// findConversations settles that for the directories in which a profile stages something of each project.
func (r *Recorder) findConversations(l *CopyLayout) {
	own := lettersAndDigits(string(r.copy.Prefix()))
	for _, rule := range r.Policy.Rules {
		dir := rule.Prefix()
		if rule.Profile() == "" || rule.Verb != policy.VerbStage || !strings.HasPrefix(rule.Pattern, policy.Quote(dir)+"/*/") ||
			!l.Holds(dir) || r.Policy.Decide(policy.OpWrite, policy.Target{Path: dir, Dir: true}).Verb != policy.VerbPassthrough {
			continue
		}
		names, _ := r.Host.Names(dir) // the agent may never have run
		for _, name := range names {
			if path := tree.Join(dir, name); strings.HasPrefix(lettersAndDigits(name), own) {
				l.whole = append(l.whole, path)
				l.addWay(path)
			} else {
				l.unused[path] = true
			}
		}
	}
}

func lettersAndDigits(name string) string {
	return strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return -1
	}, name)
}
