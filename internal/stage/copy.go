package stage

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/escrow/escrow/internal/tree"
)

// Copy is a stage for a sandbox that has no mounts: it works in the stage's own
// directory, which holds a copy of all that it may change.
//
// Where the host has something that is not copied, the Copy has a host link: a
// symbolic link whose target is its own path, which leads to the host's. On the
// host such a link would lead to itself, so no file is mistaken for one.
// Walk and Stat pass over host links.
type Copy struct {
	*area
	prefix Prefix
}

// Prefix is where the sandbox has the Copy.
func (c *Copy) Prefix() Prefix { return c.prefix }

// Attach says that a sandbox works in the Copy.
func (c *Copy) Attach() { c.live = true }

// Walk visits everything below dir. Finish must follow.
func (c *Copy) Walk(dir string, visit tree.Visitor) error {
	return c.area.Walk(dir, func(path []byte, stat tree.Stat) bool {
		if stat.Type == tree.Symlink && stat.Size == int64(len(path)) {
			if target, _ := os.Readlink(c.root() + string(path)); target == string(path) {
				return false
			}
		}
		return visit(path, stat)
	})
}

// Stat describes what the Copy holds at path.
func (c *Copy) Stat(path string) (tree.Stat, error) {
	stat, err := c.area.Stat(path)
	if c.isHostLink(path, stat) {
		return tree.Stat{}, nil
	}
	return stat, err
}

func (c *Copy) isHostLink(path string, stat tree.Stat) bool {
	if stat.Type != tree.Symlink || stat.Size != int64(len(path)) {
		return false
	}
	target, _ := c.upper.Readlink(path)
	return target == path
}

// IsHostLink reports whether the Copy has a host link at path.
func (c *Copy) IsHostLink(path string) bool {
	stat, _ := c.area.Stat(path)
	return c.isHostLink(path, stat)
}

// AddHostLink puts a host link at path, unless something is there.
func (c *Copy) AddHostLink(path string) error {
	if stat, err := c.area.Stat(path); err != nil || stat.Type != tree.Absent {
		return err
	}
	if err := c.MakeDirs(tree.Parent(path)); err != nil {
		return err
	}
	return c.upper.Create(path, tree.Node{Type: tree.Symlink, Target: path})
}

// RemoveHostLinks removes the host links in dir, but for those to keep.
func (c *Copy) RemoveHostLinks(dir string, keep func(path string) bool) (err error) {
	names, _ := c.upper.Names(dir) // it may not be a directory
	for _, name := range names {
		if path := tree.Join(dir, name); !keep(path) && c.IsHostLink(path) {
			err = errors.Join(err, c.area.Release(path))
		}
	}
	return err
}

// Release removes path. A directory must hold nothing but host links.
func (c *Copy) Release(path string) error {
	err := c.area.Release(path)
	if !tree.NotEmpty(err) {
		return err
	}
	if err := c.RemoveHostLinks(path, func(string) bool { return false }); err != nil {
		return err
	}
	return c.area.Release(path)
}

// Prefix is the directory of a session's Copy: the sandbox finds a host path below it.
type Prefix string

// PrefixIn returns the Prefix for a session's directory, which holds no link.
func PrefixIn(dir string) Prefix { return Prefix(filepath.Join(dir, string(CopyKind))) }

// Inside is where the Copy has a host path.
func (p Prefix) Inside(path string) string { return string(p) + strings.TrimSuffix(path, "/") }

// Real is the host path that a path in the Copy stands for. Any other is returned as it is.
func (p Prefix) Real(path string) (_ string, inCopy bool) {
	if p == "" || !tree.Within(path, string(p)) {
		return path, false
	}
	return "/" + strings.TrimPrefix(path[len(p):], "/"), true
}
