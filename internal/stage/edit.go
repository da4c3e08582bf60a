package stage

import (
	"errors"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// View is the tree that a live sandbox sees, and else the staged files. Edits go to it.
func (o *area) View() tree.View {
	if o.mounted() {
		return o.view
	}
	return o.upper
}

// Put makes the sandbox see node at path. A directory in the way must be empty.
func (o *area) Put(path string, node tree.Node) error {
	if err := o.MakeDirs(tree.Parent(path)); err != nil {
		return err
	}
	files := o.View()
	existing, err := files.Stat(path)
	if err != nil {
		return err
	}
	delete(o.unlocked, path)
	if existing.Type == tree.Dir && node.Type == tree.Dir {
		return files.Chmod(path, node.Mode)
	}
	if existing.Type == tree.Dir || node.Type == tree.Dir {
		if err := o.clear(path); err != nil {
			return err
		}
		return files.Create(path, node)
	}
	return files.Replace(path, node)
}

// Overwrite gives the file at path the contents of node, and keeps its inode.
func (o *area) Overwrite(path string, node tree.Node) error { return o.View().Overwrite(path, node) }

// AddName makes path another name of the staged file at existing.
func (o *area) AddName(existing, path string) error {
	dir, name := tree.Split(path)
	if err := o.MakeDirs(dir); err != nil {
		return err
	}
	files, draft := o.View(), tree.Join(dir, tree.TemporaryName())
	if _, err := o.Stat(existing); err != nil { // which opens the way to it
		return err
	} else if err := files.Link(existing, draft); err != nil {
		return err
	}
	return errors.Join(files.Rename(draft, name), files.Remove(draft))
}

// ReleaseDeletions drops a directory from an idle stage if it holds only deletions.
func (o *Overlay) ReleaseDeletions(dir string) error { return o.clear(dir) }

// Remove makes a live sandbox see nothing at path. With announce, its file watchers hear of that even if it sees nothing there already.
func (o *Overlay) Remove(path string, announce bool) error {
	if seen, _ := o.view.Stat(path); announce && seen.Type == tree.Absent {
		// Until it is removed again, opening this link fails as if nothing were there.
		_ = o.view.Create(path, tree.Node{Type: tree.Symlink, Target: tree.TemporaryName()})
	}
	err := o.view.Remove(path)
	if seen, _ := o.view.Stat(path); err == nil && seen.Type == tree.Dir {
		return unix.ENOTEMPTY // see ListsWrongly: the kernel cannot remove such a directory
	}
	return err
}

// clear removes path. In the upper layer, whiteouts do not count as a directory's contents.
func (o *area) clear(path string) error {
	err := o.View().Remove(path)
	if o.mounted() || !tree.NotEmpty(err) {
		return err
	}
	if _, err := o.openUp(path); err != nil {
		return err
	}
	names, err := o.upper.Names(path)
	if err != nil {
		return err
	}
	for _, name := range names {
		if stat, _ := o.upper.Stat(tree.Join(path, name)); stat.Whiteout {
			if err := o.upper.Remove(tree.Join(path, name)); err != nil {
				return err
			}
		}
	}
	return o.upper.Remove(path)
}

// Hide makes the next sandbox see nothing at path in an idle stage. A directory must be empty.
func (o *Overlay) Hide(path string) error {
	staged, err := o.Stat(path)
	if err != nil {
		return err
	}
	onHost, err := o.host.Stat(path)
	covered := onHost.Type != tree.Absent || err != nil
	if covered && staged.Whiteout || !covered && staged.Type == tree.Absent {
		return nil
	}
	if err := o.MakeDirs(tree.Parent(path)); err != nil {
		return err
	}
	if err := o.clear(path); err != nil || !covered {
		return err
	}
	return makeWhiteout(o.upper, path)
}

// Release drops path from a stage that is not mounted. A directory must be empty.
func (o *area) Release(path string) error {
	if stat, err := o.Stat(path); err != nil || stat.Type == tree.Absent {
		return err
	}
	if _, err := o.openUp(tree.Parent(path)); err != nil {
		return err
	}
	err := o.upper.Remove(path)
	if err == nil {
		delete(o.unlocked, path)
	}
	return err
}

// MakeDirs makes sure of a directory at path, with the host's modes on the way.
func (o *area) MakeDirs(path string) error {
	if path == "/" {
		return nil
	}
	files := o.View()
	stat, err := files.Stat(path)
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	if stat.Type != tree.Dir {
		if err := o.MakeDirs(tree.Parent(path)); err != nil {
			return err
		}
		if stat, err = files.Stat(path); err != nil {
			return err
		}
	}
	if stat.Type != tree.Dir {
		node := tree.Node{Type: tree.Dir, Mode: 0o755}
		if onHost, _ := o.host.Stat(path); onHost.Type == tree.Dir {
			node.Mode, node.Modified = onHost.Mode, onHost.Modified
		}
		if stat.Type != tree.Absent {
			err = files.Remove(path)
		}
		if err = errors.Join(err, files.Create(path, node)); err != nil {
			return err
		}
		stat.Mode = node.Mode
	}
	o.unlock(o.upper, path, stat)
	return nil
}

// Empty removes everything from an idle stage.
func (o *area) Empty() error {
	names, err := o.upper.Names("/")
	for _, name := range names {
		err = errors.Join(err, o.upper.RemoveAll("/"+name))
	}
	return errors.Join(err, RemoveAll(filepath.Join(o.dir, setAsideDir)))
}

// RemoveAll removes a directory of escrow's own, whatever modes the sandbox left in it.
func RemoveAll(dir string) error {
	parent, err := tree.Open(filepath.Dir(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer parent.Close()
	return parent.RemoveAll("/" + filepath.Base(dir))
}
