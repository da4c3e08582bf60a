package survey

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// notifier is an inotify instance. Only wait may overlap close.
type notifier struct {
	fd     int
	file   *os.File // fd, for the runtime's poller
	buffer []byte

	mutex   sync.Mutex // add is called by parallel walkers
	paths   map[int32][]string
	dirs    map[string]watch
	failure error
}

type watch struct {
	id      int32
	reasons watchReason
}

func newNotifier() (*notifier, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	return &notifier{
		fd: fd, file: os.NewFile(uintptr(fd), "inotify"), buffer: make([]byte, 64<<10),
		paths: map[int32][]string{}, dirs: map[string]watch{},
	}, nil
}

func (n *notifier) close() error { return n.file.Close() }

// err is the first failure to watch a directory that could be read.
func (n *notifier) err() error { return n.failure }

func (n *notifier) watches(dir string) bool { return n.dirs[dir].reasons&watchTree != 0 }

func (n *notifier) add(dir string, why watchReason) {
	mask := uint32(unix.IN_CREATE | unix.IN_MOVED_TO | unix.IN_MOVED_FROM |
		unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW | unix.IN_EXCL_UNLINK | unix.IN_MASK_ADD)
	if why != watchAncestor {
		mask |= unix.IN_DELETE | unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB
	}
	id, err := unix.InotifyAddWatch(n.fd, dir, mask)
	n.mutex.Lock()
	defer n.mutex.Unlock()
	switch {
	case err == nil:
		n.dirs[dir] = watch{int32(id), n.dirs[dir].reasons | why}
		if !slices.Contains(n.paths[int32(id)], dir) { // A bind mount gives a directory two paths.
			n.paths[int32(id)] = append(n.paths[int32(id)], dir)
		}
	case tree.Missing(err) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.ENAMETOOLONG):
	case n.failure == nil:
		n.failure = err
	}
}

// forget drops the watches at and below dir, which has moved away.
func (n *notifier) forget(dir string) {
	if _, watched := n.dirs[dir]; !watched && dir != "/" {
		return
	}
	for path, w := range n.dirs {
		if !tree.Within(path, dir) {
			continue
		}
		delete(n.dirs, path)
		n.paths[w.id] = slices.DeleteFunc(n.paths[w.id], func(p string) bool { return p == path })
		if len(n.paths[w.id]) == 0 {
			delete(n.paths, w.id)
			_, _ = unix.InotifyRmWatch(n.fd, uint32(w.id)) // It fails if the directory is gone, as is the watch.
		}
	}
}

// wait blocks until there are events to read, and is false once n is closed.
func (n *notifier) wait() bool {
	conn, err := n.file.SyscallConn()
	return err == nil && conn.Read(func(fd uintptr) bool {
		queued, err := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		return err != nil || queued > 0
	}) == nil
}

// read hands over the events that are queued now, and is false if some were lost.
func (n *notifier) read(handle func(event)) (complete bool) {
	// Going by the size at the start keeps a busy writer from holding the caller for ever.
	queued, err := unix.IoctlGetInt(n.fd, unix.TIOCINQ)
	complete = err == nil
	for queued > 0 {
		size, err := unix.Read(n.fd, n.buffer)
		if err != nil {
			return false
		}
		queued -= size
		for records := n.buffer[:size]; len(records) > 0; {
			id, mask := int32(binary.NativeEndian.Uint32(records)), binary.NativeEndian.Uint32(records[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(records[12:])
			name := string(bytes.TrimRight(records[unix.SizeofInotifyEvent:end], "\x00"))
			records = records[end:]
			complete = complete && mask&unix.IN_Q_OVERFLOW == 0
			n.dispatch(id, mask, name, handle)
		}
	}
	return complete
}

func (n *notifier) dispatch(id int32, mask uint32, name string, handle func(event)) {
	if mask&unix.IN_IGNORED != 0 {
		for _, dir := range n.paths[id] {
			if n.dirs[dir].id == id {
				delete(n.dirs, dir)
			}
		}
		delete(n.paths, id)
		return
	}
	e := event{name: name, isDir: mask&unix.IN_ISDIR != 0, change: altered}
	switch {
	case mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		e.change = arrived
	case mask&(unix.IN_DELETE|unix.IN_MOVED_FROM) != 0:
		e.change = left
	case mask&(unix.IN_MODIFY|unix.IN_CLOSE_WRITE) != 0:
		e.change = written
	}
	for _, dir := range slices.Clone(n.paths[id]) {
		e.dir, e.reasons = dir, n.dirs[dir].reasons
		if mask&unix.IN_MOVED_FROM != 0 && e.isDir {
			n.forget(tree.Join(dir, name))
		}
		handle(e)
	}
}
