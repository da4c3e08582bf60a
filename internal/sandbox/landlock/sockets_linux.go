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

// socketTable records, by inode, the sockets that the supervisor made for the sandbox.
//
// To connect a socket the supervisor needs its own descriptor for it, and containers
// forbid taking the caller's. So it keeps a descriptor until the socket is bound or
// connected. After that, a second descriptor would keep the socket from closing.
type socketTable struct {
	mutex sync.Mutex
	kept  []keptSocket // oldest first

	bound, connected boundedSet
}

type keptSocket struct {
	inode uint64
	fd    int
}

// boundedSet is a set that forgets its older half when it is full.
type boundedSet struct{ recent, older map[uint64]bool }

func (set *boundedSet) add(inode uint64) {
	const limit = 1 << 16
	if set.recent == nil || len(set.recent) >= limit {
		set.older, set.recent = set.recent, map[uint64]bool{}
	}
	set.recent[inode] = true
}

func (set *boundedSet) has(inode uint64) bool { return set.recent[inode] || set.older[inode] }

// serveSocket answers a call on a socket.
func (s *Sandbox) serveSocket(r *seccomp.Request) {
	switch r.Operation {
	case seccomp.MakeSocket:
		s.makeSocket(r)
	case seccomp.Bind:
		if address, _ := r.Bytes(1, min(max(r.Int(2), 0), 110)); len(address) > 2 && address[0] == unix.AF_UNIX && address[2] != 0 {
			socket, err := s.sockets.borrow(r, s.Process(r.PID).PID)
			if err == nil {
				err = s.bindPath(r, socket.fd, unix.ByteSliceToString(address[2:]))
				socket.giveBack(err == nil)
			}
			r.Return(err)
			return
		}
		s.sockets.recordBind(r)
		r.Continue() // Landlock checks a Unix socket's path, and makeSocket tied a TCP socket to the loopback
	default:
		s.connect(r)
	}
}

func (s *Sandbox) makeSocket(r *seccomp.Request) {
	family, kind := r.Int(0), r.Int(1)
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, r.Int(2))
	if err != nil {
		r.Return(err)
		return
	}
	// Bound to the loopback device, the socket cannot be reached from the network,
	// whatever address it listens on. Undoing that takes a capability.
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
	s.sockets.keep(fd)
}

// keep keeps a descriptor for a later connect. At the limit it closes the oldest.
func (s *socketTable) keep(fd int) {
	const limit = 256
	if len(s.kept) >= limit {
		_ = unix.Close(s.kept[0].fd)
		s.kept = slices.Delete(s.kept, 0, 1)
	}
	stat, _ := tree.StatOpen(fd)
	s.kept = append(s.kept, keptSocket{stat.Inode, fd})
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

// takeKept removes and returns the descriptor that was kept for a socket, or -1.
func (s *socketTable) takeKept(inode uint64) int {
	i := slices.IndexFunc(s.kept, func(k keptSocket) bool { return k.inode == inode })
	if i < 0 {
		return -1
	}
	fd := s.kept[i].fd
	s.kept = slices.Delete(s.kept, i, i+1)
	return fd
}

// recordBind records that the caller is binding a socket, and closes the descriptor that was kept for it.
func (s *socketTable) recordBind(r *seccomp.Request) {
	inode, _ := inodeOf(r)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if fd := s.takeKept(inode); fd >= 0 {
		_ = unix.Close(fd)
		s.bound.add(inode)
	}
}

// madeBySandbox reports whether the sandbox made the listening socket with this inode.
func (s *socketTable) madeBySandbox(inode uint64) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.bound.has(inode) || slices.ContainsFunc(s.kept, func(k keptSocket) bool { return k.inode == inode })
}

// borrow returns a descriptor for the socket that a call is made on. giveBack must follow.
func (s *socketTable) borrow(r *seccomp.Request, process int) (borrowedSocket, error) {
	inode, err := inodeOf(r)
	if err != nil {
		return borrowedSocket{}, err
	}
	s.mutex.Lock()
	fd, connected := s.takeKept(inode), s.connected.has(inode)
	s.mutex.Unlock()
	if fd >= 0 {
		return borrowedSocket{s, keptSocket{inode, fd}, true}, nil
	}
	if fd, err = takeDescriptor(r, process); err != nil && connected {
		err = unix.EISCONN // the caller only asks how its first call went
	}
	return borrowedSocket{s, keptSocket{inode, fd}, false}, err
}

// takeDescriptor duplicates the caller's socket with pidfd_getfd.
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

// A borrowedSocket is a descriptor that borrow returned.
type borrowedSocket struct {
	from *socketTable
	keptSocket
	wasKept bool
}

// giveBack closes the descriptor, unless it was a kept one and the connect failed: the caller may try again.
func (b borrowedSocket) giveBack(connected bool) {
	b.from.mutex.Lock()
	defer b.from.mutex.Unlock()
	if connected {
		b.from.connected.add(b.inode)
	}
	if b.wasKept && !connected {
		b.from.keep(b.fd)
	} else {
		_ = unix.Close(b.fd)
	}
}
