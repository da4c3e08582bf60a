package view

import (
	"cmp"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/tree"
)

// files is the View as escrow itself reads and edits it. It follows no link, and it changes nothing but the stage.
// The plan's grants and the directories' modes do not apply to it. What is hidden stays hidden.
type files struct{ v *View }

// Files returns the View for escrow's own use.
func (v *View) Files() tree.View { return files{v} }

func (f files) ForkView() tree.View { return f }

func (files) Forget() {}

// at runs work on the entry at path, which need not exist.
func (f files) at(op, path string, work func(e *entry) error) error {
	f.v.mutex.Lock()
	defer f.v.mutex.Unlock()
	err := untilDone(func() error {
		e, err := f.v.lookup(Caller{}, path)
		if errors.Is(err, errNotPlain) {
			return unix.ENOTDIR
		} else if err != nil {
			return err
		}
		defer e.close()
		return work(&e)
	})
	if err != nil {
		return &fs.PathError{Op: op, Path: path, Err: err}
	}
	return nil
}

func (f files) atExisting(op, path string, work func(e *entry) error) error {
	return f.at(op, path, func(e *entry) error {
		if !e.exists() {
			return unix.ENOENT
		}
		return work(e)
	})
}

// edit is at for a change of a name or a file in the stage.
func (f files) edit(op, path string, work func(e *entry) error) error {
	return f.at(op, path, func(e *entry) error {
		if e.mount.kind != staged || f.v.covers.hidesStage(path) {
			return unix.EROFS
		}
		err := work(e)
		if !errors.Is(err, unix.EACCES) {
			return err
		}
		dir, _, failure := f.v.writableDir(e)
		if failure != nil {
			return err
		}
		defer unix.Close(dir)
		return withOwnersRights(dir, func() error { return work(e) })
	})
}

// describe keeps the inode number of a file that is the stage's own, which the manifest has.
func (f files) describe(e *entry) tree.Stat {
	st := e.st
	if _, isCopy := f.v.originalOf(e.path, &st); isCopy || e.concerned || e.isDir() {
		st = f.v.describe(Caller{}, e)
	}
	return tree.StatOf(&st)
}

func (f files) Stat(path string) (stat tree.Stat, err error) {
	err = f.atExisting("stat", path, func(e *entry) error {
		stat = f.describe(e)
		return nil
	})
	if tree.Missing(err) {
		return tree.Stat{}, nil
	}
	return stat, err
}

func (f files) Born(path string) (nanoseconds int64) {
	_ = f.atExisting("stat", path, func(e *entry) error { // what is not there has no such time
		nanoseconds = tree.BornOpen(e.fd)
		return nil
	})
	return nanoseconds
}

func (f files) Names(path string) (names []string, err error) {
	err = f.atExisting("list", path, func(e *entry) error {
		if !e.isDir() {
			return unix.ENOTDIR
		} else if isClosed(f.v.show(e)) {
			return unix.EACCES
		}
		found, err := f.v.names(Caller{}, e)
		for _, n := range found {
			names = append(names, n.Name)
		}
		return err
	})
	return names, err
}

func (f files) OpenFile(path string) (file *os.File, stat tree.Stat, err error) {
	err = f.atExisting("open", path, func(e *entry) (err error) {
		var fd int
		switch shown := f.v.show(e); {
		case !e.is(unix.S_IFREG):
			return tree.ErrNotRegular
		case shown.Kind == mask.Refused:
			return unix.EACCES
		case shown.Kind.HasData():
			e.st.Size = int64(len(shown.Data))
			fd, err = f.v.InMemory(shown.Data)
		default:
			fd, err = f.v.reopen(e.fd, unix.O_RDONLY)
		}
		if err == nil {
			file, stat = os.NewFile(uintptr(fd), path), tree.StatOf(&e.st)
		}
		return err
	})
	return file, stat, err
}

func (f files) Readlink(path string) (target string, err error) {
	err = f.atExisting("read link", path, func(e *entry) (err error) {
		if !e.is(unix.S_IFLNK) {
			return tree.ErrNotRegular
		}
		target, err = tree.ReadlinkAt(e.fd, "")
		return err
	})
	return target, err
}

