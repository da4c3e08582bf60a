package view

import (
	"errors"
	"maps"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// Most calls only ask for the attributes of a host's file that the stage does not touch. This file finds that out with as few
// system calls as it can, so that the call can go back to the kernel. A thread that swaps the path then learns no more than
// the attributes of another file, as it can by an open with O_PATH.

// shortWhile is how long what the host can change is taken to stay as it is. The kernel does not come round to a thread's id again in that time.
const shortWhile = 20 * time.Millisecond

// shortcuts is what the View remembers for a shortWhile, or until the sandbox changes a directory.
type shortcuts struct {
	since time.Time
	// realCwds has the threads' real working directories.
	realCwds map[int]string
	// plainDirs says of each directory whether the kernel finds the host's by that path, and the View shows that.
	plainDirs map[string]bool
	// entering has the threads whose chdir may not have happened yet, and the real paths that they are going to.
	entering map[int]string
}

func (s *shortcuts) forget() {
	if len(s.realCwds)+len(s.plainDirs) > 0 || s.realCwds == nil {
		s.realCwds, s.plainDirs = map[int]string{}, map[string]bool{}
	}
}

func (s *shortcuts) expire() {
	if time.Since(s.since) > shortWhile {
		s.since = time.Now()
		s.forget()
	}
}

// realCwd reads a thread's working directory. While another may be about to change it, the answer is not kept.
func (v *View) realCwd(c Caller) (string, error) {
	s := &v.shortcuts
	s.expire()
	if real, known := s.realCwds[c.Thread]; known {
		return real, nil
	}
	maps.DeleteFunc(s.entering, func(thread int, to string) bool {
		if thread == c.Thread && c.Waiter != nil {
			return true
		}
		now, err := tree.ReadlinkAt(v.proc, linkTo(Caller{Thread: thread}, unix.AT_FDCWD))
		return err != nil || now == to
	})
	real, err := tree.ReadlinkAt(v.proc, linkTo(c, unix.AT_FDCWD))
	if err == nil && len(s.entering) == 0 {
		s.realCwds[c.Thread] = real
	}
	return real, err
}

// IsAsItSeems reports whether the kernel's own answer to a stat is the View's. It errs towards false.
func (v *View) IsAsItSeems(c Caller, path Path) bool {
	if path.Name == "" {
		return v.isOpenFileAsItSeems(c, path.DirFD)
	}
	if !isPlain(strings.TrimPrefix(path.Name, "/")) {
		return false
	}
	full, isHosts := v.hostsPath(c, path)
	if !isHosts || v.Judge.MayConcernName(tree.Split(full)) {
		return false
	}
	var st unix.Stat_t
	return path.NoFollow || unix.Lstat(full, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFLNK
}

// hostsPath makes a plain path absolute, and reports whether the View has only the host's there.
func (v *View) hostsPath(c Caller, path Path) (full string, isHosts bool) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	if full = path.Name; full[0] != '/' {
		start, err := v.realStart(c, path.DirFD)
		if err != nil || start[0] != '/' || len(v.handles.workingDirs) > 0 && v.keptWorkingDir(c) != "" {
			return "", false
		}
		full = tree.Join(start, full)
	}
	return full, v.isPlainDir(c, tree.Parent(full)) && v.isOnlyOnHost(full)
}

func (v *View) isOpenFileAsItSeems(c Caller, fd int) bool {
	var st unix.Stat_t
	if unix.Fstatat(v.proc, linkTo(c, fd), &st, 0) != nil {
		return true // the kernel says what is wrong
	}
	v.mutex.Lock()
	defer v.mutex.Unlock()
	_, isShown := v.handles.shown[idOf(&st)]
	dirs := &v.stagedDirs
	return fd != unix.AT_FDCWD && !isShown && v.copies.byID[idOf(&st)] == nil && !dirs.merged[idOf(&st)] && (st.Dev != dirs.device || !dirs.spansDevices)
}

// isPlainDir takes a real path, which for a directory of the stage is a hidden one.
func (v *View) isPlainDir(c Caller, dir string) bool {
	s := &v.shortcuts
	s.expire()
	isPlain, known := s.plainDirs[dir]
	if !known {
		e, err := v.lookupDir(c, dir)
		isPlain = err == nil && e.mount.isHosts() && !e.concerned && !v.covers.hidesStage(dir) && !tree.Within(dir, v.Upper) &&
			(!e.inStage || v.addsToHost(&e) && !v.Judge.Concerns(dir, tree.Dir))
		e.close()
		s.plainDirs[dir] = isPlain
	}
	return isPlain
}

// isOnlyOnHost reports whether neither the stage nor a mount has anything at a path in a plain directory.
func (v *View) isOnlyOnHost(path string) bool {
	switch m := v.mountOf(path); {
	case m.path == path:
		return false
	case m.kind != staged:
		return true
	}
	layers, err := v.layersOf(tree.Parent(path))
	var st unix.Stat_t
	return err == nil && (!layers.inStage || errors.Is(unix.Fstatat(v.upper, path[1:], &st, unix.AT_SYMLINK_NOFOLLOW), unix.ENOENT))
}
