package workspace

import (
	"maps"
	"slices"

	"github.com/escrow/escrow/internal/gitmerge"
	"github.com/escrow/escrow/internal/gitrepo/reftable"
	"github.com/escrow/escrow/internal/tree"
)

// Scope is the part of the file system that a recording or a catch-up looks at. A nil Scope is all of it.
type Scope struct {
	paths    map[string]bool // true for a directory with all that is below it
	parents  map[string]bool // the directories above those
	hasTrees bool
}

// NewScope returns an empty Scope.
func NewScope() *Scope { return &Scope{paths: map[string]bool{}, parents: map[string]bool{}} }

// Add adds a path, and with below, all that is or was below it.
func (s *Scope) Add(path string, below bool) {
	if gitDir, isList := gitmerge.GitDirOfList(path); isList { // a list of reftables means nothing without its tables
		s.Add(tree.Join(gitDir, reftable.Dir), true)
	}
	s.paths[path] = s.paths[path] || below
	s.hasTrees = s.hasTrees || below
	for dir := tree.Parent(path); !s.parents[dir]; dir = tree.Parent(dir) {
		s.parents[dir] = true
	}
}

// Has reports whether path is in the scope.
func (s *Scope) Has(path string) bool {
	if s == nil {
		return true
	}
	if _, named := s.paths[path]; named {
		return true
	}
	for dir := path; s.hasTrees && dir != "/"; {
		dir = tree.Parent(dir)
		if s.paths[dir] {
			return true
		}
	}
	return false
}

// Reaches reports whether path is in the scope, or on the way to it.
func (s *Scope) Reaches(path string) bool { return s.Has(path) || s.parents[path] }

// Named lists the paths that were added, and the directories above them.
func (s *Scope) Named() []string {
	return slices.AppendSeq(slices.Collect(maps.Keys(s.paths)), maps.Keys(s.parents))
}
