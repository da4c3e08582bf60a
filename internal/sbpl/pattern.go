package sbpl

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// A pattern is a rule's paths: a directory, and the segments below it.
type pattern struct {
	dir      string
	segments []policy.Segment
	kind     kind
	skipsGit bool
}

type kind uint8

const (
	anyKind kind = iota
	files
	directories
)

func (k kind) only(f filter) filter {
	switch k {
	case files:
		return without(f, isDirectory)
	case directories:
		return allOf(f, isDirectory)
	default:
		return f
	}
}

func patternOf(r policy.Rule) pattern {
	p := pattern{dir: r.Prefix(), skipsGit: r.SkipsGit}
	p.segments = slices.CompactFunc(r.Segments(), func(a, b policy.Segment) bool { return a.AnyDepth() && b.AnyDepth() })
	if r.FilesOnly {
		p.kind = files
	} else if r.DirsOnly {
		p.kind = directories
	}
	return p
}

// patterns returns r under each spelling by which the kernel may know its paths.
func (b bias) patterns(r policy.Rule) (all []pattern) {
	spellings := []string{r.Pattern}
	// A volume keeps a name as it was made, and finds it by any normal form.
	for _, form := range []norm.Form{norm.NFC, norm.NFD} {
		if spelling := form.String(r.Pattern); b == overMatch && !slices.Contains(spellings, spelling) {
			spellings = append(spellings, spelling)
		}
	}
	for _, r.Pattern = range spellings {
		p := patternOf(r)
		all = append(all, p)
		if resolved := resolvedOnMac(p.dir); resolved != p.dir {
			p.dir = resolved
			all = append(all, p)
		}
	}
	return all
}

// resolvedOnMac follows the symlinks that every Mac has. A policy that was loaded on
// another system has not resolved them, and readlink never maps the data volume to /.
func resolvedOnMac(dir string) string {
	if rest, ok := strings.CutPrefix(dir, "/System/Volumes/Data/"); ok {
		return "/" + rest
	}
	if tree.Within(dir, "/tmp") || tree.Within(dir, "/var") || tree.Within(dir, "/etc") {
		return "/private" + dir
	}
	return dir
}

func depthOf(dir string) int { return strings.Count(strings.TrimSuffix(dir, "/"), "/") }

func (p pattern) recursive() bool { return slices.ContainsFunc(p.segments, policy.Segment.AnyDepth) }

// depth is that of the shallowest path that p can match.
func (p pattern) depth() int {
	depth := depthOf(p.dir)
	for _, s := range p.segments {
		if !s.AnyDepth() {
			depth++
		}
	}
	return depth
}

func eitherContains(a, b string) bool { return tree.Within(a, b) || tree.Within(b, a) }

// An extent says which paths count, given those that a pattern matches. Its value ends the regular expression.
type extent string

const (
	pathOnly     extent = "$"
	belowPath    extent = "/"
	pathAndBelow extent = "(/|$)"
)

func (p pattern) filter(e extent, b bias) filter {
	switch {
	case e == pathAndBelow && p.kind == directories:
		return anyOf(p.filter(belowPath, b), p.filter(pathOnly, b))
	case e == belowPath && p.kind == files:
		return nil
	case e == pathAndBelow && p.kind == files:
		e = pathOnly
	case e == belowPath:
		p.kind = anyKind
	}
	switch {
	case len(p.segments) > 0:
		return p.asRegex(e, b)
	case e == pathOnly:
		return p.kind.only(literal(p.dir))
	case e == belowPath:
		return without(subpath(p.dir), literal(p.dir))
	}
	return subpath(p.dir)
}

// asRegex leaves p's directory to a subpath filter, which unlike an expression
// ignores case where the volume does.
func (p pattern) asRegex(e extent, b bias) regexFilter {
	start := "^" + strings.Repeat(anyName, depthOf(p.dir))
	last, recursive := len(p.segments)-1, p.recursive()
	m := regexFilter{regexShape{under: p.dir, head: start, tail: string(e), kind: p.kind}, b.segment(p.segments[last])}
	for _, s := range p.segments[:last] {
		mayBeGit := p.skipsGit && s.Matches(".git")
		switch {
		case s.AnyDepth() && p.skipsGit:
			m.head += "(" + anyNameNoGit + ")*"
		case s.AnyDepth():
			m.head += "(" + anyName + ")*"
		case mayBeGit && recursive && s.Text == "*":
			m.head += anyNameNoGit
		default:
			m.head += "/" + b.segment(s)
			if mayBeGit && !recursive {
				m.unless = start + strings.Repeat("("+anyName+")?", last-1) + `/\.git/`
			} else if mayBeGit && b == underMatch {
				m.unless = `/\.git/`
			}
		}
	}
	m.head = strings.TrimPrefix(m.head+"/", "^("+anyName+")*")
	return m
}

// maxUnrollings bounds the work for a pattern with several **.
const maxUnrollings = 32

// unroll returns patterns that together match what p does at one depth or,
// with orDeeper, from that depth on. It fails if that takes too many.
func (p pattern) unroll(depth int, orDeeper bool) (unrolled []pattern, ok bool) {
	missing := depth - p.depth()
	switch {
	case missing <= 0 && orDeeper, missing == 0 && !p.recursive():
		return []pattern{p}, true
	case missing < 0 || !p.recursive():
		return nil, true
	}
	var fill func(done, rest []policy.Segment, missing int)
	fill = func(done, rest []policy.Segment, missing int) {
		i := slices.IndexFunc(rest, policy.Segment.AnyDepth)
		if i < 0 {
			unrolled = append(unrolled, pattern{p.dir, slices.Concat(done, rest), p.kind, p.skipsGit})
			return
		}
		fewest, kept := missing, rest[:i]
		if slices.ContainsFunc(rest[i+1:], policy.Segment.AnyDepth) {
			fewest = 0
		}
		if orDeeper {
			kept = rest[:i+1]
		}
		for n := fewest; n <= missing && len(unrolled) <= maxUnrollings; n++ {
			fill(slices.Concat(done, kept, slices.Repeat([]policy.Segment{{Text: "*"}}, n)), rest[i+1:], missing-n)
		}
	}
	fill(nil, p.segments, missing)
	return unrolled, len(unrolled) <= maxUnrollings
}

// A fileTree is the host's tree, or the directory below which a copy repeats the host's paths.
type fileTree string

const onHost fileTree = ""

func (in fileTree) filter(patterns []pattern, e extent, b bias) filter {
	filters := make([]filter, len(patterns))
	for i, p := range patterns {
		p.dir = path.Join(string(in), p.dir)
		filters[i] = p.filter(e, b)
	}
	return anyOf(filters...)
}

// covering returns a filter for the paths at or below those that the chosen rules match.
func (in fileTree) covering(rules []policy.Rule, b bias, chosen func(policy.Rule) bool) filter {
	var patterns []pattern
	for _, r := range rules {
		if chosen(r) {
			patterns = append(patterns, b.patterns(r)...)
		}
	}
	return in.filter(patterns, pathAndBelow, b)
}
