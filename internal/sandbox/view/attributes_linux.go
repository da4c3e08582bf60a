package view

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/overlaymark"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
)

// A change is a call that alters a file in place.
type change struct {
	// byWriters says that whoever may write the file may make the change, and byOwner that its owner always may.
	byWriters, byOwner bool
	// isNoChange, unless nil, reports whether the file would stay as it is.
	isNoChange func(e *entry) bool
	// apply is given the real file, and a path by which the kernel finds just that.
	apply func(e *entry, real string) error
	event uint32
}

// resolveSubject is resolveExisting for a call that changes the file. A descriptor that was opened on the host's file stands for the copy of that.
func (v *View) resolveSubject(c Caller, path Path) (entry, error) {
	e, err := v.resolveExisting(c, path)
	if err != nil || e.held == nil || !e.held.standsForPath() {
		return e, err
	}
	if e.held.isShown {
		e.close()
		return v.resolveExisting(c, Path{Name: e.path, NoFollow: true})
	}
	if copied := v.copyOf(c, &e); copied.exists() {
		e.close()
		return copied, nil
	}
	return e, nil
}

func (v *View) changeAt(c Caller, path Path, ch change) error {
	defer v.lockToChange()()
	return untilDone(func() error {
		e, err := v.resolveSubject(c, path)
		if err != nil {
			return err
		}
		defer e.close()
		switch {
		case e.held != nil && e.held.isBehind: // to the sandbox it has no name left, so the change would show nowhere
			return nil
		case e.held != nil && !e.held.isOwn:
			return unix.EROFS
		case e.held != nil, e.mount.kind == ownTerminals && !e.isDir():
			return ch.apply(&e, tree.PathOfHandle(e.fd))
		}
		if err := cmp.Or(v.checkChange(&e), v.checkChanger(&e, ch)); err != nil {
			return err
		}
		if e.needsCopy() && ch.isNoChange != nil && ch.isNoChange(&e) {
			return nil
		}
		return v.change(c, &e, ch)
	})
}

// checkChanger applies the owner and the mode of the host's file, since its copy will be the user's.
func (v *View) checkChanger(e *entry, ch change) error {
	if below := v.mergedWith(e); below.exists() {
		defer below.close()
		e = &below
	}
	switch {
	case e.mount.kind != staged || e.inStage || ch.byOwner && v.owns(e), e.isDir() && v.owns(e):
		return nil
	case ch.byWriters:
		return v.checkMode(e, unix.W_OK)
	}
	return unix.EPERM
}

// change checks no rights.
func (v *View) change(c Caller, e *entry, ch change) error {
	if e.needsCopy() {
		return v.copyUp(c, e, false)
	}
	err := ch.apply(e, tree.PathOfHandle(e.fd))
	if e.inStage && e.isDir() {
		v.stagedDirs.forget(e.path)
	}
	if e.inStage && err == nil && ch.event != 0 {
		v.announce(event{path: e.path, mask: ch.event, isDir: e.isDir()})
	}
	return err
}

func changeOfMode(mode uint32) change {
	return change{byOwner: true, event: unix.IN_ATTRIB, apply: func(e *entry, real string) error {
		switch {
		case e.is(unix.S_IFLNK):
			return unix.EOPNOTSUPP
		case e.st.Mode&unix.S_IFMT|mode == tree.PortableWhiteout:
			return unix.EPERM
		}
		return unix.Chmod(real, mode)
	}}
}

// Chmod answers chmod(2).
func (v *View) Chmod(c Caller, path Path, mode uint32) error {
	return v.changeAt(c, path, changeOfMode(mode&0o7777))
}

// Chown answers chown(2). A chown -R that changes nothing copies nothing.
func (v *View) Chown(c Caller, path Path, uid, gid int) error {
	return v.changeAt(c, path, change{
		byOwner: true, event: unix.IN_ATTRIB,
		isNoChange: func(e *entry) bool { return (uid == -1 || uid == int(e.st.Uid)) && (gid == -1 || gid == int(e.st.Gid)) },
		apply:      func(e *entry, _ string) error { return unix.Fchownat(e.fd, "", uid, gid, unix.AT_EMPTY_PATH) },
	})
}

