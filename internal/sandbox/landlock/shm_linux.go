package landlock

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/tree"
)

const sharedMemoryDir = "/dev/shm"

// redirectSharedMemory redirects an open, link or unlink in /dev/shm to the sandbox's runtime directory. The C library
// keeps semaphores and shared memory in /dev/shm, and no environment variable can move them. A call on any other
// path is left to Landlock.
func (s *Sandbox) redirectSharedMemory(r *seccomp.Request) {
	file, next, err := r.File()
	name, shared := s.sharedMemoryName(file.Name)
	if err != nil || !shared {
		r.Continue()
		return
	}
	// The sandbox may replace what is in this directory, but not the directory.
	dir, err := unix.Open(s.Runtime, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		r.Return(err)
		return
	}
	defer unix.Close(dir)
	switch r.Operation {
	case seccomp.Unlink:
		r.Return(unix.Unlinkat(dir, name, 0))
	case seccomp.Link:
		other, _ := r.CString(2*next - 1)
		if other, shared := s.sharedMemoryName(other); shared {
			r.Return(unix.Linkat(dir, name, dir, other, 0))
		} else {
			r.Return(unix.EXDEV)
		}
	default:
		const passed = unix.O_ACCMODE | unix.O_CREAT | unix.O_EXCL | unix.O_TRUNC
		fd, err := unix.Openat(dir, name, r.Int(next)&passed|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
		if err != nil {
			r.Return(err)
			return
		}
		defer unix.Close(fd)
		r.ReturnFile(fd, r.Int(next)&unix.O_CLOEXEC != 0)
	}
}

// sharedMemoryName returns the name in the runtime directory for a path in /dev/shm, and whether the path is redirected.
func (s *Sandbox) sharedMemoryName(path string) (name string, shared bool) {
	if !strings.HasPrefix(path, sharedMemoryDir+"/") {
		return "", false
	}
	dir, name := tree.Split(filepath.Clean(path))
	return "shm." + name, dir == sharedMemoryDir && s.Plan.Above(path).Kind != plan.Pass
}
