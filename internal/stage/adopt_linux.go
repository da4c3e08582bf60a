package stage

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// AdoptDir rebuilds a host directory in the upper layer of a live stage, so
// that it can be renamed: an unprivileged overlay refuses to rename any other.
// The sandbox sees the same tree before and after, and after a failure.
// If the directory is a layer of its own, detach takes that away once it is empty.
// copying is told of each entry before anything is moved.
func (o *Overlay) AdoptDir(path string, detach func() error, copying func(path string)) error {
	defer o.Finish() //nolint:errcheck // a live stage has no modes to put back
	if seen, err := o.mounts.Stat(path); err != nil || seen.Type != tree.Dir {
		return err
	}
	onHost, _ := o.host.Stat(path)
	staged, _ := o.upper.Stat(path)
	if replaced, _ := o.replaced(path); replaced || onHost.Type != tree.Dir && staged.Type == tree.Dir {
		return nil
	}
	// Check first: what cannot be moved must not be half moved.
	if err := o.checkMovable(path, detach != nil, copying); err != nil {
		return err
	}
	parent, name := tree.Split(path)
	// This place tells RollBackInterruptedRenames where the files came from.
	holder := tree.Join(parent, tree.TemporaryName())
	if err := o.mounts.Create(holder, tree.Node{Type: tree.Dir, Mode: 0o700}); err != nil {
		return err
	}
	rebuilt := tree.Join(holder, name)
	mover := mover{from: o.mounts, to: o.mounts.Fork(), top: path, detach: detach}
	defer mover.to.Forget()
	err := mover.move(path, rebuilt)
	if err == nil {
		err = mover.rename(rebuilt, path)
	}
	if err != nil {
		err = errors.Join(err, mover.move(rebuilt, path))
	}
	return errors.Join(err, o.mounts.Remove(holder))
}

// checkMovable fails if there is a mount, and so perhaps a mask, at or below path.
func (o *Overlay) checkMovable(path string, ownLayer bool, visit func(path string)) error {
	dir, name, err := o.mounts.At(path)
	if err != nil {
		return err
	}
	var st unix.Statx_t
	if err := unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE, &st); err != nil {
		return err
	}
	if st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 && !ownLayer {
		return unix.EBUSY
	}
	visit(path)
	if st.Mode&unix.S_IFMT != unix.S_IFDIR {
		return nil
	}
	names, err := o.mounts.Names(path)
	for _, name := range names {
		if err == nil {
			err = o.checkMovable(tree.Join(path, name), false, visit)
		}
	}
	return err
}

// mover moves a tree by renaming its files one by one, which keeps the inodes
// that are open for writing.
type mover struct {
	from, to *tree.Tree
	top      string
	detach   func() error
}

func (m mover) move(from, to string) error {
	stat, err := m.from.Stat(from)
	if err != nil || stat.Type == tree.Absent {
		return err
	}
	err = m.rename(from, to)
	switch {
	case (errors.Is(err, unix.EOVERFLOW) || errors.Is(err, unix.EXDEV)) && stat.Type != tree.Dir:
		return m.copyThenRemove(from, to, stat)
	case stat.Type != tree.Dir || !errors.Is(err, unix.EXDEV) && !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.EBUSY):
		return err
	}
	if err := m.to.Create(to, tree.Node{Type: tree.Dir, Mode: stat.Mode}); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	names, err := m.from.Names(from)
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if err := m.move(tree.Join(from, name), tree.Join(to, name)); err != nil {
			return err
		}
	}
	if from == m.top && m.detach != nil {
		m.from.Forget()
		if err := m.detach(); err != nil {
			return err
		}
	}
	return errors.Join(m.to.SetModified(to, stat.Modified), m.from.Remove(from))
}

func (m mover) rename(from, to string) error {
	fromDir, fromName, err := m.from.At(from)
	if err != nil {
		return err
	}
	toDir, toName, err := m.to.At(to)
	if err != nil {
		return err
	}
	return unix.Renameat2(fromDir, fromName, toDir, toName, unix.RENAME_NOREPLACE)
}

func (m mover) copyThenRemove(from, to string, stat tree.Stat) error {
	node, err := m.from.CopyOf(from, stat)
	if err == nil {
		err = m.to.Replace(to, node)
	}
	if err != nil {
		return err
	}
	return m.from.Remove(from)
}

// AdoptFile replaces a host file whose owner or group the sandbox cannot map
// with a staged copy, because the kernel refuses to copy up such a file.
func (o *Overlay) AdoptFile(path string) error {
	defer o.Finish() //nolint:errcheck // a live stage has no modes to put back
	stat, err := o.mounts.Stat(path)
	own := int(stat.UID) == os.Getuid()
	if err != nil || stat.Type == tree.Absent || stat.Type == tree.Dir || own && int(stat.GID) == os.Getgid() {
		return err
	}
	dir, name, err := o.mounts.At(path)
	if err != nil {
		return err
	}
	// Somebody else's file stays read-only unless the user could write it.
	if !own && unix.Faccessat(dir, name, unix.W_OK, 0) != nil {
		return nil
	}
	node, err := o.mounts.CopyOf(path, stat)
	if err != nil {
		return err
	}
	return o.Put(path, node)
}

// OwnsInode reports whether the sandbox sees a file with the inode number of its staged copy. A
// file that was copied up keeps the host's number for a while, but a new link to it has the copy's.
// It may overlap any other method.
func (o *Overlay) OwnsInode(path string) bool {
	view, upper := o.view.ForkView(), o.upper.Fork()
	defer view.Forget()
	defer upper.Forget()
	staged, _ := upper.Stat(path)
	return staged.Type == tree.File && (staged.Names > 1 || !CopiedUp(upper, path) || inode(view, path) == staged.Inode)
}

func inode(files tree.View, path string) uint64 {
	stat, _ := files.Stat(path)
	return stat.Inode
}

// GiveOwnInode makes OwnsInode true, by replacing the file with a copy. One that is open for writing stays.
func (o *Overlay) GiveOwnInode(path string) error {
	defer o.Finish() //nolint:errcheck // a live stage has no modes to put back
	stat, err := o.mounts.Stat(path)
	if err != nil || stat.Type != tree.File || int(stat.UID) != os.Getuid() || o.upper.OpenForWriting(path) {
		return err
	}
	node, err := o.mounts.CopyOf(path, stat)
	if err != nil {
		return err
	}
	return o.Put(path, node)
}