// withDraft makes node among the drafts, for work to move into the stage.
func (f files) withDraft(node tree.Node, work func(draft string) error) error {
	drafts, err := tree.Open(f.v.own(draftsDir))
	if err != nil {
		return err
	}
	defer drafts.Close()
	draft := tree.TemporaryName()
	defer drafts.Remove("/" + draft) //nolint:errcheck // it is gone if all went well
	if err := drafts.Create("/"+draft, node); err != nil {
		return err
	}
	return work(draft)
}

func (f files) Create(path string, node tree.Node) error {
	mode := node.Mode
	if node.Type == tree.Dir {
		node.Mode |= 0o700 // or it could not be moved
	}
	err := f.withDraft(node, func(draft string) error {
		return f.edit("create", path, func(e *entry) error {
			if e.exists() {
				return unix.EEXIST
			}
			return f.v.create(e, node.Type == tree.Dir, func(dir int, name string) error { return unix.Renameat(f.v.drafts, draft, dir, name) })
		})
	})
	if err != nil || mode == node.Mode {
		return err
	}
	return f.Chmod(path, mode)
}

func (f files) Replace(path string, node tree.Node) error {
	return f.withDraft(node, func(draft string) error {
		return f.edit("replace", path, func(e *entry) error {
			if e.isDir() {
				return unix.EISDIR
			}
			dir, name, err := f.v.writableDir(e)
			if err != nil {
				return err
			}
			defer unix.Close(dir)
			if err := unix.Renameat(f.v.drafts, draft, dir, name); err != nil {
				return err
			}
			f.v.stagedDirs.forget(path)
			f.v.announce(event{path: path, mask: unix.IN_MOVED_TO})
			return nil
		})
	})
}

func (f files) Overwrite(path string, node tree.Node) error {
	if err := f.v.Stage(path); err != nil {
		return err
	}
	stage, err := tree.Open(f.v.Upper)
	if err != nil {
		return err
	}
	defer stage.Close()
	return stage.Overwrite(path, node)
}

func (f files) Chmod(path string, mode uint16) error {
	return f.edit("chmod", path, func(e *entry) error {
		if !e.exists() {
			return unix.ENOENT
		}
		return f.v.change(Caller{}, e, changeOfMode(uint32(mode)))
	})
}

func (f files) Remove(path string) error {
	err := f.edit("remove", path, func(e *entry) error {
		switch {
		case !e.exists():
			return nil
		case path == e.mount.path:
			return unix.EBUSY
		}
		return f.v.remove(Caller{}, e)
	})
	if tree.Missing(err) {
		return nil
	}
	return err
}

// between runs work on an entry that exists, and on the entry at another path of the same mount.
func (f files) between(op, from, to string, work func(from, to *entry) error) error {
	return f.edit(op, to, func(target *entry) error {
		source, err := f.v.lookup(Caller{}, from)
		defer source.close()
		switch {
		case err != nil || !source.exists():
			return unix.ENOENT
		case source.mount != target.mount:
			return unix.EXDEV
		}
		return work(&source, target)
	})
}

func (f files) Rename(path, newName string) error {
	return f.between("rename", path, tree.Join(tree.Parent(path), newName), func(from, to *entry) error {
		r := renaming{View: f.v, from: *from, to: *to}
		if err := cmp.Or(r.checkPlaces(), r.checkTypes()); err != nil || r.changesNothing() {
			return err
		}
		return r.run()
	})
}

func (f files) Link(existing, path string) error {
	return f.between("link", existing, path, func(from, to *entry) error {
		if to.exists() {
			return unix.EEXIST
		} else if from.needsCopy() {
			return f.v.copyUp(Caller{}, from, false)
		}
		return f.v.link(from, to)
	})
}

// Stage copies the host's file into the stage, and shows it with the copy's inode, as a new link to it would be.
func (v *View) Stage(path string) error {
	return files{v}.edit("stage", path, func(e *entry) error {
		if !e.is(unix.S_IFREG) {
			return tree.ErrNotRegular
		} else if e.needsCopy() {
			return v.copyUp(Caller{}, e, false)
		}
		delete(v.copies.byPath, path)
		return nil
	})
}
