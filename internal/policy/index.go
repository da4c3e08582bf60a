package policy

import (
	"slices"
	"strings"
	"sync"

	"github.com/escrow/escrow/internal/tree"
)

// An index files each rule under its final segment, so that a path is compared
// only with the few rules that could end at one of its names.
type index struct {
	byName      map[string][]*compiledRule
	byLastByte  [256][]*compiledRule
	byFirstByte [256][]*compiledRule
	others      []*compiledRule
	top         []*compiledRule // rules on / itself
	writes      []*compiledRule
	denies      []*compiledRule
	guarded     func() []string // see Guards

	exempt      map[string]bool
	linked      map[string]*Rule
	reachesHost bool // some write goes to the host at once
}

// indexed returns p's index. A Policy that was put together by hand has none,
// and pays for one on every call.
func (p *Policy) indexed() *index {
	if p.index != nil {
		return p.index
	}
	return newIndex(p)
}

func newIndex(p *Policy) *index {
	globs := make([]compiledRule, 0, len(p.Rules)+len(p.Risky))
	ix := &index{byName: make(map[string][]*compiledRule, cap(globs)), reachesHost: p.anyReachesHost()}
	for i := range p.Rules {
		globs = append(globs, compileRule(&p.Rules[i]))
	}
	for i := range p.Risky {
		globs = append(globs, compileRule(&p.Risky[i]))
	}
	for i := range globs {
		g := &globs[i]
		g.order, g.risky = i, i >= len(p.Rules)
		ix.add(g)
	}
	ix.guarded = sync.OnceValue(func() []string { return append(p.SearchRoots(), p.Home) })
	ix.setFindings(p)
	return ix
}

func (ix *index) add(g *compiledRule) {
	if g.Verb.Writes() {
		ix.writes = append(ix.writes, g)
	}
	if g.Verb == VerbDeny {
		ix.denies = append(ix.denies, g)
	}
	name, wild := splitGlob(g.last)
	switch {
	case g.last == "":
		ix.top = append(ix.top, g)
	case wild == "":
		ix.byName[name] = append(ix.byName[name], g)
	case strings.IndexByte("*?]", wild[len(wild)-1]) < 0:
		bucket := &ix.byLastByte[wild[len(wild)-1]]
		*bucket = append(*bucket, g)
	case strings.IndexByte(globSyntax, wild[0]) < 0:
		ix.byFirstByte[wild[0]] = append(ix.byFirstByte[wild[0]], g)
	default:
		ix.others = append(ix.others, g)
	}
}

func (ix *index) setFindings(p *Policy) {
	ix.exempt = make(map[string]bool, len(p.Exempt))
	for _, path := range p.Exempt {
		ix.exempt[path] = true
	}
	ix.linked = make(map[string]*Rule, len(p.Linked))
	for i, rule := range p.Linked {
		// The path may come quoted or plain; a deny is safe under both readings.
		ix.linked[rule.Pattern] = &p.Linked[i]
		ix.linked[unquote(rule.Pattern)] = &p.Linked[i]
	}
}

// candidates returns the rules whose final segment might match name.
func (ix *index) candidates(name string) [4][]*compiledRule {
	if name == "" {
		return [4][]*compiledRule{}
	}
	return [4][]*compiledRule{ix.byName[name], ix.byLastByte[name[len(name)-1]], ix.byFirstByte[name[0]], ix.others}
}

// WithFindings returns a copy of p with what a search of the host found. exempt
// lists the files that UnlessTracked rules skip, because git tracks their exact
// content. linked has a deny for the target of each symlink that a deny matched, and for each
// path that is hidden for what it holds, such as another project's conversation.
func (p *Policy) WithFindings(exempt []string, linked []Rule) *Policy {
	found, ix := *p, *p.indexed()
	found.Exempt, found.Linked, found.index = exempt, linked, &ix
	ix.setFindings(&found)
	return &found
}

// Interesting reports whether a deny, a protect or any glob might match the
// entry name in dir itself. It errs towards true.
func (p *Policy) Interesting(dir, name string, isDir bool) bool {
	if p.mayMatch(dir, name, isDir) {
		return true
	}
	isCopy := !isDir && (strings.HasPrefix(name, "%") || len(withoutCopyEnding(name)) > 0)
	return isCopy && p.Decide(OpRead, Target{Path: tree.Join(dir, name)}).Verb == VerbDeny
}

