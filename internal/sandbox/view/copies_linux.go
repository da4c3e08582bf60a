package view

import (
	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
)

// A copy in the stage is another file than the host's, and to the sandbox it must be the same one. vim, for
// one, refuses to save a file whose inode changes as it is opened. This file keeps the two together.

// copies are the files that have been copied into the stage while the View lived.
type copies struct {
	byPath map[string]*copied
	byID   map[fileID]*copied // by the original's and by the copy's
}

type copied struct {
	path, hostPath  string
	original, stage fileID
	// A later file can get the inode number of either.
	originalBirth, stageBirth birth
	// hasOtherNames says that the host's file has, and so keeps its inode for those.
	hasOtherNames bool
}

// noteCopy follows the copying of a host's file.
func (v *View) noteCopy(original *entry) {
	const most = 100_000
	var st unix.Stat_t
	if !original.is(unix.S_IFREG) || unix.Fstatat(v.upper, original.path[1:], &st, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return
	}
	if v.copies.byPath == nil || len(v.copies.byID) >= 2*most {
		v.copies = copies{map[string]*copied{}, map[fileID]*copied{}}
	}
	c := &copied{
		path: original.path, hostPath: original.path, original: idOf(&original.st), stage: idOf(&st),
		originalBirth: birthAt(original.path), stageBirth: birthAt(v.Upper + original.path), hasOtherNames: original.st.Nlink > 1,
	}
	v.copies.byPath[c.path], v.copies.byID[c.original], v.copies.byID[c.stage] = c, c, c
}

// originalOf returns the identity of the host's file that a staged one stands for, if it is to have that.
func (v *View) originalOf(path string, staged *unix.Stat_t) (_ fileID, has bool) {
	c := v.copies.byPath[path]
	var onHost unix.Stat_t
	if c == nil || c.stage != idOf(staged) || c.hasOtherNames || staged.Nlink != 1 || unix.Lstat(c.hostPath, &onHost) != nil {
		return fileID{}, false
	}
	return c.original, c.original == idOf(&onHost) // or else the host may have given the number to another file
}

// copyOf returns the staged copy of a host's file that the sandbox holds, if that copy still has a name.
// A file that was opened by another name, such as one that the host has given it since, has none.
func (v *View) copyOf(c Caller, held *entry) entry {
	copied := v.copies.byID[idOf(&held.st)]
	if copied == nil || copied.original != idOf(&held.st) || held.path != copied.hostPath && held.path != copied.path ||
		birthAt(copied.hostPath) != copied.originalBirth || birthAt(v.Upper+copied.path) != copied.stageBirth {
		return entry{fd: -1}
	}
	e, _ := v.lookup(c, copied.path)
	if !e.exists() || idOf(&e.st) != copied.stage {
		e.close()
		return entry{fd: -1}
	}
	return e
}

// A move is one direction of a rename.
type move struct {
	from, to string
	isDir    bool
}

// after returns where a path is once moves have been made, all at once.
func after(moves []move, path string) string {
	for _, m := range moves {
		if tree.Within(path, m.from) {
			return rebase(path, m.from, m.to)
		}
	}
	return path
}

func (c *copies) follow(moves []move) {
	var moved []*copied
	for _, m := range moves {
		if own := c.byPath[m.from]; own != nil {
			moved = append(moved, own)
		}
		if !m.isDir {
			continue
		}
		for path, below := range c.byPath {
			if path != m.from && tree.Within(path, m.from) {
				moved = append(moved, below)
			}
		}
	}
	for _, one := range moved {
		delete(c.byPath, one.path)
	}
	for _, one := range moved {
		one.path = after(moves, one.path)
		c.byPath[one.path] = one
	}
}

// FollowCopy is for a descriptor that was opened to read the host's file, which the sandbox has written since. It
// calls replace with a descriptor for the copy, at the same position. A program that waits for more to read asks
// for the file's size first, and that is the keeper's chance.
func (v *View) FollowCopy(c Caller, fd int, replace func(fd int, closeOnExec bool) error) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	held := entry{fd: -1}
	if fd < 0 || unix.Fstatat(v.proc, linkTo(c, fd), &held.st, 0) != nil || v.copies.byID[idOf(&held.st)] == nil {
		return
	}
	real, err := v.realStart(c, fd)
	if err != nil {
		return
	}
	held.path = v.placeOf(real)
	e := v.copyOf(c, &held)
	defer e.close()
	if !e.exists() || !v.grantsAny(e.path, plan.Read) {
		return
	}
	_, isStream := v.handles.streams[idOf(&held.st)]
	info := v.processes.descriptorInfo(c, fd)
	flags := int(info.number("flags", 8))
	if isStream || flags&(unix.O_PATH|unix.O_ACCMODE) != unix.O_RDONLY || info.field("lock") != "" { // a lock would be lost
		return
	}
	if again, err := v.reopen(e.fd, flags&unix.O_NONBLOCK); err == nil {
		defer unix.Close(again)
		if _, err := unix.Seek(again, int64(info.number("pos", 10)), unix.SEEK_SET); err == nil {
			_ = replace(again, flags&unix.O_CLOEXEC != 0) // or else it stays on the host's
		}
	}
}
