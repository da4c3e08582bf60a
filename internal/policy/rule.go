package policy

import (
	"os"
	"strings"

	"github.com/escrow/escrow/internal/tree"
)

// List names an ignore list. Within one, the last match wins.
type List uint8

// The ignore lists. A project's `!` cannot cancel a line of a project around it.
const (
	NoList List = iota
	ProjectList
	EnclosingList
	listCount
)

// Rule is one verb and one pattern, with variables and symlinks resolved.
type Rule struct {
	Verb    Verb   `json:"verb"`
	Pattern string `json:"pattern"` // absolute or **/...; a backslash escapes the next byte
	Text    string `json:"text"`    // as the user wrote it
	Source  string `json:"source"`  // file:line, a flag or a builtin
	// Reading, unless empty, says why the rule covers something other than what Text literally names.
	Reading string `json:"reading,omitempty"`

	// Soft rules give way to a grant at or below their own path.
	Soft bool `json:"soft,omitempty"`
	// UnlessTracked rules skip dependency directories, Policy.Exempt and Policy.Lifted.
	UnlessTracked bool `json:"unless_tracked,omitempty"`
	FilesOnly     bool `json:"files_only,omitempty"`
	DirsOnly      bool `json:"dirs_only,omitempty"`
	// SkipsGit rules match nothing inside a .git directory.
	SkipsGit bool `json:"skips_git,omitempty"`
	// StandIn is the format of the file that a deny hides, if the sandbox gets a stand-in for it.
	StandIn string `json:"stand_in,omitempty"`
	// List is set on the lines of ignore lists. A later line may cancel such a
	// deny, so only Decide can tell whether it applies.
	List List `json:"list,omitempty"`
}

// Literal returns the one path that r names, if it has no wildcard.
func (r Rule) Literal() (path string, ok bool) {
	prefix, rest := splitGlob(r.Pattern)
	if rest != "" {
		return "", false
	}
	return prefix, true
}

// Prefix returns the deepest path that contains all that r can match.
func (r Rule) Prefix() string {
	prefix, _ := splitGlob(r.Pattern)
	return prefix
}

// Recursive reports whether r contains a **, so that only a walk finds its matches.
func (r Rule) Recursive() bool { return r.Floating() || strings.Contains(r.Pattern, "/**/") }

// Floating reports whether r starts with **/.
func (r Rule) Floating() bool { return strings.HasPrefix(r.Pattern, "**/") }

// Builtin reports whether r is part of escrow and not of the user's policy.
func (r Rule) Builtin() bool { return strings.HasPrefix(r.Source, builtinPrefix) }

func (r Rule) isCredential() bool { return strings.HasPrefix(r.Source, sourceCatalogue) }

// IsPublic reports whether r names files that are readable although they lie among credentials.
func (r Rule) IsPublic() bool { return r.Verb == VerbCancel && r.List == NoList }

// Matches reports whether r matches t or a directory above it.
func (r Rule) Matches(t Target) bool {
	g := compileRule(&r)
	if g.rest == "" && g.prefix == "/" {
		return true
	}
	for end := len(t.Path); end > 0; end = strings.LastIndexByte(t.Path[:end], '/') {
		if g.matches(t.Path[:end], t.Dir || end < len(t.Path)) {
			return true
		}
	}
	return false
}

// Expand returns the paths on the host that r matches, in order. A match can
// be a symlink or lie behind one. It returns nothing for a Recursive rule.
func (r Rule) Expand() []string {
	if r.Recursive() {
		return nil
	}
	prefix, rest := splitGlob(r.Pattern)
	paths := []string{prefix}
	for rest != "" {
		var segment string
		segment, rest, _ = strings.Cut(rest, "/")
		paths = r.expandSegment(paths, segment)
	}
	var existing []string
	for _, path := range paths {
		if info, err := os.Lstat(path); err == nil && r.matchesKind(info.IsDir()) {
			existing = append(existing, path)
		}
	}
	return existing
}

func (r Rule) expandSegment(dirs []string, segment string) (paths []string) {
	name, wild := splitGlob(segment)
	for _, dir := range dirs {
		if wild == "" {
			paths = append(paths, tree.Join(dir, name))
			continue
		}
		entries, _ := os.ReadDir(dir) // what cannot be listed has no matches to find
		for _, entry := range entries {
			if r.matcher().matchName(segment, entry.Name()) {
				paths = append(paths, tree.Join(dir, entry.Name()))
			}
		}
	}
	return paths
}

func (r Rule) matchesKind(isDir bool) bool { return isDir && !r.FilesOnly || !isDir && !r.DirsOnly }

func (r Rule) matcher() matcher { return matcher{bytewise: r.List != NoList} }

// A compiledRule is a rule taken apart for matching.
type compiledRule struct {
	*Rule
	prefix, rest string
	last         string // the final segment
	ending       string // the plain text that ends last, for rejecting a name quickly
	order        int    // higher layers have higher numbers
	risky        bool
}

func compileRule(r *Rule) compiledRule {
	prefix, rest := splitGlob(r.Pattern)
	g := compiledRule{Rule: r, prefix: prefix, rest: rest, last: r.Pattern[strings.LastIndexByte(r.Pattern, '/')+1:]}
	if rest != "" {
		g.ending = g.last[strings.LastIndexAny(g.last, globSyntax+"]")+1:]
	}
	return g
}

// matches reports whether g matches path itself.
func (g *compiledRule) matches(path string, isDir bool) bool {
	if g.rest == "" {
		return path == g.prefix && g.matchesKind(isDir)
	}
	if len(path) <= len(g.prefix) || !strings.HasSuffix(path, g.ending) || !tree.Within(path, g.prefix) || !g.matchesKind(isDir) {
		return false
	}
	below := strings.TrimPrefix(path[len(g.prefix):], "/")
	return g.matcher().matchName(g.last, path[strings.LastIndexByte(path, '/')+1:]) &&
		g.matcher().matchPath(g.rest, below) &&
		(!g.SkipsGit || !strings.Contains(path[len(g.prefix)-1:], "/.git/"))
}
