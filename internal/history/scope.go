package history

import (
	"github.com/escrow/escrow/internal/gitrepo/reftable"
	"github.com/escrow/escrow/internal/tree"
)

// Scope is the part of the file system that a recording or a catch-up looks at. A nil Scope is all of it.
type Scope struct {
	paths map[string]bool // true for a directory with all that is below it
	ways  map[string]bool // the directories above those
	trees int
}

// NewScope returns an empty Scope.
func NewScope() *Scope { return &Scope{paths: map[string]bool{}, ways: map[string]bool{}} }

// Add adds a path, and with below, all that is or was below it.
func (s *Scope) Add(path string, below bool) {
	if gitDir, isList := gitDirOfList(path); isList { // a list means nothing without its tables
		s.Add(tree.Join(gitDir, reftable.Dir), true)
	}
	if s.paths[path] = s.paths[path] || below; below {
		s.trees++
	}
	for dir := tree.Parent(path); !s.ways[dir]; dir = tree.Parent(dir) {
		s.ways[dir] = true
	}
}

// Has reports whether path is in the scope.
func (s *Scope) Has(path string) bool {
	if s == nil {
		return true
	} else if _, ok := s.paths[path]; ok {
		return true
	}
	for dir := path; s.trees > 0 && dir != "/"; {
		if dir = tree.Parent(dir); s.paths[dir] {
			return true
		}
	}
	return false
}

// reaches reports whether path is in the scope, or on the way to it.
func (s *Scope) reaches(path string) bool { return s.Has(path) || s.ways[path] }
