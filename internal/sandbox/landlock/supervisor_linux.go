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

func (s *Sandbox) supervise(r *seccomp.Request) {
	defer lowerCapabilities()()
	switch r.Duty {
	case seccomp.MakeSocket:
		s.makeSocket(r)
	case seccomp.Bind:
		s.sockets.binding(r)
		r.Continue() // Landlock judges a path, and any address is only on the loopback
	case seccomp.Connect:
		s.connect(r)
	case seccomp.Reach:
		if err := checkReach(r.Process()); err != nil {
			r.Return(err)
		} else {
			r.Continue()
		}
	case seccomp.Open, seccomp.Link, seccomp.Unlink:
		s.shareMemory(r)
	case seccomp.OpenPeer:
		openPeer(r)
	default:
		r.Return(s.changeFile(r))
	}
}

// lowerCapabilities keeps root's from being lent to the sandbox, until restore is called.
func lowerCapabilities() (restore func()) {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var held [2]unix.CapUserData
	if _ = unix.Capget(&header, &held[0]); held[0].Effective|held[1].Effective == 0 {
		return func() {}
	}
	runtime.LockOSThread()
	lowered := held
	lowered[0].Effective, lowered[1].Effective = 0, 0
	_ = unix.Capset(&header, &lowered[0]) // a subset is always allowed
	return func() {
		_ = unix.Capset(&header, &held[0])
		runtime.UnlockOSThread()
	}
}

// checkReach allows acting on a process, or on a group by its negated number, that is the sandbox's.
func checkReach(target int) error {
	switch {
	case target == 0:
		return nil
	case target == -1:
		return unix.EPERM
	case target < 0:
		// Each command has a session of its own, and a group cannot span sessions.
		if slices.ContainsFunc(sandbox.Descendants(), func(r sandbox.Relative) bool { return r.Group == -target }) {
			return nil
		}
		return unix.ESRCH
	}
	if descends, exists := sandbox.Descends(target); !exists {
		return unix.ESRCH
	} else if !descends {
		return unix.EPERM
	}
	return nil
}

func procPath(thread int, rest string) string { return "/proc/" + strconv.Itoa(thread) + "/" + rest }

func ownPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// open returns a handle on what a path argument names. Whatever is judged is judged of that handle.
func open(r *seccomp.Request, file seccomp.Path) (fd int, err error) {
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
		if dir, err = unix.Open(procPath(r.PID, start), unix.O_PATH|unix.O_CLOEXEC, 0); tree.Missing(err) {
			return -1, unix.EBADF
		} else if err != nil {
			return -1, err
		}
	}
	if fd = dir; name != "" {
		flags := unix.O_PATH | unix.O_CLOEXEC
		if file.NoFollow {
			flags |= unix.O_NOFOLLOW
		}
		if fd, err = unix.Openat(dir, name, flags, 0); dir != unix.AT_FDCWD {
			_ = unix.Close(dir)
		}
	}
	if err == nil && !r.Valid() {
		_ = unix.Close(fd)
		return -1, unix.ESRCH
	}
	return fd, err
}

// owns reports whether a path is the sandbox's own. Landlock lets no host file be linked or moved there.
func (s *Sandbox) owns(path string) bool {
	return tree.Within(path, s.Copy) && path != s.Copy || tree.Within(path, s.Runtime)
}

func (s *Sandbox) mayChange(fd int) bool {
	var st unix.Stat_t
	path, named := sandbox.Readlink(unix.AT_FDCWD, ownPath(fd))
	if unix.Fstat(fd, &st) != nil {
		return false
	}
	if st.Nlink == 0 && strings.HasSuffix(path, " (deleted)") || strings.HasPrefix(path, "pipe:") || strings.HasPrefix(path, "socket:") {
		return true // it has no name on the host
	}
	return named && (s.owns(path) || s.Plan.Above(path).Kind == plan.Pass)
}

func (s *Sandbox) changeFile(r *seccomp.Request) error {
	file, next, err := r.File()
	if err != nil {
		return err
	}
	fd, err := open(r, file)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if !s.mayChange(fd) {
		return unix.EACCES
	}
	switch r.Duty {
	case seccomp.Chmod:
		if stat, _ := tree.StatOpen(fd); stat.Type == tree.Symlink {
			return unix.EOPNOTSUPP
		}
		return unix.Chmod(ownPath(fd), uint32(r.Int(next))&0o7777)
	case seccomp.Chown:
		return unix.Fchownat(fd, "", r.Int(next), r.Int(next+1), unix.AT_EMPTY_PATH)
	case seccomp.SetTimes:
		times, err := r.Times(next)
		if err != nil {
			return err
		}
		return unix.UtimesNanoAt(unix.AT_FDCWD, ownPath(fd), times, 0)
	case seccomp.Truncate:
		return unix.Truncate(ownPath(fd), r.Length(next))
	default:
		return changeAttribute(r, ownPath(fd), next)
	}
}

func changeAttribute(r *seccomp.Request, path string, next int) error {
	const largest = 64 << 10
	name, err := r.Text(next)
	if err != nil {
		return err
	}
	if r.Duty == seccomp.RemoveAttribute {
		return unix.Removexattr(path, name)
	}
	size := r.Length(next + 2)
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