func (p *Policy) mayMatch(dir, name string, isDir bool) bool {
	ix := p.indexed()
	for _, bucket := range ix.candidates(name) {
		for _, g := range bucket {
			if g.risky && !ix.reachesHost || g.Verb == VerbCancel || !g.matchesKind(isDir) {
				continue
			}
			if g.rest == "" {
				if g.Verb.Narrows() && g.prefix == tree.Join(dir, name) {
					return true
				}
				continue
			}
			if !strings.HasSuffix(name, g.ending) || !tree.Within(dir, g.prefix) || !g.matcher().matchName(g.last, name) {
				continue
			}
			nameAtAnyDepth := len(g.rest) == len("**/")+len(g.last) && strings.HasPrefix(g.rest, "**/")
			if nameAtAnyDepth || g.matches(tree.Join(dir, name), isDir) {
				return true
			}
		}
	}
	return false
}

// SearchRoots returns the directories to walk for Recursive rules and, where
// writes reach the host at once, for risky files. None is below another.
func (p *Policy) SearchRoots() []string {
	var roots []string
	if p.Root != "/" {
		roots = append(roots, p.Root)
	}
	for _, r := range p.Rules {
		switch {
		case r.Floating() || r.Verb == VerbCancel:
		case r.Recursive():
			roots = append(roots, r.Prefix())
		case r.Verb == VerbPassthrough && r.Profile() != "":
			// An agent's conversations are no project, and would slow each start as they pile up.
		case r.Verb == VerbReadWrite || r.Verb == VerbModify || r.Verb == VerbPassthrough:
			roots = append(roots, r.Prefix())
		}
	}
	slices.Sort(roots)
	var outermost []string
	for _, root := range roots {
		if !withinAny(root, outermost) {
			outermost = append(outermost, root)
		}
	}
	return outermost
}

// Searched reports whether path lies in one of the SearchRoots.
func (p *Policy) Searched(path string) bool { return withinAny(path, p.SearchRoots()) }

// Guards reports whether a deny that starts with **/ is meant to hold at path: in the SearchRoots and in the home.
// Elsewhere `deny:**/*.pem` would hide the system's certificates.
func (p *Policy) Guards(path string) bool { return withinAny(path, p.indexed().guarded()) }

// MayHideBelow reports whether a deny could hold for anything below dir. It errs towards true.
func (p *Policy) MayHideBelow(dir string) bool {
	ix := p.indexed()
	overlaps := func(other string) bool { return tree.Within(dir, other) || tree.Within(other, dir) }
	isGuarded, inGit := slices.ContainsFunc(ix.guarded(), overlaps), strings.Contains(dir+"/", "/.git/")
	leadsToGuarded := slices.ContainsFunc(ix.guarded(), func(guarded string) bool { return tree.Within(guarded, dir) })
	if leadsToGuarded || isGuarded && !p.inDependency(dir+"/") || p.NeighbourAbove(dir) != "" {
		return true
	}
	for _, g := range ix.denies {
		switch {
		case g.UnlessTracked:
		case g.Floating():
			if isGuarded {
				return true
			}
		case overlaps(g.prefix) && (!g.SkipsGit || !inGit):
			return true
		}
	}
	return slices.ContainsFunc(p.Linked, func(r Rule) bool { return overlaps(r.Prefix()) })
}

// LeadsToGrant reports whether something below a denied directory can be read: a public file that the host has, or what a grant names.
func (p *Policy) LeadsToGrant(dir string) bool {
	return slices.ContainsFunc(p.Rules, func(r Rule) bool {
		if r.Verb.Narrows() || r.List != NoList || r.Floating() || !tree.Within(r.Prefix(), dir) {
			return false
		}
		if r.IsPublic() {
			return p.Decide(OpRead, Target{dir, true}).Source == r.Source && len(r.Expand()) > 0
		}
		verdict := p.Decide(OpRead, Target{r.Prefix(), true})
		_, isLiteral := r.Literal()
		return verdict.Verb != VerbDeny || verdict.Soft && !isLiteral
	})
}

func withinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return tree.Within(path, dir) })
}

// AllScratch reports whether dir is scratch and no other write verb can apply below it.
func (p *Policy) AllScratch(dir string) bool {
	if p.Decide(OpWrite, Target{dir, true}).Verb != VerbScratch {
		return false
	}
	for _, g := range p.indexed().writes {
		if g.Verb == VerbScratch {
			continue
		}
		below := g.prefix != dir && tree.Within(g.prefix, dir)
		mightDescend := g.rest != "" && tree.Within(dir, g.prefix)
		if below || mightDescend {
			return false
		}
	}
	return true
}
