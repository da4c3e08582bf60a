package stage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// Scratch files have no history, so a discard keeps the files themselves: in a
// directory named after its number, below setAsideDir, that mirrors the host's paths.
const setAsideDir = "discarded"

// SetAsidePath is where a session's directory has the scratch files that an operation dropped.
func SetAsidePath(sessionDir string, operation int) string {
	return filepath.Join(sessionDir, setAsideDir, strconv.Itoa(operation))
}

// setAsideNumbers lists, in order, the operations that have set files aside.
func setAsideNumbers(sessionDir string) (numbers []int) {
	entries, _ := os.ReadDir(filepath.Join(sessionDir, setAsideDir)) // most sessions have none
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// TrashSetAside moves to the trash the scratch files of the chosen operations. If the disk is too full for that, it deletes them.
func TrashSetAside(sessionDir string, chosen func(operation int) bool) (err error) {
	for _, number := range setAsideNumbers(sessionDir) {
		if !chosen(number) {
			continue
		}
		dir, trash := SetAsidePath(sessionDir, number), TrashPath(sessionDir)
		if os.MkdirAll(trash, 0o700) != nil || os.Rename(dir, filepath.Join(trash, tree.TemporaryName())) != nil {
			err = errors.Join(err, RemoveAll(dir))
		}
	}
	return err
}

// SetAside keeps paths for BringBack under an operation's number, or with 0 does not keep them.
// They leave an idle stage. A live one keeps them too, for the caller to remove.
func (o *area) SetAside(operation int, paths []string) error {
	for _, path := range paths {
		if _, err := o.openUp(tree.Parent(path)); err != nil {
			return err
		}
		kept := filepath.Join(SetAsidePath(o.dir, operation), path)
		// On a full disk there is no room to keep them, and dropping them is the point.
		keeps := operation != 0 && os.MkdirAll(filepath.Dir(kept), 0o700) == nil
		var err error
		if o.live && keeps {
			err = o.linkOut(path, kept)
		} else if !o.live {
			err = o.moveOut(path, kept, keeps)
		}
		if err != nil && !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) {
			return err
		}
	}
	return nil
}

func (o *area) moveOut(path, kept string, keeps bool) error {
	if _, err := o.openUp(path); err != nil {
		return err
	}
	delete(o.unlocked, path)
	if keeps && o.upper.MoveOut(path, kept) == nil {
		return nil
	}
	return o.upper.RemoveAll(path)
}

// linkOut gives each file at and below path a second name below kept. That takes no space, and keeps later writes to an open file.
func (o *area) linkOut(path, kept string) error {
	session, err := tree.Open(filepath.Dir(kept))
	if err != nil {
		return err
	}
	defer session.Close()
	return o.linkTree(path, session, "/"+filepath.Base(kept))
}

func (o *area) linkTree(path string, to *tree.Tree, kept string) error {
	stat, err := o.openUp(path)
	switch {
	case err != nil || stat.Type == tree.Absent:
		return err
	case stat.Type != tree.Dir:
		err = across(o.upper, path, to, kept, func(fromDir int, from string, toDir int, to string) error {
			return unix.Linkat(fromDir, from, toDir, to, 0)
		})
		if tree.Missing(err) || errors.Is(err, fs.ErrExist) {
			return nil
		}
		return err
	}
	if err := to.Create(kept, tree.Node{Type: tree.Dir, Mode: stat.Mode | 0o700}); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	names, _ := o.upper.Names(path) // the sandbox may have removed it just now
	for _, name := range names {
		if err := o.linkTree(tree.Join(path, name), to, tree.Join(kept, name)); err != nil {
			return err
		}
	}
	return nil
}

// across runs a system call on a path of one tree and a path of another.
func across(from *tree.Tree, fromPath string, to *tree.Tree, toPath string, call func(fromDir int, fromName string, toDir int, toName string) error) error {
	fromDir, fromName, err := from.At(fromPath)
	if err != nil {
		return err
	}
	toDir, toName, err := to.At(toPath)
	if err != nil {
		return err
	}
	if err := call(fromDir, fromName, toDir, toName); err != nil {
		return &fs.PathError{Op: "move", Path: fromPath, Err: err}
	}
	return nil
}

