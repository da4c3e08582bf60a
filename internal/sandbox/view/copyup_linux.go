package view

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/overlaymark"
	"github.com/escrow/escrow/internal/tree"
)

// An entry enters the stage whole: it is made among the drafts, and then renamed. So a recording,
// or a recovery after a kill, never finds half a copy, and the sandbox sees no difference.

// copyUp puts a copy of the host's entry into the stage, or of what the sandbox is shown of it. With empty it leaves a file's
// contents out. It unlocks the View, and so returns errLookAgain when it has succeeded.
func (v *View) copyUp(c Caller, e *entry, empty bool) error {
	const slowSize = 1 << 20
	shown := v.show(e)
	if shown.Kind == mask.Refused && !shown.LeadsOn {
		return unix.EACCES
	}
	if e.isDir() {
		dir, err := v.stagedDir(e.path)
		if err != nil {
			return err
		}
		_ = unix.Close(dir)
		return errLookAgain
	}
	if e.st.Size > slowSize && !empty {
		c.mayBlock()
	}
	draft := tree.TemporaryName()
	defer unix.Unlinkat(v.drafts, draft, 0) //nolint:errcheck // it is gone if all went well
	if err := v.unlocked(func() error { return v.draftCopy(draft, e, shown, empty) }); err != nil {
		return err
	}
	now, err := v.lookup(c, e.path)
	defer now.close()
	if err == nil && now.exists() && now.needsCopy() && idOf(&now.st) == idOf(&e.st) {
		if err = v.publish(draft, e.path); err == nil {
			v.noteCopy(e)
		}
	}
	if err != nil && !errors.Is(err, errNotPlain) {
		return err
	}
	return errLookAgain
}

func (v *View) draftCopy(draft string, e *entry, shown mask.Shown, empty bool) error {
	var err error
	switch {
	case e.is(unix.S_IFREG):
		return v.draftFile(draft, e, shown, empty)
	case e.is(unix.S_IFLNK):
		var target string
		if target, err = tree.ReadlinkAt(e.fd, ""); err == nil {
			err = unix.Symlinkat(target, v.drafts, draft)
		}
	case e.is(unix.S_IFIFO), e.is(unix.S_IFSOCK):
		if err = unix.Mknodat(v.drafts, draft, e.st.Mode&unix.S_IFMT|0o600, 0); err == nil {
			err = unix.Fchmodat(v.drafts, draft, e.st.Mode&0o777, 0)
		}
	default:
		return unix.EPERM
	}
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(v.drafts, draft, []unix.Timespec{e.st.Atim, e.st.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}

func (v *View) draftFile(draft string, e *entry, shown mask.Shown, empty bool) error {
	fd, err := unix.Openat(v.drafts, draft, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), e.path)
	defer file.Close()
	switch {
	case empty:
	case shown.Kind.HasData():
		_, err = file.Write(shown.Data)
		e.st.Mtim = unix.NsecToTimespec(shown.Stat.Modified)
	default:
		err = v.copyContents(file, e)
	}
	if err != nil {
		return err
	}
	overlaymark.MarkOrigin(fd)
	return copyAttributes(fd, e, !shown.Kind.Hides())
}

// copyContents leaves e with the attributes of the version that it copied.
func (v *View) copyContents(destination *os.File, e *entry) error {
	if isOnProcFS(e.fd) {
		return unix.EACCES
	}
	fd, err := v.reopen(e.fd, unix.O_RDONLY)
	if err != nil {
		return err
	}
	source := os.NewFile(uintptr(fd), e.path)
	defer source.Close()
	first := true
	return tree.ReadSteadily(source, func(stat tree.Stat) error {
		e.st.Mtim = unix.NsecToTimespec(stat.Modified)
		if !first {
			if err := destination.Truncate(0); err != nil {
				return err
			}
		}
		first = false
		return tree.CopySparse(destination, source, nil)
	})
}

// copyAttributes gives an open copy the group, the mode and the times of the original, and perhaps its extended attributes.
func copyAttributes(fd int, original *entry, extended bool) error {
	_ = unix.Fchown(fd, -1, int(original.st.Gid)) // only a member can, and a commit keeps the host's group anyway
	if extended {
		copyExtendedAttributes(fd, original.fd)
	}
	if err := unix.Fchmod(fd, original.st.Mode&0o7777); err != nil {
		return err
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, tree.PathOfHandle(fd), []unix.Timespec{original.st.Atim, original.st.Mtim}, 0)
}

// copyExtendedAttributes copies those that the stage's file system takes. An ACL comes last, since it can take away the right to set others.
func copyExtendedAttributes(to, from int) {
	names, _ := listAttributes(from)
	for _, prefix := range []string{"user.", "system.posix_acl_"} {
		for _, name := range names {
			if !strings.HasPrefix(name, prefix) {
				continue
			}
			if value, err := readAttribute(from, name); err == nil {
				_ = unix.Fsetxattr(to, name, value, 0)
			}
		}
	}
}

// stagedDir returns a handle on the stage's directory for one of the View's, which it makes if need be.
func (v *View) stagedDir(path string) (int, error) {
	layers, err := v.layersOf(path)
	if errors.Is(err, errNotPlain) {
		return -1, unix.ENOTDIR
	} else if err != nil {
		return -1, err
	}
	if !layers.inStage {
		if err := v.copyDirUp(path, layers); err != nil {
			return -1, err
		}
	}
	return openHandle(v.upper, "."+path)
}

func (v *View) copyDirUp(path string, layers layers) error {
	original := entry{path: path, fd: -1}
	err := original.take(openHandle(unix.AT_FDCWD, path))
	defer original.close()
	if err != nil || layers.hidesHost || !original.isDir() {
		return unix.ENOENT
	}
	v.stagedDirs.merged[idOf(&original.st)] = true
	draft := tree.TemporaryName()
	if err := unix.Mkdirat(v.drafts, draft, 0o700); err != nil {
		return err
	}
	fd, err := tree.OpenDirAt(v.drafts, draft)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if m := v.mountOf(path); m.kind == staged && m.path != path {
		overlaymark.MarkOrigin(fd)
	}
	if err = copyAttributes(fd, &original, true); err == nil {
		err = withOwnersRights(fd, func() error { return v.publish(draft, path) }) // moving a directory writes to it
	}
	if err != nil {
		_ = unix.Unlinkat(v.drafts, draft, unix.AT_REMOVEDIR)
	}
	return err
}

// publish moves a copy into the stage. To the sandbox nothing has happened, so the directory keeps its times.
func (v *View) publish(draft, path string) error {
	parent, name := tree.Split(path)
	dir, err := v.stagedDir(parent)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	var before, onHost unix.Stat_t
	if err := unix.Fstat(dir, &before); err != nil {
		return err
	}
	if unix.Lstat(parent, &onHost) == nil {
		before = mergeDirs(before, onHost)
	}
	if err := withOwnersRights(dir, func() error { return unix.Renameat(v.drafts, draft, dir, name) }); err != nil {
		return err
	}
	v.stagedDirs.forget(path)
	v.watchStaged(path)
	return unix.UtimesNanoAt(unix.AT_FDCWD, tree.PathOfHandle(dir), []unix.Timespec{before.Atim, before.Mtim}, 0)
}