// SetTimes answers utimensat(2).
func (v *View) SetTimes(c Caller, path Path, times []unix.Timespec) error {
	isNow := !slices.ContainsFunc(times, func(t unix.Timespec) bool { return t.Nsec != unix.UTIME_NOW })
	return v.changeAt(c, path, change{byOwner: true, byWriters: isNow, event: unix.IN_ATTRIB, apply: func(_ *entry, real string) error {
		return unix.UtimesNanoAt(unix.AT_FDCWD, real, times, 0)
	}})
}

// Truncate answers truncate(2).
func (v *View) Truncate(c Caller, path Path, length int64) error {
	if st, err := v.Stat(c, path); err == nil && !slices.Contains([]uint32{unix.S_IFREG, unix.S_IFDIR}, st.Mode&unix.S_IFMT) {
		return unix.EINVAL
	}
	fd, err := v.Open(c, path, unix.OpenHow{Flags: unix.O_WRONLY | unix.O_NONBLOCK})
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Ftruncate(fd, length)
}

// SetAttribute answers setxattr(2).
func (v *View) SetAttribute(c Caller, path Path, name string, value []byte, flags int) error {
	return v.changeAttribute(c, path, name, func(real string) error { return unix.Setxattr(real, name, value, flags) })
}

// RemoveAttribute answers removexattr(2).
func (v *View) RemoveAttribute(c Caller, path Path, name string) error {
	return v.changeAttribute(c, path, name, func(real string) error { return unix.Removexattr(real, name) })
}

func (v *View) changeAttribute(c Caller, path Path, name string, apply func(real string) error) error {
	if strings.HasPrefix(name, overlaymark.Prefix) {
		return unix.EOPNOTSUPP
	}
	isUsers := strings.HasPrefix(name, "user.")
	return v.changeAt(c, path, change{byOwner: !isUsers, byWriters: isUsers, event: unix.IN_ATTRIB, apply: func(_ *entry, real string) error { return apply(real) }})
}

// Attribute answers getxattr(2).
func (v *View) Attribute(c Caller, path Path, name string) (value []byte, err error) {
	err = unix.ENODATA
	failure := v.withAttributes(c, path, func(handle int) {
		if !strings.HasPrefix(name, overlaymark.Prefix) {
			value, err = readAttribute(handle, name)
		}
	})
	return value, cmp.Or(failure, err)
}

// Attributes answers listxattr(2).
func (v *View) Attributes(c Caller, path Path) (names []string, err error) {
	failure := v.withAttributes(c, path, func(handle int) { names, err = listAttributes(handle) })
	return names, cmp.Or(failure, err)
}

// withAttributes calls read unless the file is hidden, and so has none.
func (v *View) withAttributes(c Caller, path Path, read func(handle int)) error {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	e, err := v.resolveExisting(c, path)
	if err != nil {
		return err
	}
	defer e.close()
	isReadable := v.grantsAny(e.path, plan.Read)
	if e.held != nil {
		isReadable = e.held.access&plan.Read != 0
	}
	if isReadable && !v.show(&e).Kind.Hides() {
		read(e.fd)
	}
	return nil
}

func readAttribute(handle int, name string) ([]byte, error) {
	return readSized(func(buffer []byte) (int, error) { return unix.Getxattr(tree.PathOfHandle(handle), name, buffer) })
}

// listAttributes leaves the overlay's marks out.
func listAttributes(handle int) ([]string, error) {
	list, err := readSized(func(buffer []byte) (int, error) { return unix.Listxattr(tree.PathOfHandle(handle), buffer) })
	names := strings.FieldsFunc(string(list), func(r rune) bool { return r == 0 })
	return slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, overlaymark.Prefix) }), err
}

// readSized asks first how long the answer is.
func readSized(read func(buffer []byte) (int, error)) ([]byte, error) {
	size, err := read(nil)
	if size <= 0 {
		return nil, err
	}
	buffer := make([]byte, size)
	size, err = read(buffer)
	return buffer[:max(size, 0)], err
}
