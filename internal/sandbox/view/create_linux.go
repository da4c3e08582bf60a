package view

import (
	"cmp"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/overlaymark"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
)

// A maker makes an entry in an open directory, and follows no link.
type maker func(dir int, name string) error

// writableDir returns a handle on the real directory in which an entry is made, removed or renamed.
func (v *View) writableDir(e *entry) (dir int, name string, err error) {
	if e.mount.kind == staged {
		parent, name := tree.Split(e.path)
		dir, err = v.stagedDir(parent)
		return dir, name, err
	}
	parent, name := tree.Split(e.mount.real(e.path))
	dir, err = openHandle(unix.AT_FDCWD, parent)
	return dir, name, err
}

// create makes an entry that is not there. It checks no rights.
func (v *View) create(e *entry, isDir bool, build maker) error {
	dir, name, err := v.writableDir(e)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if e.isWhiteout {
		err = v.createOverWhiteout(dir, name, isDir, build)
	} else {
		err = build(dir, name)
	}
	if err != nil {
		return err
	}
	switch e.mount.kind {
	case passed:
		v.covers.noteMade(e.path)
	case staged:
		v.stagedDirs.forget(e.path)
		v.announce(event{path: e.path, mask: unix.IN_CREATE, isDir: isDir})
	}
	return nil
}

// createOverWhiteout leaves no moment in which the stage lacks both.
func (v *View) createOverWhiteout(dir int, name string, isDir bool, build maker) error {
	v.inheritFrom(dir)
	draft := tree.TemporaryName()
	defer removeAt(v.births, draft) //nolint:errcheck // by then it is the whiteout, or gone
	if err := build(v.births, draft); err != nil {
		return err
	}
	if !isDir {
		return unix.Renameat(v.births, draft, dir, name)
	}
	made, err := openHandle(v.births, draft)
	if err != nil {
		return err
	}
	defer unix.Close(made)
	return withOwnersRights(made, func() error {
		if err := overlaymark.MakeOpaque(made, "."); err != nil {
			return err
		}
		return exchange(v.births, draft, dir, name)
	})
}

// inheritFrom makes the directory of births pass on the group and the ACL that dir does.
func (v *View) inheritFrom(dir int) {
	births := tree.PathOfHandle(v.births)
	stat, _ := tree.StatOpen(dir)
	_ = unix.Chown(births, -1, int(stat.GID)) // each of these works as far as it would have in dir
	_ = unix.Chmod(births, 0o700|uint32(stat.Mode)&unix.S_ISGID)
	if acl, err := readAttribute(dir, tree.DefaultACL); err == nil {
		_ = unix.Setxattr(births, tree.DefaultACL, acl, 0)
	} else {
		_ = unix.Removexattr(births, tree.DefaultACL)
	}
}

// exchange swaps two entries of the stage. Where the file system cannot, the second is gone for a moment.
func exchange(fromDir int, from string, toDir int, to string) error {
	err := unix.Renameat2(fromDir, from, toDir, to, unix.RENAME_EXCHANGE)
	if !errors.Is(err, unix.EINVAL) {
		return err
	}
	aside := tree.TemporaryName()
	if err := unix.Renameat(toDir, to, fromDir, aside); err != nil {
		return err
	}
	if err := unix.Renameat(fromDir, from, toDir, to); err != nil {
		return errors.Join(err, unix.Renameat(fromDir, aside, toDir, to))
	}
	return unix.Renameat(fromDir, aside, fromDir, from)
}

// modeFor returns the mode that a caller's new entry in dir is to be given, unless the kernel has given it the right one.
// The keeper's own umask cannot be changed for one thread, and a default ACL takes the place of any umask.
func (v *View) modeFor(c Caller, dir int, asked uint32) (mode uint32, isNeeded bool) {
	if size, _ := unix.Getxattr(tree.PathOfHandle(dir), tree.DefaultACL, nil); size > 0 {
		return 0, false
	}
	return asked &^ uint32(v.processes.status(c.Thread).number("Umask", 8)), true
}

// withMode adds the caller's umask to a maker.
func (v *View) withMode(c Caller, asked uint32, build maker) maker {
	return func(dir int, name string) error {
		mode, isNeeded := v.modeFor(c, dir, asked&0o7777)
		if err := build(dir, name); err != nil || !isNeeded {
			return err
		}
		made := entry{fd: -1}
		if err := made.take(openHandle(dir, name)); err != nil {
			return err
		}
		defer made.close()
		if made.isDir() {
			mode = mode&^(unix.S_ISUID|unix.S_ISGID) | made.st.Mode&unix.S_ISGID
		}
		if made.st.Mode&0o7777 != mode {
			_ = unix.Chmod(tree.PathOfHandle(made.fd), mode) // some file systems have no modes
		}
		return nil
	}
}

