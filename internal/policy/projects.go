package policy

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/tree"
)

// Neighbours is the directory that holds the project, and the repositories in it that the user's tools live in.
// The others are denied. Dir is empty if the policy denies none.
type Neighbours struct {
	Dir    string
	Spared []string
}

// otherProjects denies the repositories beside the project, apart from those
// that the user's tools live in.
func (pc *pathContext) otherProjects() (rules []Rule, neighbours Neighbours) {
	if tree.Within(pc.home, pc.root) {
		return nil, neighbours
	}
	neighbours.Dir = filepath.Dir(pc.root)
	entries, _ := os.ReadDir(neighbours.Dir) // the sandbox cannot list it either
	var inUse []string
	for _, entry := range entries {
		dir := tree.Join(neighbours.Dir, entry.Name())
		if !entry.IsDir() || entry.Name()[0] == '.' || dir == pc.root || !exists(dir+"/.git") {
			continue
		}
		if inUse == nil {
			inUse = slices.Concat([]string{pc.home, pc.cwd}, pc.pathDirs(), pc.dotfileTargets())
		}
		if slices.ContainsFunc(inUse, func(path string) bool { return tree.Within(path, dir) }) {
			neighbours.Spared = append(neighbours.Spared, dir)
		} else {
			rules = append(rules, denyNeighbour(dir))
		}
	}
	return rules, neighbours
}

func denyNeighbour(dir string) Rule {
	return Rule{Verb: VerbDeny, Pattern: Quote(dir), Text: "deny:" + text.ShellJoin(dir), Source: sourceOtherProjects, Soft: true}
}

// NeighbourAbove returns the directory beside the project that path is or lies in, if
// WithNeighbour would deny it on finding a repository there. Otherwise it returns "".
func (p *Policy) NeighbourAbove(path string) string {
	parent := p.Neighbours.Dir
	if parent == "" || path == parent || !tree.Within(path, parent) || tree.Within(path, p.Root) {
		return ""
	}
	name, _, _ := strings.Cut(strings.TrimPrefix(path[len(parent):], "/"), "/")
	dir := tree.Join(parent, name)
	isDenied := slices.ContainsFunc(p.indexed().byName[name], func(g *compiledRule) bool { return g.Source == sourceOtherProjects })
	if name[0] == '.' || isDenied || tree.Within(p.Home, dir) || slices.Contains(p.Neighbours.Spared, dir) {
		return ""
	}
	return dir
}

// WithNeighbour returns a copy of p that denies a repository which has appeared beside the project.
func (p *Policy) WithNeighbour(dir string) *Policy {
	out := *p
	out.Rules = slices.Concat([]Rule{denyNeighbour(dir)}, p.Rules) // first, so that any grant lifts it
	return out.Reindexed()
}

func (pc *pathContext) pathDirs() (dirs []string) {
	for dir := range strings.SplitSeq(getenv(pc.environ, "PATH"), ":") {
		if strings.HasPrefix(dir, "/") {
			dirs = appendNew(dirs, pc.resolve(dir))
		}
	}
	return dirs
}

func (pc *pathContext) dotfileTargets() (targets []string) {
	for _, dir := range []string{pc.home, configHome(pc.home, pc.environ), tree.Join(pc.home, ".local/bin")} {
		entries, _ := os.ReadDir(dir) // most of them need not exist
		for _, entry := range entries {
			if entry.Type() == fs.ModeSymlink && (dir != pc.home || entry.Name()[0] == '.') {
				targets = append(targets, pc.resolve(tree.Join(dir, entry.Name())))
			}
		}
	}
	return targets
}

func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// borrowedObjects lets the project's git read the objects that it borrows from the repositories which are denied.
func (l *loader) borrowedObjects(denied []Rule) (rules []Rule) {
	if l.repo == nil || len(denied) == 0 {
		return nil
	}
	for _, dir := range l.repo.Borrowed() {
		if slices.ContainsFunc(denied, func(r Rule) bool { return tree.Within(dir, r.Prefix()) }) {
			rules = append(rules, Rule{Verb: VerbRead, Pattern: Quote(dir), Text: "read:" + text.ShellJoin(dir), Source: sourceBuiltin})
		}
	}
	return rules
}
