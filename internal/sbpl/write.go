package sbpl

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// A writeRight is what a write rule allows in one fileTree.
type writeRight int

const (
	anyWrite writeRight = iota
	noCreate
	noWrite
)

func (c *compiler) rightOf(r policy.Rule, in fileTree) writeRight {
	switch {
	case in == onHost && !c.policy.WritesToHost(r.Verb):
		return noWrite
	case r.Verb == policy.VerbModify:
		return noCreate
	}
	return anyWrite
}

// A writeMatch is a write rule's match at one depth. The deepest wins, then the latest.
type writeMatch struct {
	pattern
	rule  string
	right writeRight
	depth int
}

func (r writeRight) bias() bias {
	if r == noWrite {
		return overMatch
	}
	return underMatch
}

// writeMatches returns the matches of the write rules in one tree, the winners last.
func (c *compiler) writeMatches(in fileTree) []writeMatch {
	var matches []writeMatch
	for _, r := range c.policy.Rules {
		if !r.Verb.Writes() {
			continue
		}
		right := c.rightOf(r, in)
		for _, p := range right.bias().patterns(r) {
			matches = append(matches, writeMatch{p, r.Text, right, p.depth()})
		}
	}
	var ranked []writeMatch
	for _, one := range matches {
		ranked = append(ranked, c.splitByDepth(one, matches)...)
	}
	slices.SortStableFunc(ranked, func(a, b writeMatch) int { return cmp.Compare(a.depth, b.depth) })
	return ranked
}

// splitByDepth splits a match with a ** into one for each depth, as far down as another match can override it.
func (c *compiler) splitByDepth(one writeMatch, all []writeMatch) (ranked []writeMatch) {
	if !one.recursive() {
		return []writeMatch{one}
	}
	deepest, endless := 0, false
	for _, other := range all {
		if eitherContains(one.dir, other.dir) && other.right != one.right {
			deepest = max(deepest, other.depth)
			endless = endless || other.recursive()
		}
	}
	if endless {
		c.limits.Deep = true
		for _, other := range all {
			deepest = max(deepest, other.depth+ExactLevels)
		}
	}
	deepest = max(deepest+1, one.depth)
	for depth := one.depth; depth <= deepest; depth++ {
		rank := depth
		if depth == deepest && endless {
			rank += int(one.right)
		}
		unrolled, ok := one.unroll(depth, depth == deepest)
		if !ok {
			c.err = fmt.Errorf("%s has too many ** for Seatbelt to weigh it against the other write rules", one.rule)
			return nil
		}
		for _, p := range unrolled {
			ranked = append(ranked, writeMatch{p, one.rule, one.right, rank})
		}
	}
	return ranked
}

// writes allows writing where the policy's writes land: on the host, or in a copy.
func (c *compiler) writes(in fileTree) {
	var open []string
	matches := slices.DeleteFunc(c.writeMatches(in), func(one writeMatch) bool {
		if one.right != noWrite {
			open = append(open, one.dir)
		}
		return !slices.ContainsFunc(open, func(dir string) bool { return eitherContains(dir, one.dir) })
	})
	// Most of the rules for caches repeat the one for the home.
	if !slices.ContainsFunc(matches, func(one writeMatch) bool { return one.right != anyWrite }) {
		matches = slices.DeleteFunc(slices.Clone(matches), func(one writeMatch) bool {
			return slices.ContainsFunc(matches, func(other writeMatch) bool {
				return other.segments == nil && other.dir != one.dir && tree.Within(one.dir, other.dir)
			})
		})
	}
	for len(matches) > 0 {
		var run []pattern
		right := matches[0].right
		for ; len(matches) > 0 && matches[0].right == right; matches = matches[1:] {
			run = append(run, matches[0].pattern)
		}
		switch right {
		case anyWrite:
			c.allow(c.writeOps, in.filter(run, pathAndBelow, underMatch))
		case noCreate:
			c.allow(c.writeOps, in.filter(run, pathAndBelow, underMatch))
			c.deny("file-write-create", in.filter(run, pathAndBelow, overMatch))
		case noWrite:
			c.deny(c.writeOps, in.filter(run, pathAndBelow, overMatch))
		}
	}
}

func (c *compiler) protects(in fileTree) {
	c.deny(c.writeOps, anyOf(
		in.covering(c.rules, overMatch, func(r policy.Rule) bool { return r.Verb == policy.VerbProtect && !r.Soft }),
		c.softFilter(in, policy.VerbProtect, policy.Verb.Writes),
	))
}

// softFilter matches what the soft rules of a verb cover, less the grants at or below them.
func (c *compiler) softFilter(in fileTree, verb policy.Verb, lifts func(policy.Verb) bool) filter {
	var filters []filter
	for i, soft := range c.policy.Rules {
		if !soft.Soft || soft.Verb != verb {
			continue
		}
		var grants []pattern
		for j, r := range c.policy.Rules {
			if lifts(r.Verb) && tree.Within(r.Prefix(), soft.Prefix()) && (j > i || r.Pattern != soft.Pattern) {
				grants = append(grants, underMatch.patterns(r)...)
			}
		}
		filters = append(filters, without(in.filter(overMatch.patterns(soft), pathAndBelow, overMatch), in.filter(grants, pathAndBelow, underMatch)))
	}
	return anyOf(filters...)
}

// risks protects what the host will run or obey, wherever a write can reach it.
func (c *compiler) risks() {
	var open []string
	for _, r := range c.policy.Rules {
		if c.policy.WritesToHost(r.Verb) {
			open = append(open, r.Prefix())
		}
	}
	c.deny(c.writeOps, onHost.covering(c.policy.Risky, overMatch, func(r policy.Rule) bool {
		return slices.ContainsFunc(open, func(dir string) bool { return eitherContains(dir, r.Prefix()) })
	}))
	c.deny(c.writeOps, anyString("subpath", c.ReadOnly...))
}

// pins forbids renaming the directories above each restricted path. Rules go by
// path, so a rename would move the restricted file out of its rule.
func (c *compiler) pins(in fileTree) {
	dirs := map[string]bool{}
	for dir := c.policy.Root; in != onHost && dir != "/"; dir = path.Dir(dir) {
		dirs[dir] = true
	}
	for _, guarded := range c.Restricted {
		if in != onHost && c.policy.Decide(policy.OpRead, policy.Target{Path: guarded}).Verb == policy.VerbDeny {
			continue // it is in no copy
		}
		for dir := path.Dir(guarded); dir != "/"; dir = path.Dir(dir) {
			dirs[dir] = in != onHost || c.policy.Decide(policy.OpWrite, policy.Target{Path: dir, Dir: true}).Decision == policy.Allowed
		}
	}
	var pinned []pattern
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		if dirs[dir] {
			pinned = append(pinned, pattern{dir: dir})
		}
	}
	c.deny("file-write-unlink", in.filter(pinned, pathOnly, overMatch))
}