func (o *opening) createFile(e *entry) error {
	if err := cmp.Or(o.checkCreate(o.caller, e), o.checkGrants(e.path)); err != nil {
		return err
	}
	err := o.create(e, false, o.withMode(o.caller, o.mode, func(dir int, name string) (err error) {
		o.fd, err = unix.Openat(dir, name, o.flags|unix.O_EXCL|unix.O_NOCTTY|unix.O_CLOEXEC, o.mode)
		return err
	}))
	if err != nil && o.fd >= 0 {
		_ = unix.Close(o.fd)
		o.fd = -1
	}
	o.noteIfLong(e.path, o.fd)
	if errors.Is(err, unix.EEXIST) && o.flags&unix.O_EXCL == 0 {
		return errLookAgain // the host has just made it
	}
	return err
}

// createNameless answers an open with O_TMPFILE.
func (o *opening) createNameless(in *entry) error {
	e, err := o.lookup(o.caller, tree.Join(in.path, "#nameless"))
	e.close()
	if err = cmp.Or(err, o.checkCreate(o.caller, &e)); err != nil {
		return err
	}
	dir, _, err := o.writableDir(&e)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if o.fd, err = unix.Openat(dir, ".", o.flags|unix.O_CLOEXEC, o.mode); err != nil {
		return err
	}
	if mode, isNeeded := o.modeFor(o.caller, dir, o.mode); isNeeded {
		_ = unix.Fchmod(o.fd, mode) // some file systems have no modes
	}
	return nil
}

// resolveNew finds the place for a new entry, and checks that the sandbox may make one there.
func (v *View) resolveNew(c Caller, path Path, isDir bool) (entry, error) {
	named, endsInSlash := withoutSlash(path)
	e, err := v.resolve(c, named)
	switch {
	case err != nil:
		return e, err
	case e.exists():
		e.close()
		return e, unix.EEXIST
	case endsInSlash && !isDir:
		return e, unix.ENOENT
	}
	return e, v.checkCreate(c, &e)
}

// withoutSlash prepares a path whose last name is the subject of the call, even if that is a link with a slash after it.
func withoutSlash(path Path) (_ Path, had bool) {
	name := strings.TrimRight(path.Name, "/")
	had = name != "" && name != path.Name
	if path.NoFollow = true; had {
		path.Name = name
	}
	return path, had
}

func (v *View) createAt(c Caller, path Path, isDir bool, build maker) error {
	defer v.lockToChange()()
	e, err := v.resolveNew(c, path, isDir)
	if err != nil {
		return err
	}
	return v.create(&e, isDir, build)
}

// Mkdir answers mkdir(2).
func (v *View) Mkdir(c Caller, path Path, mode uint32) error {
	return v.createAt(c, path, true, v.withMode(c, mode, func(dir int, name string) error { return unix.Mkdirat(dir, name, mode) }))
}

// Mknod answers mknod(2).
func (v *View) Mknod(c Caller, path Path, mode uint32) error {
	switch mode & unix.S_IFMT {
	case unix.S_IFCHR, unix.S_IFBLK:
		return unix.EPERM
	case unix.S_IFSOCK:
		mode &^= unix.S_ISVTX // or it could be a whiteout
	}
	return v.createAt(c, path, false, v.withMode(c, mode, func(dir int, name string) error { return unix.Mknodat(dir, name, mode, 0) }))
}

// Symlink answers symlink(2).
func (v *View) Symlink(c Caller, target string, path Path) error {
	return v.createAt(c, path, false, func(dir int, name string) error { return unix.Symlinkat(target, dir, name) })
}

// Link answers link(2).
func (v *View) Link(c Caller, existing, path Path) error {
	defer v.lockToChange()()
	return untilDone(func() error {
		source, err := v.resolveSubject(c, existing)
		if err != nil {
			return err
		}
		defer source.close()
		e, err := v.resolveNew(c, path, false)
		switch {
		case err != nil:
			return err
		case source.mount != e.mount:
			return unix.EXDEV
		case source.isDir():
			return unix.EPERM
		}
		if err := v.checkLink(&source, &e); err != nil {
			return err
		}
		if source.held == nil && source.needsCopy() {
			return v.copyUp(c, &source, false)
		}
		return v.link(&source, &e)
	})
}

// checkLink fails if a second name would give the sandbox more rights to a file than the first does.
func (v *View) checkLink(source, e *entry) error {
	if source.held != nil {
		return nil // it has a writable mount only if it is the sandbox's own
	}
	if err := v.checkChange(source); errors.Is(err, unix.EROFS) {
		return unix.EXDEV
	} else if err != nil {
		return err
	}
	if source.needsCopy() && !v.owns(source) && v.checkMode(source, unix.R_OK|unix.W_OK) != nil {
		return unix.EPERM
	}
	return v.checkNoGain(source.path, e.path)
}

// checkNoGain is Landlock's rule for a file that gets a name in another directory.
func (v *View) checkNoGain(from, to string) error {
	for _, right := range []plan.Access{plan.Read, plan.Modify, plan.Execute} {
		if v.grantsAny(to, right) && !v.grantsAny(from, right) {
			return unix.EXDEV
		}
	}
	return nil
}

func (v *View) link(source, e *entry) error {
	err := v.create(e, false, func(dir int, name string) error {
		return unix.Linkat(unix.AT_FDCWD, tree.PathOfHandle(source.fd), dir, name, unix.AT_SYMLINK_FOLLOW)
	})
	if !v.covers.isMade(source.path) && source.held == nil {
		delete(v.covers.made, e.path)
	}
	return err
}
