package landlock

import (
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/tree"
)

// sockets remembers those that the supervisor made for the sandbox, by inode.
//
// To connect one it needs a descriptor of its own, and containers forbid taking
// the caller's. So it keeps each from its making until it is bound or connected,
// after which a second descriptor would keep it from closing.
type sockets struct {
	mutex sync.Mutex
	held  []heldSocket // oldest first

	bound, connected generations
}

type heldSocket struct {
	inode uint64
	fd    int
}

// generations is a set that forgets its older half when it is full.
type generations struct{ recent, older map[uint64]bool }

func (g *generations) add(inode uint64) {
	const most = 1 << 16
	if g.recent == nil || len(g.recent) >= most {
		g.older, g.recent = g.recent, map[uint64]bool{}
	}
	g.recent[inode] = true
}

func (g *generations) has(inode uint64) bool { return g.recent[inode] || g.older[inode] }

func (s *Sandbox) makeSocket(r *seccomp.Request) {
	family, kind := r.Int(0), r.Int(1)
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, r.Int(2))
	if err != nil {
		r.Return(err)
		return
	}
	// Only a capability undoes this, so whatever the socket listens on is not open to the network.
	if family != unix.AF_UNIX && kind&0xf == unix.SOCK_STREAM {
		if err := unix.BindToDevice(fd, "lo"); err != nil {
			_ = unix.Close(fd)
			r.Return(err)
			return
		}
	}
	s.sockets.mutex.Lock()
	defer s.sockets.mutex.Unlock()
	r.ReturnFile(fd, kind&unix.SOCK_CLOEXEC != 0)
	s.sockets.hold(fd)
}

func (s *sockets) hold(fd int) {
	const most = 256
	if len(s.held) >= most {
		_ = unix.Close(s.held[0].fd)
		s.held = slices.Delete(s.held, 0, 1)
	}
	stat, _ := tree.StatOpen(fd)
	s.held = append(s.held, heldSocket{stat.Inode, fd})
}

// inodeOf identifies the socket that a call is made on.
func inodeOf(r *seccomp.Request) (uint64, error) {
	var st unix.Stat_t
	switch err := unix.Stat(procPath(r.PID, "fd/"+strconv.Itoa(r.Int(0))), &st); {
	case tree.Missing(err):
		return 0, unix.EBADF
	case err == nil && st.Mode&unix.S_IFMT != unix.S_IFSOCK:
		return 0, unix.ENOTSOCK
	default:
		return st.Ino, err
	}
}

// release returns the descriptor that was kept for a socket, or -1.
func (s *sockets) release(inode uint64) int {
	i := slices.IndexFunc(s.held, func(h heldSocket) bool { return h.inode == inode })
	if i < 0 {
		return -1
	}
	fd := s.held[i].fd
	s.held = slices.Delete(s.held, i, i+1)
	return fd
}

func (s *sockets) binding(r *seccomp.Request) {
	inode, _ := inodeOf(r)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if fd := s.release(inode); fd >= 0 {
		_ = unix.Close(fd)
		s.bound.add(inode)
	}
}

// own reports whether the sandbox made a socket that is listening.
func (s *sockets) own(inode uint64) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.bound.has(inode) || slices.ContainsFunc(s.held, func(h heldSocket) bool { return h.inode == inode })
}

// borrow returns a descriptor for the socket that a call is made on. giveBack must follow.
func (s *sockets) borrow(r *seccomp.Request, process int) (loan, error) {
	inode, err := inodeOf(r)
	if err != nil {
		return loan{}, err
	}
	s.mutex.Lock()
	fd, connected := s.release(inode), s.connected.has(inode)
	s.mutex.Unlock()
	if fd >= 0 {
		return loan{s, heldSocket{inode, fd}, true}, nil
	}
	if fd, err = takeDescriptor(r, process); err != nil && connected {
		err = unix.EISCONN // the caller only asks how its first call went
	}
	return loan{s, heldSocket{inode, fd}, false}, err
}

func takeDescriptor(r *seccomp.Request, process int) (int, error) {
	handle, err := unix.PidfdOpen(process, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(handle)
	if !r.Valid() {
		return -1, os.ErrProcessDone
	}
	return unix.PidfdGetfd(handle, r.Int(0), 0)
}

type loan struct {
	from *sockets
	heldSocket
	wasHeld bool
}

// giveBack goes on holding a socket whose connect failed: it may be tried again.
func (l loan) giveBack(connected bool) {
	l.from.mutex.Lock()
	defer l.from.mutex.Unlock()
	if connected {
		l.from.connected.add(l.inode)
	}
	if l.wasHeld && !connected {
		l.from.hold(l.fd)
	} else {
		_ = unix.Close(l.fd)
	}
}
