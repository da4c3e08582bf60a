package view

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/wire"
)

// A descriptor or a working directory is on a real file, and /proc tells its real path. This file finds its place in the View.

const deletedSuffix = " (deleted)"

// fileID identifies a real file.
type fileID struct{ device, inode uint64 }

func idOf(st *unix.Stat_t) fileID { return fileID{st.Dev, st.Ino} }

// handles is what the View knows of the files that the sandbox holds.
type handles struct {
	// streams are the files that commands were started with, and the access that they were open with.
	streams map[fileID]plan.Access
	// shown has the path of each file in memory that was given out in place of the host's.
	shown map[fileID]string
	// movedDirs has the present paths of the host's directories that the sandbox has renamed.
	movedDirs map[string]string
	// longPaths has the paths that are too long for /proc to tell.
	longPaths map[fileID]string
	// programs has the original of each program that is run from a copy.
	programs map[string]string
	// workingDirs are those of the processes whose real one could not be changed.
	workingDirs map[int]workingDir
}

func newHandles() handles {
	return handles{
		streams: map[fileID]plan.Access{}, shown: map[fileID]string{}, movedDirs: map[string]string{},
		longPaths: map[fileID]string{}, programs: map[string]string{}, workingDirs: map[int]workingDir{},
	}
}

// isLong reports whether the real path of a file may be longer than a system call takes or gives.
func (v *View) isLong(path string) bool { return len(v.Upper)+len(path) >= unix.PathMax }

// noteIfLong follows the lookup or the making of a file that the sandbox may come to hold.
func (v *View) noteIfLong(path string, fd int) {
	const most = 50_000
	var st unix.Stat_t
	if !v.isLong(path) || unix.Fstat(fd, &st) != nil {
		return
	}
	if len(v.handles.longPaths) >= most {
		clear(v.handles.longPaths)
	}
	v.handles.longPaths[idOf(&st)] = path
}

// heldFile describes a file that the View does not have at its path.
type heldFile struct {
	// access is that with which it can be opened again.
	access plan.Access
	// isOwn says that it is no file of the host's, so that its attributes can be changed.
	isOwn bool
	// isPipe says that it is a pipe without a name, which opens without waiting.
	isPipe bool
	// isShown says that it holds what the sandbox is shown of the host's file at the path, and isBehind that
	// it is the host's file, behind the stage's. A change to either is made to what stands for it in the stage.
	isShown, isBehind bool
}

func (h *heldFile) standsForPath() bool { return h.isShown || h.isBehind }

// AllowStreams lets commands open their streams again, as through /dev/stdout, with the access that they are open with now.
func (v *View) AllowStreams(streams []*os.File) error {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	for _, stream := range streams {
		fd := wire.Descriptor(stream)
		var st unix.Stat_t
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		if err = errors.Join(err, unix.Fstat(fd, &st)); err != nil {
			return err
		}
		if st.Mode&unix.S_IFMT == unix.S_IFDIR {
			return errors.New("a standard stream is a directory, which would lead out of the sandbox")
		}
		if real, _ := tree.ReadlinkAt(v.ownFDs, strconv.Itoa(fd)); !strings.HasPrefix(real, "/") || flags&unix.O_PATH != 0 || plan.IsOwnDevice(real) {
			continue
		}
		if _, known := v.handles.streams[idOf(&st)]; !known {
			// The handle is never closed, so that no other file can get the inode's number.
			if _, err := v.reopen(fd, unix.O_PATH); err != nil {
				return err
			}
		}
		v.handles.streams[idOf(&st)] |= accessOf(flags)
	}
	return nil
}

// accessOf returns the rights that an open with these flags takes.
func accessOf(flags int) plan.Access {
	access := [...]plan.Access{plan.Read, plan.Modify, plan.Read | plan.Modify, plan.Read | plan.Modify}[flags&unix.O_ACCMODE]
	if flags&unix.O_TRUNC != 0 {
		access |= plan.Modify
	}
	return access
}

// linkTo names, below /proc, a thread's descriptor or its working directory.
func linkTo(c Caller, fd int) string {
	if fd == unix.AT_FDCWD {
		return strconv.Itoa(c.Thread) + "/cwd"
	}
	return strconv.Itoa(c.Thread) + "/fd/" + strconv.Itoa(fd)
}

// realStart returns the real path of a thread's descriptor or its working directory.
func (v *View) realStart(c Caller, fd int) (string, error) {
	if fd == unix.AT_FDCWD {
		return v.realCwd(c)
	}
	return tree.ReadlinkAt(v.proc, linkTo(c, fd))
}

// startingDir returns the path from which a relative one starts.
func (v *View) startingDir(c Caller, fd int) (string, error) {
	if fd == unix.AT_FDCWD && len(v.handles.workingDirs) > 0 {
		if dir := v.keptWorkingDir(c); dir != "" {
			return dir, nil
		}
	}
	real, err := v.realStart(c, fd)
	switch {
	case errors.Is(err, unix.ENOENT):
		return "", unix.EBADF
	case errors.Is(err, unix.ENAMETOOLONG):
		var st unix.Stat_t
		if unix.Fstatat(v.proc, linkTo(c, fd), &st, 0) == nil && v.handles.longPaths[idOf(&st)] != "" {
			return v.handles.longPaths[idOf(&st)], nil
		}
		return "", err
	case err != nil:
		return "", err
	case real[0] != '/':
		return "", unix.ENOTDIR
	case tree.Within(real, v.own(draftsDir)):
		return "", unix.ENOENT
	}
	if former, maybe := strings.CutSuffix(real, deletedSuffix); maybe {
		var st unix.Stat_t
		if unix.Fstatat(v.proc, linkTo(c, fd), &st, 0) != nil || st.Nlink == 0 {
			real = former
		}
	}
	return v.placeOf(real), nil
}

