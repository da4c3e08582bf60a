package survey

import (
	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// addUnlayered finds what no rule names, outside the search roots: the editors' copies beside each file that a
// rule names, the matches at the top of the home, and other projects' conversations.
func (s *surveyor) addUnlayered() {
	const mostEntries = 5000
	dirs := map[string]bool{s.policy.Home: true}
	for _, rule := range s.policy.Rules {
		if path, isLiteral := rule.Literal(); isLiteral && rule.Verb == policy.VerbDeny && rule.List == policy.NoList && tree.Within(path, s.policy.Home) && path != s.policy.Home {
			dirs[tree.Parent(path)] = true
		}
	}
	for dir := range dirs {
		for _, entry := range firstEntries(dir, mostEntries) {
			if kind := kindOfEntry(entry); kind != unix.DT_DIR && s.classifier.mayMatch(dir, entry.Name(), kind) {
				s.addUnnamed(tree.Join(dir, entry.Name()), kind)
			}
		}
	}
	for _, rule := range mask.NewJudge(s.policy).OthersConversations() {
		s.denyFound(rule)
	}
}

func (s *surveyor) addUnnamed(path string, kind uint8) {
	seen, _ := s.classifier.classify(path, kind, true)
	if seen.verdict.Verb != policy.VerbDeny {
		return
	}
	s.addMatch(seen)
	// Seatbelt matches a pattern itself, but knows of a copy only by a rule.
	if len(policy.Originals(path)) > 0 && !seen.verdict.UnlessTracked && seen.link == "" {
		s.denyFound(policy.Rule{Verb: policy.VerbDeny, Pattern: policy.Quote(path), Text: seen.verdict.Rule, Source: seen.verdict.Source, Reading: seen.verdict.Reading})
	}
}

// denyFound adds the deny of one path to the policy.
func (s *surveyor) denyFound(rule policy.Rule) {
	path := rule.Prefix()
	if kind, err := kindAt(path); err == nil && kind != unix.DT_LNK {
		s.linked[path] = rule
		s.points = append(s.points, plan.Point{Path: path, Facts: factsOfKind(kind)})
	}
}
