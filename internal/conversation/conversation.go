// Package conversation tells this project's conversations with an agent from those of other projects.
//
// An agent keeps all its conversations in one place in the home, and its profile
// lets it use that place. [For] returns a [Filter] for the agents of one policy.
// The filter goes by the directory in which each conversation was held, which is
// in the name of its folder or near the start of its file.
package conversation

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// A place is a directory or a file in which an agent keeps something of every project.
type place struct {
	path string
	// isOwn judges an entry of a directory. With nested, it judges the files at any depth instead.
	isOwn  func(path string) bool
	nested bool
	// keepsLine is set instead for a file that has a line for each prompt.
	keepsLine func(line []byte) bool
}

// Filter knows the places of a policy's agents. It is safe for concurrent use.
type Filter struct {
	places []place
	root   string
	// projects are the directories in which, or below which, the project's conversations were held.
	projects func() []string
	// rootHoldsHome says that only the projects themselves count, since every other one is below them.
	rootHoldsHome bool
}

// For returns the Filter for p. It reads no file until it is asked about one.
func For(p *policy.Policy) *Filter {
	f := &Filter{root: p.Root, rootHoldsHome: tree.Within(p.Home, p.Root)}
	f.projects = sync.OnceValue(func() []string {
		dirs := []string{p.Root, p.Cwd}
		// An agent keeps one memory for all the worktrees of a repository.
		if repo, err := gitrepo.Open(p.Root); err == nil && filepath.Base(repo.CommonDir) == ".git" {
			dirs = append(dirs, filepath.Dir(repo.CommonDir))
		}
		return dirs
	})
	for _, rule := range p.Rules {
		dir, name := tree.Split(rule.Prefix())
		if _, isLiteral := rule.Literal(); !isLiteral {
			continue
		}
		switch profile := rule.Profile(); {
		case profile == "claude" && name == "history.jsonl":
			f.places = append(f.places, f.claudePlaces(dir)...)
		case profile == "codex" && name == "history.jsonl":
			f.places = append(f.places, f.codexPlaces(dir)...)
		case profile == "gemini" && name == "projects.json":
			f.places = append(f.places, place{path: dir + "/tmp", isOwn: f.isOwnInGemini}, place{path: dir + "/history", isOwn: f.isOwnInGemini})
		case profile != "" && name == policy.ProjectName(p.Root):
			f.places = append(f.places, place{path: dir, isOwn: func(path string) bool { return path == rule.Prefix() }})
		}
	}
	return f
}

func (f *Filter) placeOf(path string) *place {
	for i := range f.places {
		if tree.Within(path, f.places[i].path) {
			return &f.places[i]
		}
	}
	return nil
}

// Holds reports whether path is in one of the places. It reads no file.
func (f *Filter) Holds(path string) bool { return f.placeOf(path) != nil }

// IsOthers reports whether the host's path belongs to another project.
func (f *Filter) IsOthers(path string, isDir bool) bool {
	place := f.placeOf(path)
	switch {
	case place == nil || place.path == path || place.isOwn == nil:
		return false
	case place.nested:
		return !isDir && !place.isOwn(path)
	}
	entry, _, _ := strings.Cut(path[len(place.path)+1:], "/")
	return !place.isOwn(tree.Join(place.path, entry))
}

// Others lists the topmost of the host's paths that belong to other projects.
func (f *Filter) Others() (others []string) {
	for _, place := range f.places {
		if place.isOwn == nil {
			continue
		}
		for _, path := range entriesOf(place.path, place.nested) {
			if !place.isOwn(path) {
				others = append(others, path)
			}
		}
	}
	return others
}

// entriesOf lists a directory. With nested, it lists the files at any depth instead.
func entriesOf(dir string, nested bool) (paths []string) {
	entries, _ := os.ReadDir(dir) // the agent may never have run
	for _, entry := range entries {
		if path := tree.Join(dir, entry.Name()); nested && entry.IsDir() {
			paths = append(paths, entriesOf(path, true)...)
		} else {
			paths = append(paths, path)
		}
	}
	return paths
}

// Dirs lists the directories whose files are judged one by one.
func (f *Filter) Dirs() (dirs []string) {
	for _, place := range f.places {
		if place.nested {
			dirs = append(dirs, place.path)
		}
	}
	return dirs
}

// PromptLogs lists the files that have a line for each prompt of every project.
func (f *Filter) PromptLogs() (paths []string) {
	for _, place := range f.places {
		if place.keepsLine != nil {
			paths = append(paths, place.path)
		}
	}
	return paths
}

// IsPromptLog reports whether path is one of the PromptLogs.
func (f *Filter) IsPromptLog(path string) bool {
	place := f.placeOf(path)
	return place != nil && place.path == path && place.keepsLine != nil
}

// OwnLines returns this project's part of one of the PromptLogs.
func (f *Filter) OwnLines(path string, data []byte) []byte {
	own, keeps := []byte{}, f.placeOf(path).keepsLine
	for line := range bytes.Lines(data) {
		if keeps(line) {
			own = append(own, line...)
		}
	}
	return own
}

// isProjects reports whether an agent that worked in dir worked in this project, or in a sandbox's copy of it.
func (f *Filter) isProjects(dir string) bool {
	if _, real, inCopy := strings.Cut(dir, "/copy"+f.root); inCopy {
		dir = f.root + real
	}
	return slices.ContainsFunc(f.projects(), func(project string) bool { return dir == project || !f.rootHoldsHome && tree.Within(dir, project) })
}
