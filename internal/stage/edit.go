package stage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/escrow/escrow/internal/tree"
)

func (o *area) edited() *tree.Tree {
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
	files := o.edited()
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

// clear removes path. In the upper layer, whiteouts do not count as a directory's contents.
func (o *area) clear(path string) error {
	err := o.edited().Remove(path)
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

// Hide makes the sandbox see nothing at path. A directory must be empty.
func (o *Overlay) Hide(path string) error {
	if o.mounted() {
		return o.view.Remove(path)
	}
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
	files := o.edited()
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

const setAsideDir = "set-aside"

// SetAside moves paths out of an idle stage, keeping them for BringBack until the next SetAside.
func (o *area) SetAside(paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	if err := o.dropSetAside(); err != nil {
		return err
	}
	// On a full disk there is no room to keep them, and dropping them is the point.
	for _, path := range paths {
		if _, err := o.openUp(tree.Parent(path)); err != nil {
			return err
		}
		if _, err := o.openUp(path); err != nil {
			return err
		}
		delete(o.unlocked, path)
		kept := filepath.Join(o.dir, setAsideDir, path)
		if os.MkdirAll(filepath.Dir(kept), 0o700) != nil || o.upper.MoveOut(path, kept) != nil {
			if err := o.upper.RemoveAll(path); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *area) dropSetAside() error { return RemoveAll(filepath.Join(o.dir, setAsideDir)) }

// Empty removes everything from an idle stage.
func (o *area) Empty() error {
	names, err := o.upper.Names("/")
	for _, name := range names {
		err = errors.Join(err, o.upper.RemoveAll("/"+name))
	}
	return errors.Join(err, o.dropSetAside())
}

// BringBack returns to an idle stage what SetAside took, except where something else is staged now.
func (o *area) BringBack(paths []string) error {
	for _, path := range paths {
		kept := filepath.Join(o.dir, setAsideDir, path)
		if _, err := os.Lstat(kept); err != nil {
			continue
		}
		if stat, err := o.Stat(path); err != nil || stat.Type != tree.Absent {
			continue
		}
		if err := o.MakeDirs(tree.Parent(path)); err != nil {
			return err
		}
		if err := o.upper.MoveIn(kept, path); err != nil {
			return err
		}
	}
	return nil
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
