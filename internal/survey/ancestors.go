package survey

import (
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/policy"
)

// watchedNames maps each ancestor of a path that a deny or protect names to the
// patterns of the entries in it that lead towards such a path.
type watchedNames map[string][]string

// placeAncestorWatches calls watch for each such ancestor, and those of roots, before it looks into the directory.
func placeAncestorWatches(p *policy.Policy, roots []string, watch func(dir string)) watchedNames {
	g, absent := watchedNames{}, absences{}
	step := func(dir, segment string) (goOn bool) {
		if absent.lacks(dir) { // its parent is watched by now
			return false
		}
		if g[dir] == nil {
			watch(dir)
		}
		if !slices.Contains(g[dir], segment) {
			g[dir] = append(g[dir], segment)
		}
		return true
	}
	for _, rule := range slices.Concat(p.Rules, p.Linked) {
		if rule.Verb.Narrows() && !rule.Recursive() {
			forEachAncestor(rule, step)
		}
	}
	for _, root := range roots {
		forEachAncestor(policy.Rule{Pattern: policy.Quote(root)}, step)
	}
	return g
}

func (g watchedNames) match(dir, name string) bool {
	return slices.ContainsFunc(g[dir], func(segment string) bool {
		if !strings.ContainsAny(segment, `*?[\`) {
			return segment == name
		}
		return policy.Rule{Pattern: "/" + segment}.Matches(policy.Target{Path: "/" + name})
	})
}

// forEachAncestor calls step with each directory on the way to rule's matches and
// the segment of the pattern that applies in it. The directory may be missing.
func forEachAncestor(rule policy.Rule, step func(dir, segment string) (goOn bool)) {
	way := policy.Rule{List: rule.List}
	for segment := range strings.SplitSeq(strings.TrimPrefix(rule.Pattern, "/"), "/") {
		dirs := []string{"/"}
		if dir, literal := way.Literal(); !literal {
			dirs = way.Expand()
		} else if dir != "" {
			dirs[0] = dir
		}
		goOn := false
		for _, dir := range dirs {
			goOn = step(dir, segment) || goOn
		}
		if !goOn {
			return
		}
		way.Pattern += "/" + segment
	}
}
