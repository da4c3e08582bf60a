package policy

import (
	"slices"
	"strings"
	"sync"
)

const sourceBuildFiles = "builtin:build-files"

// buildFiles is the set of the names that builds need, each as foldCase gives it.
var buildFiles = sync.OnceValues(func() (map[string]bool, error) {
	table, err := builtinTable(sourceBuildFiles)
	if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	for _, group := range table.items {
		for _, name := range group.items {
			names[foldCase(name.text)] = true
		}
	}
	return names, nil
})

// foldCase returns pattern in lower case, with b for a class such as [Bb].
func foldCase(pattern string) string {
	pattern = strings.ToLower(pattern)
	for i := 0; i+3 < len(pattern); i++ {
		if pattern[i] == '[' && pattern[i+1] == pattern[i+2] && pattern[i+3] == ']' {
			pattern = pattern[:i] + pattern[i+2:i+3] + pattern[i+4:]
		}
	}
	return pattern
}

// namesBuildFiles reports whether pattern, which is relative to its ignore file, stands for the whole
// of something in known. It does not if it picks something out of such a directory.
func namesBuildFiles(pattern string, known map[string]bool) bool {
	names := strings.Split(foldCase(pattern), "/")
	names = slices.DeleteFunc(names, func(name string) bool { return name == "*.*" || strings.Trim(name, "*") == "" })
	inside := false
	for i, name := range names {
		isKnown := known[name] || i > 0 && known[names[i-1]+"/"+name]
		if inside && !isKnown {
			return false
		}
		inside = isKnown
	}
	return inside
}

// setAsideBuildFiles takes the denies of what builds need out of rules, which are from an ignore file in dir.
func (l *loader) setAsideBuildFiles(rules []Rule, dir string) (enforced []Rule, _ error) {
	known, err := buildFiles()
	if err != nil {
		return nil, err
	}
	for _, rule := range rules {
		if rule.Verb == VerbDeny && namesBuildFiles(strings.TrimPrefix(rule.Pattern, Quote(dir)), known) {
			l.unenforced = append(l.unenforced, rule)
			continue
		}
		if rule.Verb == VerbCancel && len(l.unenforced) > 0 {
			l.unenforced = append(l.unenforced, rule)
		}
		enforced = append(enforced, rule)
	}
	return enforced, nil
}

// stillUnenforced returns what was set aside, less the patterns that .escrowignore, -f or -d deny after all.
func (l *loader) stillUnenforced() []Rule {
	denied := map[string]bool{}
	for _, rule := range l.ignored {
		denied[rule.Pattern] = rule.Verb == VerbDeny
	}
	return slices.DeleteFunc(slices.Clone(l.unenforced), func(r Rule) bool { return r.Verb == VerbDeny && denied[r.Pattern] })
}

// UnenforcedLines returns one rule for each line of an ignore file that is not enforced.
func (p *Policy) UnenforcedLines() []Rule {
	denies := slices.DeleteFunc(slices.Clone(p.Unenforced), func(r Rule) bool { return r.Verb != VerbDeny })
	return slices.CompactFunc(denies, func(a, b Rule) bool { return a.Source == b.Source })
}

// UnenforcedDeny returns the verdict of the line that is not enforced, if t is readable only for that reason.
func (p *Policy) UnenforcedDeny(t Target) (_ Verdict, ok bool) {
	verdict := (&Policy{Root: p.Root, Rules: p.Unenforced}).Decide(OpRead, t)
	return verdict, verdict.Decision == Denied && p.Decide(OpRead, t).Decision != Denied
}
