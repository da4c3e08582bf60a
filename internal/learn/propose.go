package learn

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/policy"
)

const (
	maxExamples = 3

	// A directory takes the place of this many proposals in it, or anywhere below it.
	foldSiblings, foldDescendants = 2, 4
)

// automatic reports whether the user's auto-widen patterns cover all of a grant.
func (l *Learner) automatic(grant Grant) bool {
	return grant.isFile() && slices.ContainsFunc(l.guard.policy.AutoWiden, func(pattern string) bool {
		return policy.Rule{Pattern: pattern}.Matches(policy.Target{Path: grant.Target})
	})
}

// mayFold keeps a grant within auto-widen, and a directory from opening what is denied.
func (l *Learner) mayFold(dir Grant, inside ...Grant) bool {
	return (l.automatic(dir) || !slices.ContainsFunc(inside, l.automatic)) && l.guard.check(dir) == nil
}

// fold replaces grants of one kind with the directory that they share, from the deepest up.
// It returns what is left of those at and below dir.
func (l *Learner) fold(dir Grant, grants []Grant) (folded []Grant) {
	if slices.Contains(grants, dir) {
		return []Grant{dir}
	}
	byChild := map[string][]Grant{}
	for _, grant := range grants {
		name, _, _ := strings.Cut(strings.TrimPrefix(grant.Target[len(dir.Target):], "/"), "/")
		byChild[name] = append(byChild[name], grant)
	}
	siblings := 0
	for _, name := range slices.Sorted(maps.Keys(byChild)) {
		child := Grant{dir.Kind, filepath.Join(dir.Target, name)}
		below := l.fold(child, byChild[name])
		if folded = append(folded, below...); below[0] == child {
			siblings++
		}
	}
	if (siblings >= foldSiblings || len(folded) >= foldDescendants && len(byChild) > 1) && l.mayFold(dir, folded...) {
		return []Grant{dir}
	}
	return folded
}

// Result is what a run has taught.
type Result struct {
	Proposals []Proposal
	// Automatic are the proposals within auto-widen. They have no numbers.
	Automatic []Proposal
	Withheld  []Withheld
}

// Result folds what was observed into proposals.
func (l *Learner) Result() Result {
	proposals := map[Grant]*Proposal{}
	var order []*Proposal
	// Reads come after the grants that bring a read with them.
	for _, kind := range []Kind{Write, Exec, Read, Host, HostPort} {
		order = append(order, l.propose(kind, proposals)...)
	}
	result := Result{Withheld: l.withheld}
	for _, p := range order {
		slices.Sort(p.Examples)
		p.Examples = slices.Compact(p.Examples)
		p.Refused, p.Examples = len(p.Examples), p.Examples[:min(len(p.Examples), maxExamples)]
		if l.automatic(p.Grant) {
			result.Automatic = append(result.Automatic, *p)
		} else {
			p.Number = len(result.Proposals) + 1
			result.Proposals = append(result.Proposals, *p)
		}
	}
	return result
}

// propose adds the proposals of one kind, and returns them in order.
func (l *Learner) propose(kind Kind, proposals map[Grant]*Proposal) (added []*Proposal) {
	var wanted, grants []Grant
	for grant := range l.wanted {
		if grant.Kind != kind {
			continue
		}
		if wanted = append(wanted, grant); covering(proposals, grant) == nil {
			grants = append(grants, grant)
		}
	}
	if slices.SortFunc(grants, func(a, b Grant) int { return strings.Compare(a.Target, b.Target) }); kind == Read || kind == Write {
		grants = l.fold(Grant{kind, "/"}, append(grants, l.accepted(kind)...))
	}
	for _, grant := range grants {
		proposals[grant] = &Proposal{Grant: grant}
	}
	for _, grant := range wanted {
		p := cmp.Or(proposals[grant], covering(proposals, grant))
		p.Examples = append(p.Examples, l.wanted[grant]...)
	}
	for _, grant := range grants {
		if p := proposals[grant]; len(p.Examples) > 0 {
			added = append(added, p)
		} else {
			delete(proposals, grant) // it only stood for earlier grants
		}
	}
	return added
}

// accepted are the files granted in earlier rounds. They count as siblings, or
// a program that stops at each refusal would need a round for every file.
func (l *Learner) accepted(kind Kind) (grants []Grant) {
	layer := policy.LearnedFile(l.guard.options.StateDir, l.guard.policy.Root)
	for _, rule := range l.guard.policy.Rules {
		if path, _ := rule.Literal(); Kind(rule.Verb) == kind && strings.HasPrefix(rule.Source, layer) && strings.HasPrefix(rule.Text, string(kind)+":") {
			if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
				grants = append(grants, Grant{kind, path})
			}
		}
	}
	return grants
}

// covering finds the proposal that allows all of a file grant.
func covering(proposals map[Grant]*Proposal, grant Grant) *Proposal {
	for path := grant.Target; grant.isFile() && path != "/"; path = filepath.Dir(path) {
		for _, kind := range []Kind{grant.Kind, Write, Exec} {
			if p := proposals[Grant{kind, path}]; p != nil && p.covers(grant) {
				return p
			}
		}
	}
	return nil
}
