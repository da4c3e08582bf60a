package commit

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync/atomic"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/tree"
)

// swap replaces what the host has at a path with what was built beside it.
// How far it got can be read off the file system, so each direction can be repeated.
type swap struct {
	path     string
	name     string // of the temporary
	old, new tree.Stat
}

var errHostChanged = errors.New("changed on the host during the commit")

func (s *swap) temporary() string { return tree.Join(tree.Parent(s.path), s.name) }

// aside is where the old entry waits, unless an exchange left it at the temporary name.
func (s *swap) aside() string { return s.temporary() + ".old" }

// same ignores the status change time, which a rename sets.
func same(a, b tree.Stat) bool {
	if a.Type == tree.Dir {
		return b.Type == tree.Dir && a.Inode == b.Inode
	}
	return a.Type == b.Type && a.Inode == b.Inode && a.Size == b.Size && a.Modified == b.Modified && a.Mode == b.Mode
}

// position says whether the new entry is in place, and where the old one is if it has left.
func (s *swap) position(host *tree.Tree) (placed bool, oldAt string, err error) {
	temporary, err := host.Stat(s.temporary())
	if err != nil {
		return false, "", err
	}
	aside, err := host.Stat(s.aside())
	placed = s.new.Type != tree.Absent && temporary.Inode != s.new.Inode
	if placed && temporary.Type == tree.Absent {
		// Someone may have cleaned the temporary away instead.
		now, _ := host.Stat(s.path)
		placed = same(now, s.new)
	}
	switch {
	case aside.Type != tree.Absent:
		oldAt = s.aside()
	case placed && temporary.Type != tree.Absent:
		oldAt = s.temporary()
	}
	return placed, oldAt, err
}

func (s *swap) forward(host *tree.Tree, planned int64) error {
	placed, oldAt, err := s.position(host)
	if err != nil {
		return err
	}
	if built, _ := host.Stat(s.temporary()); !placed && built.Type != s.new.Type {
		return fmt.Errorf("%s %w", s.path, errHostChanged)
	}
	_, name := tree.Split(s.path)
	if s.old.Type != tree.Absent && oldAt == "" && !placed {
		if !untouched(host, s.path, s.old, planned) {
			return fmt.Errorf("%s %w", s.path, errHostChanged)
		}
		err = errors.ErrUnsupported
		if s.new.Type != tree.Absent {
			oldAt, err = s.temporary(), host.Exchange(s.path, s.name)
			placed = err == nil
		}
		if errors.Is(err, errors.ErrUnsupported) {
			oldAt, err = s.aside(), host.RenameNew(s.path, s.name+".old")
		}
	}
	if err == nil && s.new.Type != tree.Absent && !placed {
		err = host.RenameNew(s.temporary(), name)
	}
	// Only now that it has left can nobody else write to the old entry by its name.
	if errors.Is(err, fs.ErrExist) || tree.Missing(err) || err == nil && oldAt != "" && !untouched(host, oldAt, s.old, planned) {
		return fmt.Errorf("%s %w", s.path, errHostChanged)
	}
	return err
}

// back reverses forward. What the user has changed since it was placed stays,
// with the old entry beside it. Whatever cannot be as it was gets a remark.
func (s *swap) back(host *tree.Tree, built int64) (remark string, err error) {
	placed, oldAt, err := s.position(host)
	if err != nil || s.addsObjects() {
		return "", err
	}
	if placed && s.old.Type != tree.Absent && oldAt == "" {
		return s.path + " stays as committed, because its old version was removed", nil
	}
	if placed && untouched(host, s.path, s.new, built) {
		if oldAt == s.temporary() {
			return "", host.Exchange(s.path, s.name)
		}
		if err := host.RenameNew(s.path, s.name); err != nil {
			return "", err
		}
	}
	if oldAt == "" {
		return "", nil
	}
	dir, name := tree.Split(s.path)
	if err := host.RenameNew(oldAt, name); !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	name = name[:min(len(name), 200)] + ".before" + s.name
	return fmt.Sprintf("%s stays as you edited it, with its old version at %s", s.path, tree.Join(dir, name)), host.RenameNew(oldAt, name)
}

// addsObjects reports whether the swap only gives a repository more objects, which the user may have built on since.
func (s *swap) addsObjects() bool {
	_, rel, internal := gitrepo.Split(s.path)
	isFanOut := s.new.Type == tree.Dir && strings.HasSuffix(tree.Parent(s.path), "/objects")
	return internal && s.old.Type == tree.Absent && (isFanOut || gitrepo.Classify(rel) == gitrepo.Object)
}

// untouched reports whether path is still what was seen, with nothing in it written since then.
func untouched(host *tree.Tree, path string, seen tree.Stat, since int64) bool {
	written := func(stat tree.Stat) bool { return stat.Modified >= since && stat.StatusChange >= since }
	now, err := host.Stat(path)
	if err != nil || !same(now, seen) || now.Type != tree.Dir {
		return err == nil && same(now, seen)
	}
	var touched atomic.Bool
	err = host.Walk(path, func(_ []byte, stat tree.Stat) bool {
		if written(stat) {
			touched.Store(true)
		}
		return stat.Mode&0o500 == 0o500
	})
	return (err == nil || errors.Is(err, fs.ErrPermission)) && !touched.Load() && now.Modified == seen.Modified
}
