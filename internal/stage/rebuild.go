package stage

import (
	"errors"
	"slices"

	"github.com/escrow/escrow/internal/tree"
)

// ListsWrongly reports whether a live sandbox has a directory at path that lists
// other names than the host's and the stage's together. The overlay then still uses
// a directory that the host has removed or moved away, because a process is in it.
func (o *Overlay) ListsWrongly(path string) bool {
	if seen, _ := o.view.Stat(path); seen.Type != tree.Dir {
		return false
	}
	if replaced, _ := o.replaced(path); replaced {
		return false // it is the stage's own
	}
	wanted := map[string]bool{}
	names, _ := o.host.Names(path)
	for _, name := range names {
		wanted[name] = true
	}
	names, _ = o.upper.Names(path)
	for _, name := range names {
		staged, _ := o.upper.Stat(tree.Join(path, name))
		if wanted[name] = true; staged.Whiteout {
			delete(wanted, name)
		}
	}
	listed, err := o.view.Names(path)
	return err != nil || len(listed) != len(wanted) || slices.ContainsFunc(listed, func(name string) bool { return !wanted[name] })
}

// Rebuild replaces a directory of a live stage with one that holds only what is staged in it,
// and owes nothing to the host's. It returns the paths of what it made or moved.
func (o *Overlay) Rebuild(path string) (rebuilt []string, err error) {
	parent, name := tree.Split(path)
	// This place tells Mend where the files came from.
	holder := tree.Join(parent, tree.TemporaryName())
	if err := o.view.Create(holder, tree.Node{Type: tree.Dir, Mode: 0o700}); err != nil {
		return nil, err
	}
	draft := tree.Join(holder, name)
	if err = o.moveStaged(path, draft, &rebuilt); err == nil {
		err = o.view.RemoveAll(path)
	}
	o.view.Forget()
	if err == nil {
		err = o.view.Move(draft, path)
	}
	if err != nil {
		// The holder goes only once it is empty again.
		if failure := o.moveStaged(draft, path, new([]string)); failure != nil {
			return nil, errors.Join(err, failure)
		}
		return nil, errors.Join(err, o.view.RemoveAll(holder))
	}
	return rebuilt, o.view.Remove(holder)
}

// moveStaged moves the staged files of a directory one by one, which keeps the inodes that are open for writing.
func (o *Overlay) moveStaged(from, to string, moved *[]string) error {
	seen, err := o.view.Stat(from)
	if err != nil || seen.Type != tree.Dir {
		return err
	}
	if existing, _ := o.view.Stat(to); existing.Type != tree.Dir {
		if err := o.view.Create(to, tree.Node{Type: tree.Dir, Mode: seen.Mode}); err != nil {
			return err
		}
	}
	*moved = append(*moved, from)
	names, _ := o.upper.Names(from) // nothing may be staged in it
	for _, name := range names {
		child := tree.Join(from, name)
		switch staged, _ := o.upper.Stat(child); {
		case staged.Whiteout:
		case staged.Type == tree.Dir:
			err = o.moveStaged(child, tree.Join(to, name), moved)
		default:
			*moved = append(*moved, child)
			err = o.view.Move(child, tree.Join(to, name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
