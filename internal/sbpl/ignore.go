package sbpl

import (
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// ExactLevels is how far down two patterns with ** are weighed against each
// other. Below that, the one that forbids wins.
const ExactLevels = 10

// ignoreListFilter matches what an ignore list denies: every path at or below
// one whose last matching line is not a ! line.
//
// "Last match wins" in SBPL is not enough for that. A ! line cancels a match
// only at the same depth, which no one expression can say, so for the
// directories above a path the depths are written out.
func (c *compiler) ignoreListFilter(list policy.List) filter {
	var filters []filter
	var cancels []pattern
	var order []string
	type group struct{ denies, cancels []pattern }
	groups := map[string]*group{}
	for _, r := range slices.Backward(c.rules) {
		if r.List != list {
			continue
		}
		if r.Verb == policy.VerbCancel {
			cancels = append(cancels, underMatch.patterns(r)...)
			continue
		}
		for _, deny := range overMatch.patterns(r) {
			var key strings.Builder
			var rivals []pattern
			for i, cancel := range cancels {
				if mayOverlap(deny, cancel) {
					key.WriteRune(rune(i))
					rivals = append(rivals, cancel)
				}
			}
			if groups[key.String()] == nil {
				groups[key.String()] = &group{cancels: rivals}
				order = append(order, key.String())
			}
			groups[key.String()].denies = append(groups[key.String()].denies, deny)
		}
	}
	size := 0
	for _, key := range slices.Backward(order) {
		g := groups[key]
		slices.Reverse(g.denies)
		f := c.uncancelled(g.denies, g.cancels)
		filters = append(filters, f)
		if f != nil {
			size += len(f.String())
		}
		if size > MaxProfileSize {
			break // Compile refuses it.
		}
	}
	return anyOf(filters...)
}

func (c *compiler) uncancelled(denies, cancels []pattern) filter {
	in := onHost
	if len(cancels) == 0 {
		return in.filter(denies, pathAndBelow, overMatch)
	}
	self := without(in.filter(denies, pathOnly, overMatch), in.filter(cancels, pathOnly, underMatch))
	denies = slices.DeleteFunc(slices.Clone(denies), func(deny pattern) bool {
		return slices.ContainsFunc(cancels, func(cancel pattern) bool { return cancel.matchesEveryDirectoryOf(deny) })
	})
	if len(denies) == 0 {
		return self
	}
	deepest := 0
	for _, p := range slices.Concat(denies, cancels) {
		deepest = max(deepest, p.depth())
	}
	if slices.ContainsFunc(denies, pattern.recursive) && slices.ContainsFunc(cancels, pattern.recursive) {
		deepest += ExactLevels
		c.limits.Deep = true
	}
	belowThoseAt := func(patterns []pattern, depth int, orDeeper bool, b bias) filter {
		var unrolled []pattern
		for _, p := range patterns {
			if some, ok := p.unroll(depth, orDeeper); ok {
				unrolled = append(unrolled, some...)
				continue
			}
			c.limits.Deep = true
			if b == overMatch {
				unrolled = append(unrolled, p)
			}
		}
		return in.filter(unrolled, belowPath, b)
	}
	var levels []filter
	for depth := range deepest + 1 {
		levels = append(levels, without(belowThoseAt(denies, depth, false, overMatch), belowThoseAt(cancels, depth, false, underMatch)))
	}
	above := anyOf(append(levels, belowThoseAt(denies, deepest+1, true, overMatch))...)
	if _, several := above.(disjunction); several {
		// For most paths the kernel then runs one expression, and not one for each depth.
		above = allOf(in.filter(denies, belowPath, overMatch), above)
	}
	return anyOf(self, above)
}

// matchesEveryDirectoryOf recognises "!*/", with which an ignore file becomes a list of what is allowed.
func (p pattern) matchesEveryDirectoryOf(other pattern) bool {
	isAnyName := len(p.segments) == 2 && p.segments[0].AnyDepth() && p.segments[1].Text == "*"
	if !isAnyName || len(other.segments) == 0 || !tree.Within(other.dir, p.dir) {
		return false
	}
	return !p.skipsGit || other.skipsGit && !strings.Contains(other.dir[len(p.dir):]+"/", "/.git/")
}

// mayOverlap reports whether one path might match both. It errs towards true.
func mayOverlap(a, b pattern) bool {
	depthsDiffer := !a.recursive() && a.depth() < b.depth() || !b.recursive() && b.depth() < a.depth()
	if !eitherContains(a.dir, b.dir) || depthsDiffer {
		return false
	}
	aStart, aEnd := a.plainEnds()
	bStart, bEnd := b.plainEnds()
	return (strings.HasPrefix(aStart, bStart) || strings.HasPrefix(bStart, aStart)) && (strings.HasSuffix(aEnd, bEnd) || strings.HasSuffix(bEnd, aEnd))
}

// plainEnds returns text with which the name of every match starts and ends. A slash marks the name's other end.
func (p pattern) plainEnds() (start, end string) {
	name := p.dir[strings.LastIndexByte(p.dir, '/')+1:]
	if len(p.segments) > 0 {
		name = p.segments[len(p.segments)-1].Text
		if first := strings.IndexAny(name, `*?[\`); first >= 0 {
			return name[:first], name[strings.LastIndexAny(name, `*?]\`)+1:]
		}
	}
	return name + "/", "/" + name
}
