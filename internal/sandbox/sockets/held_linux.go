package sockets

import (
	"maps"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/tree"
)

// A heldSocket is one of the sandbox's sockets, with the supervisor's own descriptor for it.
type heldSocket struct {
	inode        uint64
	fd           int
	domain, kind int
	datagrams    *datagramSocket // nil for any other kind
	users        int             // the table and the calls in progress; the table's lock guards it

	busy  sync.Mutex     // held while it is bound or connected, or starts to listen
	bound netip.AddrPort // what a TCP socket was bound to, as the sandbox sees it
	file  string         // the fileKey of what a Unix stream was bound to
}

func (h *heldSocket) close() {
	if h.datagrams != nil {
		h.datagrams.close()
	} else {
		_ = unix.Close(h.fd)
	}
}

// heldSockets are the sockets that the supervisor may yet have to act on. Containers forbid taking a descriptor
// from the caller, so it keeps one from the start. It lets go of a stream that connects or listens, which could
// otherwise never close. It learns that any other socket was closed only from a sweep.
type heldSockets struct {
	mu        sync.Mutex
	byInode   map[uint64]*heldSocket
	survivors int // how many the last sweep left
}

func (t *heldSockets) add(socket *heldSocket) error {
	stat, err := tree.StatOpen(socket.fd)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byInode == nil {
		t.byInode = map[uint64]*heldSocket{}
	}
	socket.inode, socket.users = stat.Inode, 1
	t.byInode[socket.inode] = socket
	return nil
}

// use returns a socket that stays open until done is called, or nil.
func (t *heldSockets) use(inode uint64) *heldSocket {
	t.mu.Lock()
	defer t.mu.Unlock()
	socket := t.byInode[inode]
	if socket != nil {
		socket.users++
	}
	return socket
}

func (t *heldSockets) done(socket *heldSocket) {
	t.mu.Lock()
	socket.users--
	last := socket.users == 0
	t.mu.Unlock()
	if last {
		socket.close()
	}
}

func (t *heldSockets) release(socket *heldSocket) {
	t.mu.Lock()
	present := t.byInode[socket.inode] == socket
	delete(t.byInode, socket.inode)
	t.mu.Unlock()
	if present {
		t.done(socket)
	}
}

func (t *heldSockets) snapshot() map[uint64]*heldSocket {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.byInode)
}

func (t *heldSockets) releaseAll() {
	for _, socket := range t.snapshot() {
		t.release(socket)
	}
}

func (t *heldSockets) count() (now, survivors int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byInode), t.survivors
}

// makeRoom sweeps if the table has grown, and fails if the sandbox would use up the keeper's descriptors.
func (t *heldSockets) makeRoom(beforeSweep func()) error {
	const least, most = 64, 16384
	now, survivors := t.count()
	if now < least {
		return nil
	}
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	limit := int(min(files.Cur/8, most))
	if now < min(2*survivors+least, limit) {
		return nil
	}
	t.mu.Lock()
	t.survivors = now // other calls need not sweep too
	t.mu.Unlock()
	beforeSweep()
	if t.sweep() >= limit {
		return unix.ENFILE
	}
	return nil
}

// sweep lets go of the sockets that no process of the sandbox has open, and returns how many are left.
// It looks twice, since a descriptor can move to another process or number while it looks.
func (t *heldSockets) sweep() int {
	unseen := t.snapshot()
	for look := 0; look < 2 && len(unseen) > 0; look++ {
		for _, process := range sandbox.Descendants() {
			for _, inode := range openSockets(process.PID) {
				delete(unseen, inode)
			}
		}
	}
	for _, socket := range unseen {
		t.release(socket)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.survivors = len(t.byInode)
	return t.survivors
}

// openSockets returns the inodes of a process's sockets.
func openSockets(pid int) (inodes []uint64) {
	numbers := numbersIn(sandbox.ProcPath(pid, "fd"))
	if len(numbers) == 0 { // its first thread may have ended before the others
		threads := slices.DeleteFunc(numbersIn(sandbox.ProcPath(pid, "task")), func(thread int) bool { return thread == pid })
		if len(threads) > 0 {
			pid = threads[0]
			numbers = numbersIn(sandbox.ProcPath(pid, "fd"))
		}
	}
	for _, fd := range numbers {
		if inode, err := socketInode(pid, fd); err == nil {
			inodes = append(inodes, inode)
		}
	}
	return inodes
}

func numbersIn(dir string) (numbers []int) {
	entries, _ := os.ReadDir(dir) // a process that has ended has nothing open
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// socketInode identifies the socket that a thread has at a descriptor.
func socketInode(thread, fd int) (uint64, error) {
	var link [32]byte
	size, err := unix.Readlink(sandbox.ProcPath(thread, "fd/"+strconv.Itoa(fd)), link[:])
	if tree.Missing(err) {
		return 0, unix.EBADF
	} else if err != nil {
		return 0, err
	}
	number, isSocket := strings.CutPrefix(string(link[:size]), "socket:[")
	if !isSocket {
		return 0, unix.ENOTSOCK
	}
	return strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 64)
}