// placeOf is pathInView for a file that has been held for a while.
func (v *View) placeOf(real string) string {
	for dir := real; len(v.handles.movedDirs) > 0 && dir != "/"; dir = tree.Parent(dir) {
		if now, moved := v.handles.movedDirs[dir]; moved {
			// A discard can have put the host's directory back.
			if layers, _ := v.layersOf(now); layers.inStage {
				return rebase(real, dir, now)
			}
		}
	}
	return v.pathInView(real)
}

// followDirs follows the rename of a staged directory, or the exchange of two.
func (h *handles) followDirs(moves []move) {
	for dir, now := range h.movedDirs {
		h.movedDirs[dir] = after(moves, now)
	}
	for id, path := range h.longPaths {
		h.longPaths[id] = after(moves, path)
	}
	for _, m := range moves {
		if _, known := h.movedDirs[m.from]; m.isDir && !known {
			if onHost, _ := tree.StatAt(unix.AT_FDCWD, m.from); onHost.Type == tree.Dir {
				h.movedDirs[m.from] = m.to
			}
		}
	}
}

func (v *View) resolveDescriptor(c Caller, fd int) (entry, error) {
	e, err := v.resolveMagicLink(c, linkTo(c, fd))
	if errors.Is(err, unix.ENOENT) && fd != unix.AT_FDCWD {
		err = unix.EBADF
	}
	return e, err
}

// resolveMagicLink follows one of the links in /proc that lead to a file and not to a name.
func (v *View) resolveMagicLink(c Caller, link string) (entry, error) {
	if thread, isCwd := strings.CutSuffix(link, "/cwd"); isCwd {
		owner, _ := strconv.Atoi(thread[strings.LastIndexByte(thread, '/')+1:])
		dir, err := v.startingDir(Caller{Thread: owner}, unix.AT_FDCWD)
		if err != nil {
			return entry{fd: -1}, unix.ENOENT
		}
		return v.lookupDir(c, dir)
	}
	held := entry{fd: -1, mount: &mount{kind: ownReadOnly}, held: &heldFile{}}
	if err := held.take(unix.Openat(v.proc, link, unix.O_PATH|unix.O_CLOEXEC, 0)); err != nil {
		return held, err
	}
	// The sandbox can swap its descriptor, but not this one.
	real, err := tree.ReadlinkAt(v.ownFDs, strconv.Itoa(held.fd))
	path, isKnown := v.handles.longPaths[idOf(&held.st)]
	switch {
	case err != nil && !isKnown:
		held.close()
		return held, err
	case err != nil:
		real = ""
	case v.describeNameless(&held, real):
		return held, nil
	default:
		path = v.placeOf(real)
	}
	named, err := v.lookup(c, path)
	if err == nil && named.exists() && (idOf(&named.st) == idOf(&held.st) || named.isDir() && held.isDir()) {
		held.close()
		return named, nil
	}
	named.close()
	if real != "" {
		v.describeFormer(&held, strings.TrimSuffix(real, deletedSuffix))
	}
	return held, nil
}

// describeNameless deals with the files that are not to be looked for in the View.
func (v *View) describeNameless(e *entry, real string) (isNameless bool) {
	const readWrite = plan.Read | plan.Modify
	access, isStream := v.handles.streams[idOf(&e.st)]
	path, isShown := v.handles.shown[idOf(&e.st)]
	switch {
	case isStream:
		e.held.access = access
	case isShown:
		e.path, e.held.access, e.held.isShown = path, plan.Read, true
	case real[0] != '/':
		e.held.isPipe = strings.HasPrefix(real, "pipe:")
		e.held.access, e.held.isOwn = readWrite, e.held.isPipe || e.is(unix.S_IFSOCK)
	case strings.HasPrefix(real, "/memfd:") && e.st.Nlink == 0:
		e.held.access, e.held.isOwn = readWrite|plan.Execute, true
	default:
		return false
	}
	return true
}

// describeFormer deals with a file that has lost its name, or that the View does not show under it.
// The sandbox can get an O_PATH descriptor for any file of the host's, so holding one proves nothing.
func (v *View) describeFormer(e *entry, real string) {
	e.path = v.placeOf(real)
	m := v.mountOf(e.path)
	switch {
	case tree.Within(real, v.Upper), m.kind == ownWritable && tree.Within(real, m.source):
		e.mount, e.inStage = m, m.kind == staged
		e.held.access, e.held.isOwn = plan.Read|plan.Modify|plan.Execute, true
		if e.inStage {
			e.parent.device = v.deviceNear(e.path)
		}
	case !m.isHosts() || !e.is(unix.S_IFREG) || v.Judge.Concerns(real, tree.File) || !v.grantsAny(real, plan.Read) || isOnProcFS(e.fd):
	case m.kind == passed && e.st.Nlink == 0 && v.grantsAny(real, plan.Modify):
		e.mount, e.held.access, e.held.isOwn = m, plan.Read|plan.Modify|plan.Execute, true
	default:
		e.held.access, e.held.isBehind = plan.Read|plan.Execute, m.kind == staged && e.st.Nlink > 0
	}
}

// deviceNear returns the device that the View gives the staged entries at path.
func (v *View) deviceNear(path string) uint64 {
	layers, _ := v.layersOf(tree.Parent(path)) // that has the device as far as it came
	return layers.device
}

// isOnProcFS finds a second /proc, such as a chroot's, through which the keeper would open its own memory.
func isOnProcFS(fd int) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) != nil || fs.Type == unix.PROC_SUPER_MAGIC
}
