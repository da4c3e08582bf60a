package landlock

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/tree"
)

const sharedDir = "/dev/shm"

// shareMemory gives the C library's semaphores and shared memory, which no variable
// can move, a place in the sandbox's own directory. Any other call is left to Landlock.
func (s *Sandbox) shareMemory(r *seccomp.Request) {
	file, next, err := r.File()
	name, shared := s.sharedName(file.Name)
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
	switch r.Duty {
	case seccomp.Unlink:
		r.Return(unix.Unlinkat(dir, name, 0))
	case seccomp.Link:
		other, _ := r.Text(2*next - 1)
		if other, shared := s.sharedName(other); shared {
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

func (s *Sandbox) sharedName(path string) (name string, shared bool) {
	if !strings.HasPrefix(path, sharedDir+"/") {
		return "", false
	}
	dir, name := tree.Split(filepath.Clean(path))
	return "shm." + name, dir == sharedDir && s.Plan.Above(path).Kind != plan.Pass
}
