package sandbox

import (
	"bytes"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/tree"
)

// Processes looks at a sandbox's processes through handles on its root and its /proc.
type Processes struct{ Root, Proc int }

// Process describes the process of a thread in the sandbox; all is zero if it is gone.
func (s Processes) Process(thread int) (p Process) {
	fd, err := unix.Openat(s.Proc, strconv.Itoa(thread)+"/status", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return p
	}
	defer unix.Close(fd)
	var buffer [256]byte
	n, _ := unix.Read(fd, buffer[:])
	for line := range bytes.Lines(buffer[:max(n, 0)]) {
		switch key, value, _ := strings.Cut(strings.TrimSuffix(string(line), "\n"), ":\t"); key {
		case "Name":
			p.Name = value
		case "Tgid":
			p.PID, _ = strconv.Atoi(value)
		case "PPid":
			p.Parent, _ = strconv.Atoi(value)
		}
	}
	return p
}

// Started returns a time at or just before a process's start, or 0 if it is gone.
func (s Processes) Started(pid int) int64 {
	const startField, tick = 19, 10 * time.Millisecond // counted from the state; USER_HZ is always 100
	fd, err := unix.Openat(s.Proc, strconv.Itoa(pid)+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	var buffer [1024]byte
	n, _ := unix.Read(fd, buffer[:])
	stat := buffer[:max(n, 0)]
	// The process chooses its name, which may hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	var uptime unix.Timespec
	if len(fields) <= startField || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return 0
	}
	ticks, _ := strconv.ParseInt(fields[startField], 10, 64)
	return time.Now().UnixNano() - uptime.Nano() + ticks*int64(tick)
}

// Resolve follows a path argument as the calling thread would. The sandbox can
// change what it leads to at any moment, so nothing may be enforced by it.
func (s Processes) Resolve(thread int, arg seccomp.Path) (Place, bool) {
	path, ok := s.absolute(thread, arg)
	if !ok {
		return Place{}, false
	}
	dir, name := tree.Split(path)
	if !arg.NoFollow || name == "." || name == ".." {
		if fd, err := s.follow(path); err == nil {
			path, ok = Readlink(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(fd))
			_ = unix.Close(fd)
			if !ok {
				return Place{}, false
			}
			dir, name = tree.Split(path)
		}
	}
	parent, err := s.follow(dir)
	if err != nil {
		return Place{}, false
	}
	defer unix.Close(parent)
	var st unix.Statx_t
	if dir, ok = Readlink(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(parent)); !ok ||
		unix.Statx(parent, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &st) != nil {
		return Place{}, false
	}
	stat, _ := tree.StatAt(parent, name)
	path = filepath.Join(dir, name)
	return Place{path, path, stat.Type, st.Mnt_id}, true
}

func (s Processes) absolute(thread int, arg seccomp.Path) (string, bool) {
	name, start := arg.Name, "cwd"
	if arg.DirFD != unix.AT_FDCWD {
		start = "fd/" + strconv.Itoa(arg.DirFD)
	}
	if rest, ok := strings.CutPrefix(name, "/proc/self/fd/"); ok {
		start, name, _ = strings.Cut(rest, "/")
		start = "fd/" + start
	} else if strings.HasPrefix(name, "/") {
		return "/" + strings.Trim(name, "/"), true
	}
	dir, ok := Readlink(s.Proc, strconv.Itoa(thread)+"/"+start)
	return "/" + strings.Trim(dir+"/"+name, "/"), ok
}

func (s Processes) follow(path string) (int, error) {
	return unix.Openat2(s.Root, path, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	})
}

// Readlink reads a link of /proc, and reports whether it names a path.
func Readlink(dir int, name string) (string, bool) {
	var buffer [unix.PathMax]byte
	n, err := unix.Readlinkat(dir, name, buffer[:])
	return string(buffer[:max(n, 0)]), err == nil && buffer[0] == '/'
}
