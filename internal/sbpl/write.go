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

// A right is what a write rule allows at some place.
type right int

const (
	anyWrite right = iota
	noCreate
	noWrite
)

func (c *compiler) rightOf(r policy.Rule, in place) right {
	switch {
	case in == onHost && !c.policy.Immediate(r.Verb):
		return noWrite
	case r.Verb == policy.VerbModify:
		return noCreate
	}
	return anyWrite
}

// A claim is a write rule's match at one depth. The deepest wins, then the latest.
type claim struct {
	pattern
	rule  string
	right right
	depth int
}

func (r right) leaning() leaning { return r == noWrite }

// claims returns the write rules that bear on a place, the winners last.
func (c *compiler) claims(in place) []claim {
	var claims []claim
	for _, r := range c.policy.Rules {
		if !r.Verb.Writes() {
			continue
		}
		right := c.rightOf(r, in)
		for _, p := range right.leaning().patterns(r) {
			claims = append(claims, claim{p, r.Text, right, p.depth()})
		}
	}
	var ranked []claim
	for _, one := range claims {
		ranked = append(ranked, c.rank(one, claims)...)
	}
	slices.SortStableFunc(ranked, func(a, b claim) int { return cmp.Compare(a.depth, b.depth) })
	return ranked
}

// rank splits a claim with a ** by depth, as far down as another can contest it.
func (c *compiler) rank(one claim, all []claim) (ranked []claim) {
	if !one.recursive() {
		return []claim{one}
	}
	deepest, endless := 0, false
	for _, other := range all {
		if related(one.dir, other.dir) && other.right != one.right {
			deepest, endless = max(deepest, other.depth), endless || other.recursive()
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
			ranked = append(ranked, claim{p, one.rule, one.right, rank})
		}
	}
	return ranked
}

// writes allows writing where the policy's writes land: on the host, or in a copy.
func (c *compiler) writes(in place) {
	var open []string
	claims := slices.DeleteFunc(c.claims(in), func(one claim) bool {
		if one.right != noWrite {
			open = append(open, one.dir)
		}
		return !slices.ContainsFunc(open, func(dir string) bool { return related(dir, one.dir) })
	})
	// Most of the rules for caches repeat the one for the home.
	if !slices.ContainsFunc(claims, func(one claim) bool { return one.right != anyWrite }) {
		claims = slices.DeleteFunc(slices.Clone(claims), func(one claim) bool {
			return slices.ContainsFunc(claims, func(other claim) bool {
				return other.segments == nil && other.dir != one.dir && tree.Within(one.dir, other.dir)
			})
		})
	}
	for len(claims) > 0 {
		var run []pattern
		right := claims[0].right
		for ; len(claims) > 0 && claims[0].right == right; claims = claims[1:] {
			run = append(run, claims[0].pattern)
		}
		switch right {
		case anyWrite:
			c.allow(c.write, in.filter(run, covered, narrow))
		case noCreate:
			c.allow(c.write, in.filter(run, covered, narrow))
			c.deny("file-write-create", in.filter(run, covered, wide))
		case noWrite:
			c.deny(c.write, in.filter(run, covered, wide))
		}
	}
}

func (c *compiler) protects(in place) {
	c.deny(c.write, anyOf(
		in.covering(c.rules, wide, func(r policy.Rule) bool { return r.Verb == policy.VerbProtect && !r.Soft }),
		c.soft(in, policy.VerbProtect, policy.Verb.Writes),
	))
}

// soft holds for what the soft rules of a verb cover, less the grants that were aimed into them.
func (c *compiler) soft(in place, verb policy.Verb, lifts func(policy.Verb) bool) filter {
	var filters []filter
	for i, soft := range c.policy.Rules {
		if !soft.Soft || soft.Verb != verb {
			continue
		}
		var grants []pattern
		for j, r := range c.policy.Rules {
			if lifts(r.Verb) && tree.Within(r.Prefix(), soft.Prefix()) && (j > i || r.Pattern != soft.Pattern) {
				grants = append(grants, narrow.patterns(r)...)
			}
		}
		filters = append(filters, without(in.filter(wide.patterns(soft), covered, wide), in.filter(grants, covered, narrow)))
	}
	return anyOf(filters...)
}

// risks protects what the host will run or obey, wherever a write can reach it.
func (c *compiler) risks() {
	var open []string
	for _, r := range c.policy.Rules {
		if c.policy.Immediate(r.Verb) {
			open = append(open, r.Prefix())
		}
	}
	c.deny(c.write, onHost.covering(c.policy.Risky, wide, func(r policy.Rule) bool {
		return slices.ContainsFunc(open, func(dir string) bool { return related(dir, r.Prefix()) })
	}))
	c.deny(c.write, each("subpath", c.ReadOnly...))
}

// pins keeps the directories above each guarded path where they are. Rules go
// by path, so renaming one would carry what is in it out of their reach.
func (c *compiler) pins(in place) {
	dirs := map[string]bool{}
	for dir := c.policy.Root; in != onHost && dir != "/"; dir = path.Dir(dir) {
		dirs[dir] = true
	}
	for _, guarded := range c.Guarded {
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
	c.deny("file-write-unlink", in.filter(pinned, itself, wide))
}
