package landlock

import (
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/tree"
)

// supervise answers one call that the seccomp guard handed over.
func (s *Sandbox) supervise(r *seccomp.Request) {
	defer lowerCapabilities()()
	if r.Operation.OnSockets() {
		s.serveSocket(r)
		return
	}
	switch r.Operation {
	case seccomp.ActOnProcess:
		if err := checkTargetProcess(r.TargetPID()); err != nil {
			r.Return(err)
		} else {
			r.Continue()
		}
	case seccomp.Open, seccomp.Link, seccomp.Unlink:
		s.redirectSharedMemory(r)
	case seccomp.OpenPeer:
		openPeer(r)
	default:
		r.Return(s.changeFile(r))
	}
}

// lowerCapabilities clears the thread's effective capabilities until restore is called, so that a keeper run by
// root does not use them on the sandbox's behalf.
func lowerCapabilities() (restore func()) {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var original [2]unix.CapUserData
	_ = unix.Capget(&header, &original[0])
	if original[0].Effective|original[1].Effective == 0 {
		return func() {}
	}
	runtime.LockOSThread()
	lowered := original
	lowered[0].Effective, lowered[1].Effective = 0, 0
	_ = unix.Capset(&header, &lowered[0]) // a subset is always allowed
	return func() {
		_ = unix.Capset(&header, &original[0])
		runtime.UnlockOSThread()
	}
}

// checkTargetProcess fails unless the process, or for a negative target the process group, is in the sandbox.
func checkTargetProcess(target int) error {
	switch {
	case target == 0:
		return nil
	case target == -1:
		return unix.EPERM
	case target < 0:
		// Each command has a session of its own, and a group cannot span sessions.
		if slices.ContainsFunc(sandbox.Descendants(), func(r sandbox.ProcStat) bool { return r.Group == -target }) {
			return nil
		}
		return unix.ESRCH
	}
	descends, exists := sandbox.IsDescendant(target)
	if !exists {
		return unix.ESRCH
	}
	if !descends {
		return unix.EPERM
	}
	return nil
}

func procPath(thread int, rest string) string { return "/proc/" + strconv.Itoa(thread) + "/" + rest }

func selfFDPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// openPathArgument returns an O_PATH descriptor for the file that a path argument names. Callers check and use the
// descriptor, never the path, which the sandbox could redirect in between.
func openPathArgument(r *seccomp.Request, file seccomp.Path) (fd int, err error) {
	name := file.Name
	for _, alias := range [][2]string{{"/proc/self/", ""}, {"/proc/thread-self/", ""}, {"/dev/fd/", "fd/"}} {
		if rest, ok := strings.CutPrefix(name, alias[0]); ok {
			name = procPath(r.PID, alias[1]+rest)
		}
	}
	dir := unix.AT_FDCWD
	if !strings.HasPrefix(name, "/") {
		start := "cwd"
		if file.DirFD != unix.AT_FDCWD {
			start = "fd/" + strconv.Itoa(file.DirFD)
		}
		dir, err = unix.Open(procPath(r.PID, start), unix.O_PATH|unix.O_CLOEXEC, 0)
		if tree.Missing(err) {
			return -1, unix.EBADF
		}
		if err != nil {
			return -1, err
		}
	}
	fd = dir
	if name != "" {
		flags := unix.O_PATH | unix.O_CLOEXEC
		if file.NoFollow {
			flags |= unix.O_NOFOLLOW
		}
		fd, err = unix.Openat(dir, name, flags, 0)
		if dir != unix.AT_FDCWD {
			_ = unix.Close(dir)
		}
	}
	if err == nil && !r.Valid() {
		_ = unix.Close(fd)
		return -1, unix.ESRCH
	}
	return fd, err
}

// ownsPath reports whether a path is the sandbox's own. Landlock lets no host file be linked or moved there.
func (s *Sandbox) ownsPath(path string) bool {
	return tree.Within(path, s.Copy) && path != s.Copy || tree.Within(path, s.Runtime)
}

// mayChange reports whether the sandbox may change the metadata or the length of an open file.
func (s *Sandbox) mayChange(fd int) bool {
	var st unix.Stat_t
	path, named := sandbox.ReadProcLink(unix.AT_FDCWD, selfFDPath(fd))
	if unix.Fstat(fd, &st) != nil {
		return false
	}
	deleted := st.Nlink == 0 && strings.HasSuffix(path, " (deleted)")
	if deleted || strings.HasPrefix(path, "pipe:") || strings.HasPrefix(path, "socket:") {
		return true // it has no name on the host
	}
	return named && (s.ownsPath(path) || s.Plan.Above(path).Kind == plan.Pass)
}

// changeFile makes a chmod, chown, utimes, truncate or xattr call on the caller's behalf.
func (s *Sandbox) changeFile(r *seccomp.Request) error {
	file, next, err := r.File()
	if err != nil {
		return err
	}
	fd, err := openPathArgument(r, file)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if !s.mayChange(fd) {
		return unix.EACCES
	}
	switch r.Operation {
	case seccomp.Chmod:
		if stat, _ := tree.StatOpen(fd); stat.Type == tree.Symlink {
			return unix.EOPNOTSUPP
		}
		return unix.Chmod(selfFDPath(fd), uint32(r.Int(next))&0o7777)
	case seccomp.Chown:
		return unix.Fchownat(fd, "", r.Int(next), r.Int(next+1), unix.AT_EMPTY_PATH)
	case seccomp.SetTimes:
		times, err := r.Times(next)
		if err != nil {
			return err
		}
		return unix.UtimesNanoAt(unix.AT_FDCWD, selfFDPath(fd), times, 0)
	case seccomp.Truncate:
		return unix.Truncate(selfFDPath(fd), r.Long(next))
	default:
		return changeXattr(r, selfFDPath(fd), next)
	}
}

func changeXattr(r *seccomp.Request, path string, next int) error {
	const largest = 64 << 10
	name, err := r.CString(next)
	if err != nil {
		return err
	}
	if r.Operation == seccomp.RemoveXattr {
		return unix.Removexattr(path, name)
	}
	size := r.Long(next + 2)
	if size < 0 || size > largest {
		return unix.E2BIG
	}
	value, err := r.Bytes(next+1, int(size))
	if err != nil {
		return err
	}
	return unix.Setxattr(path, name, value, r.Int(next+3))
}

// openPeer opens the other end of a terminal whose master the caller holds. Landlock
// would refuse that, since it cannot tell the new terminal from the user's.
func openPeer(r *seccomp.Request) {
	index := func() string {
		info, _ := os.ReadFile(procPath(r.PID, "fdinfo/"+strconv.Itoa(r.Int(0))))
		_, rest, _ := strings.Cut(string(info), "\ntty-index:\t")
		number, _, _ := strings.Cut(rest, "\n")
		return number
	}
	before := index()
	if before == "" {
		r.Continue() // to fail as it should, or be refused
		return
	}
	fd, err := unix.Open("/dev/pts/"+before, r.Int(2)&(unix.O_ACCMODE|unix.O_NONBLOCK)|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		r.Return(err)
		return
	}
	defer unix.Close(fd)
	// While this end is open its number cannot pass to another terminal.
	if index() != before {
		r.Return(unix.EIO)
		return
	}
	r.ReturnFile(fd, r.Int(2)&unix.O_CLOEXEC != 0)
}