// BringBack returns to the stage what was set aside under any number above operations, and lists
// the topmost paths that came back. Where the sandbox has since written the same file, that one stays.
// isScratch tells a directory that was set aside from one that only leads to some.
func (o *area) BringBack(operations int, isScratch func(dir string) bool) (restored []string, err error) {
	undone := slices.DeleteFunc(setAsideNumbers(o.dir), func(number int) bool { return number <= operations })
	for _, number := range slices.Backward(undone) {
		dir := SetAsidePath(o.dir, number)
		kept, err := tree.Open(dir)
		if err != nil {
			return restored, err
		}
		r := restorer{area: o, kept: kept, isScratch: isScratch}
		err = r.restoreEntries("/")
		restored = append(restored, r.restored...)
		if kept.Close(); err != nil {
			return restored, err
		} else if err := RemoveAll(dir); err != nil {
			return restored, err
		}
	}
	return restored, nil
}

// restorer brings back what one operation set aside.
type restorer struct {
	*area
	kept      *tree.Tree
	isScratch func(dir string) bool
	restored  []string
}

func (r *restorer) restoreEntries(dir string) error {
	names, err := r.kept.Names(dir)
	for i := 0; i < len(names) && err == nil; i++ {
		err = r.restore(tree.Join(dir, names[i]))
	}
	return err
}

func (r *restorer) restore(path string) error {
	stat, err := r.kept.Stat(path)
	if err != nil {
		return err
	}
	staged, err := r.Stat(path)
	if err != nil {
		return err
	}
	onHost, _ := r.host.Stat(path)
	// A live discard leaves copies of the host's files, and a copy has those anyway.
	vacant := staged.Type == tree.Absent || staged.Type == onHost.Type && staged.Size == onHost.Size && staged.Modified == onHost.Modified
	switch {
	case stat.Type == tree.Dir && (staged.Type == tree.Dir || staged.Type == tree.Absent):
		return r.restoreDir(path, stat, staged.Type == tree.Absent)
	case !vacant || stat.Type == tree.Dir:
		return nil
	case stat.Whiteout && r.mounted():
		return tree.RemoveAll(r.view, path)
	case staged.Type == tree.Dir || stat.Whiteout && r.kind == CopyKind || stat.Type == tree.Special && !stat.Whiteout:
		return nil
	}
	r.restored = append(r.restored, path)
	if err := r.MakeDirs(tree.Parent(path)); err != nil {
		return err
	} else if !r.mounted() {
		return across(r.kept, path, r.upper, path, unix.Renameat)
	}
	// The kernel would not notice a file that was moved into a mounted layer.
	node, err := r.kept.CopyOf(path, stat)
	if err != nil {
		return err
	}
	return r.Put(path, node)
}

func (r *restorer) restoreDir(path string, stat tree.Stat, isNew bool) error {
	if err := r.kept.Chmod(path, stat.Mode|0o700); err != nil {
		return err
	}
	isNew = isNew && r.isScratch(path)
	if onHost, _ := r.host.Stat(path); isNew && !r.mounted() && r.kind == OverlayKind && (onHost.Type != tree.Dir || Opaque(r.kept, path)) {
		r.restored = append(r.restored, path)
		if err := r.MakeDirs(tree.Parent(path)); err != nil {
			return err
		}
		return errors.Join(across(r.kept, path, r.upper, path, unix.Renameat), r.upper.Chmod(path, stat.Mode))
	} else if isNew && onHost.Type != tree.Dir {
		r.restored = append(r.restored, path)
		if err := r.Put(path, tree.Node{Type: tree.Dir, Mode: stat.Mode | 0o700}); err != nil {
			return err
		}
	}
	return r.restoreEntries(path)
}
