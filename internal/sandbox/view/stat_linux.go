package view

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox"
)

// stageInodeBit tells the stage's inode numbers from the host's, where the two are on different file systems.
// It is low enough to survive in JavaScript's numbers.
const stageInodeBit = 1 << 46

// describe gives an entry's attributes as the sandbox sees them. A staged tree is all on one device,
// or git would not look for its repository above a new directory.
func (v *View) describe(c Caller, e *entry) unix.Stat_t {
	st := e.st
	switch {
	case e.held != nil && e.held.isShown:
		named, _ := v.lookup(c, e.path)
		named.close()
		if named.concerned {
			named.st.Size = st.Size
			return named.st
		}
	case e.concerned && e.is(unix.S_IFREG):
		if shown := v.show(e); shown.Kind.HasData() {
			st.Size = int64(len(shown.Data))
		}
	case e.inStage:
		if below := v.mergedWith(e); below.exists() {
			below.close()
			return mergeDirs(st, below.st)
		}
		st.Dev, st.Ino = e.parent.device, inodeInView(st.Ino, st.Dev, e.parent.device)
		if original, has := v.originalOf(e.path, &e.st); has {
			st.Dev, st.Ino = original.device, original.inode
		}
	}
	return st
}

func inodeInView(inode, stageDevice, hostDevice uint64) uint64 {
	if stageDevice != hostDevice {
		return inode ^ stageInodeBit
	}
	return inode
}

// mergeDirs describes a directory that both layers have. It keeps the host's identity, and has the times of the later change.
func mergeDirs(staged, onHost unix.Stat_t) unix.Stat_t {
	merged := onHost
	merged.Mode, merged.Nlink = staged.Mode, 1 // which tells find not to count on the links
	if staged.Ctim.Nano() >= onHost.Ctim.Nano() {
		merged.Atim, merged.Mtim, merged.Ctim = staged.Atim, staged.Mtim, staged.Ctim
	}
	return merged
}

// Stat answers stat(2).
func (v *View) Stat(c Caller, path Path) (unix.Stat_t, error) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	e, err := v.resolveExisting(c, path)
	if err != nil {
		return unix.Stat_t{}, err
	}
	defer e.close()
	return v.describe(c, &e), nil
}

// Statx answers statx(2).
func (v *View) Statx(c Caller, path Path, flags, mask int) (x unix.Statx_t, err error) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	e, err := v.resolveExisting(c, path)
	if err != nil {
		return x, err
	}
	defer e.close()
	if err := unix.Statx(e.fd, "", flags&(unix.AT_STATX_FORCE_SYNC|unix.AT_STATX_DONT_SYNC)|unix.AT_EMPTY_PATH, mask, &x); err != nil || !e.inStage && !e.concerned && e.held == nil {
		return x, err
	}
	st := v.describe(c, &e)
	stamp := func(t unix.Timespec) unix.StatxTimestamp {
		return unix.StatxTimestamp{Sec: t.Sec, Nsec: uint32(t.Nsec)}
	}
	x.Dev_major, x.Dev_minor, x.Ino = unix.Major(st.Dev), unix.Minor(st.Dev), st.Ino
	x.Mode, x.Nlink, x.Uid, x.Gid, x.Size = uint16(st.Mode), uint32(st.Nlink), st.Uid, st.Gid, uint64(st.Size)
	x.Atime, x.Mtime, x.Ctime = stamp(st.Atim), stamp(st.Mtim), stamp(st.Ctim)
	if st.Dev != e.st.Dev { // then the mount is another than its neighbours'
		var top unix.Statx_t
		_ = unix.Statx(unix.AT_FDCWD, e.mount.path, 0, mask, &top) // an id of 0 is no mount's
		x.Mnt_id = top.Mnt_id
	}
	return x, nil
}

// Statfs answers statfs(2). What the sandbox writes in a staged directory takes the stage's space.
func (v *View) Statfs(c Caller, path Path) (fs unix.Statfs_t, err error) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	e, err := v.resolveExisting(c, path)
	if err != nil {
		return fs, err
	}
	defer e.close()
	if e.mount.kind == staged {
		err = unix.Fstatfs(v.upper, &fs)
		fs.Fsid.Val = [2]int32{sandbox.StagedFileSystem, sandbox.StagedFileSystem}
	} else {
		err = unix.Fstatfs(e.fd, &fs)
	}
	if e.held == nil && e.mount.isHosts() && errors.Is(v.checkChange(&e), unix.EROFS) {
		fs.Flags |= unix.ST_RDONLY
	}
	return fs, err
}
