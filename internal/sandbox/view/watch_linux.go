package view

import (
	"cmp"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
)

// An inotify watch is on one real file, and a staged path has two. So the keeper holds the inotify instance, and the sandbox
// reads the events from a socket. Each of its watches hears three sources:
//
//	the host's file   all that happens to what the stage does not hide
//	the stage's file  what is done through descriptors
//	the View          the sandbox's changes to names and attributes, which look different in the stage

const (
	descriptorEvents = unix.IN_ACCESS | unix.IN_MODIFY | unix.IN_OPEN | unix.IN_CLOSE
	selfEvents       = unix.IN_DELETE_SELF | unix.IN_MOVE_SELF
)

// A watcher is one inotify instance of the sandbox's. The View's mutex guards it.
type watcher struct {
	view    *View
	socket  fileID // the sandbox's end
	kernel  int
	queue   *eventQueue
	lastID  int32
	byID    map[int32]*watch
	byPath  map[string]*watch
	sources map[int32]*watch // by the kernel's id
}

type watch struct {
	id       int32
	path     string
	mask     uint32
	isStaged bool
	// These are the kernel's ids, or 0.
	onHost, inStage int32
}

// event is a change that the View has made.
type event struct {
	path   string
	mask   uint32
	isDir  bool
	cookie uint32
}

// NewWatcher answers inotify_init1(2).
func (v *View) NewWatcher(flags int) (int, error) {
	if flags&^(unix.IN_NONBLOCK|unix.IN_CLOEXEC) != 0 {
		return -1, unix.EINVAL
	}
	kernel, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	events := os.NewFile(uintptr(kernel), "inotify")
	queue, sandboxEnd, err := newEventQueue(flags&unix.IN_NONBLOCK != 0)
	if err != nil {
		_ = events.Close()
		return -1, err
	}
	var st unix.Stat_t
	_ = unix.Fstat(sandboxEnd, &st) // or else no watch can be added
	w := &watcher{view: v, socket: idOf(&st), kernel: kernel, queue: queue, byID: map[int32]*watch{}, byPath: map[string]*watch{}, sources: map[int32]*watch{}}
	v.mutex.Lock()
	defer v.mutex.Unlock()
	v.watchers = append(v.watchers, w)
	go w.listen(events)
	go func() {
		queue.run()
		v.mutex.Lock()
		v.watchers, w.kernel = slices.DeleteFunc(v.watchers, func(other *watcher) bool { return other == w }), -1
		v.mutex.Unlock()
		_ = events.Close()
	}()
	return sandboxEnd, nil
}

func (w *watcher) listen(events *os.File) {
	if raw, err := events.SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) bool { // until it is closed
			w.view.mutex.Lock()
			defer w.view.mutex.Unlock()
			w.drain()
			return false
		})
	}
}

func (v *View) watcherAt(c Caller, fd int) (*watcher, error) {
	var st unix.Stat_t
	if fd < 0 || unix.Fstatat(v.proc, linkTo(c, fd), &st, 0) != nil {
		return nil, unix.EBADF
	}
	for _, w := range v.watchers {
		if w.socket == idOf(&st) {
			return w, nil
		}
	}
	return nil, unix.EINVAL
}

// AddWatch answers inotify_add_watch(2).
func (v *View) AddWatch(c Caller, fd int, path Path, mask uint32) (int, error) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	w, err := v.watcherAt(c, fd)
	if err != nil {
		return 0, err
	}
	path.NoFollow = mask&unix.IN_DONT_FOLLOW != 0
	e, err := v.resolveExisting(c, path)
	if err != nil {
		return 0, err
	}
	defer e.close()
	w.drain() // the path's earlier watch may have ended
	found := w.byPath[e.path]
	switch {
	case mask&unix.IN_ALL_EVENTS == 0:
		return 0, unix.EINVAL
	case mask&unix.IN_ONLYDIR != 0 && !e.isDir():
		return 0, unix.ENOTDIR
	case isClosed(v.show(&e)) || e.held != nil && e.held.access == 0 || e.held == nil && !v.grantsAny(e.path, plan.Read):
		return 0, unix.EACCES
	case found != nil && mask&unix.IN_MASK_CREATE != 0:
		return 0, unix.EEXIST
	case found == nil:
		found = &watch{id: w.lastID + 1, path: e.path, isStaged: e.mount.kind == staged && e.held == nil}
	case mask&unix.IN_MASK_ADD != 0:
		mask |= found.mask
	}
	found.mask = mask
	if err := w.attach(found, &e); err != nil {
		return 0, err
	}
	w.lastID, w.byID[found.id], w.byPath[found.path] = max(w.lastID, found.id), found, found
	return int(found.id), nil
}

// attach watches the real files behind an entry.
func (w *watcher) attach(found *watch, e *entry) error {
	add := func(id *int32, handle int, mask uint32) error {
		added, err := unix.InotifyAddWatch(w.kernel, tree.PathOfHandle(handle), mask|unix.IN_DELETE_SELF|found.mask&unix.IN_EXCL_UNLINK)
		if err == nil {
			*id, w.sources[int32(added)] = int32(added), found
		}
		return err
	}
	if e.inStage && found.isStaged {
		if err := add(&found.inStage, e.fd, found.mask&descriptorEvents); err != nil {
			return err
		}
		below := w.view.mergedWith(e)
		defer below.close()
		if !below.exists() {
			return nil
		}
		e = &below
	}
	return add(&found.onHost, e.fd, found.mask&unix.IN_ALL_EVENTS)
}

// RemoveWatch answers inotify_rm_watch(2).
func (v *View) RemoveWatch(c Caller, fd, id int) error {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	w, err := v.watcherAt(c, fd)
	if err != nil {
		return err
	}
	w.drain()
	found := w.byID[int32(id)]
	if found == nil {
		return unix.EINVAL
	}
	w.end(found)
	return nil
}

func (w *watcher) end(found *watch) {
	if w.byID[found.id] == nil {
		return
	}
	w.detach(&found.onHost)
	w.detach(&found.inStage)
	delete(w.byID, found.id)
	delete(w.byPath, found.path)
	w.queue.add(found.id, unix.IN_IGNORED, 0, "")
}

func (w *watcher) detach(source *int32) {
	if *source != 0 {
		_, _ = unix.InotifyRmWatch(w.kernel, uint32(*source)) // it has gone if its file has
		delete(w.sources, *source)
		*source = 0
	}
}

// tell queues an event if the watch, which may be nil, has asked for it.
func (w *watcher) tell(found *watch, mask, cookie uint32, name string) {
	if found == nil || found.mask&mask&unix.IN_ALL_EVENTS == 0 {
		return
	}
	w.queue.add(found.id, mask, cookie, name)
	if found.mask&unix.IN_ONESHOT != 0 {
		w.end(found)
	}
}

// drain passes on what the kernel has reported so far.
func (w *watcher) drain() {
	var buffer [16 << 10]byte
	for {
		n, _ := unix.Read(w.kernel, buffer[:])
		if n <= 0 {
			w.queue.flush()
			return
		}
		for events := buffer[:n]; len(events) >= unix.SizeofInotifyEvent; {
			field := func(i int) uint32 { return binary.NativeEndian.Uint32(events[4*i:]) }
			end := unix.SizeofInotifyEvent + field(3)
			w.pass(int32(field(0)), field(1), field(2), unix.ByteSliceToString(events[unix.SizeofInotifyEvent:end]))
			events = events[end:]
		}
	}
}

func (w *watcher) pass(source int32, mask, cookie uint32, name string) {
	found := w.sources[source]
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		w.queue.add(-1, mask, 0, "")
	case found == nil:
	case source == found.inStage:
		if mask&descriptorEvents != 0 {
			w.tell(found, mask, 0, name)
		}
	case found.isStaged && w.view.isInStage(strings.TrimSuffix(tree.Join(found.path, name), "/")):
		if mask&(selfEvents|unix.IN_IGNORED) != 0 {
			w.detach(&found.onHost)
		}
	case mask&unix.IN_IGNORED != 0:
		w.end(found)
	case found.isStaged && mask&unix.IN_MOVE_SELF != 0: // the path is no longer this file's
		w.tell(found, mask, 0, "")
		w.end(found)
	default:
		w.tell(found, mask, cookie, name)
	}
}

// isInStage reports whether the stage decides what is at path.
func (v *View) isInStage(path string) bool {
	e := entry{path: cmp.Or(path, "/"), fd: -1}
	err := v.lookInStage(&e)
	defer e.close()
	return err != nil || e.inStage || e.isWhiteout || e.parent.hidesHost
}

// watchStaged follows the copying of the host's entry into the stage.
func (v *View) watchStaged(path string) {
	for _, w := range v.watchers {
		if found := w.byPath[path]; found != nil {
			if e, err := v.lookup(Caller{}, path); err == nil && e.exists() {
				_ = w.attach(found, &e) // past the user's limit on watches, it misses the writes
				e.close()
			}
		}
	}
}

// announce tells the watchers of a change in the stage.
func (v *View) announce(changes ...event) {
	for _, w := range v.watchers {
		w.drain() // that happened first
		for _, change := range changes {
			w.announce(change)
		}
		w.queue.flush()
	}
}

func (w *watcher) announce(change event) {
	dir, name := tree.Split(change.path)
	var isDir uint32
	if change.isDir {
		isDir = unix.IN_ISDIR
	}
	own := w.byPath[change.path]
	if change.mask != unix.IN_DELETE {
		w.tell(w.byPath[dir], change.mask|isDir, change.cookie, name)
	}
	switch {
	case own == nil || change.mask == unix.IN_MOVED_FROM:
	case change.mask == unix.IN_ATTRIB:
		w.tell(own, change.mask|isDir, 0, "")
	default: // the watched file has lost its name
		if !change.isDir {
			w.tell(own, unix.IN_ATTRIB, 0, "")
		}
		w.tell(own, unix.IN_DELETE_SELF, 0, "")
		w.end(own)
	}
	if change.mask == unix.IN_DELETE {
		w.tell(w.byPath[dir], change.mask|isDir, 0, name)
	}
}

// announceMove also takes the watches along with their files.
func (v *View) announceMove(from, to *entry, isExchange bool) {
	moved := func(from, to *entry) []event {
		cookie := rand.Uint32() | 1 //nolint:gosec // it only pairs two events
		return []event{{from.path, unix.IN_MOVED_FROM, from.isDir(), cookie}, {to.path, unix.IN_MOVED_TO, from.isDir(), cookie}}
	}
	for _, w := range v.watchers {
		w.drain()
		leaving, changes := w.takeWatches(from, to.path), moved(from, to)
		if isExchange {
			leaving, changes = append(leaving, w.takeWatches(to, from.path)...), append(changes, moved(to, from)...)
		}
		for _, change := range changes {
			w.announce(change)
		}
		for _, found := range leaving {
			if w.byPath[found.path] = found; found.path == to.path || found.path == from.path {
				w.tell(found, unix.IN_MOVE_SELF, 0, "")
			}
		}
		w.queue.flush()
	}
}

// takeWatches gives the watches at and below an entry their new paths, and returns them.
func (w *watcher) takeWatches(e *entry, to string) (taken []*watch) {
	if own := w.byPath[e.path]; !e.isDir() && own != nil {
		taken = append(taken, own)
	} else if e.isDir() {
		for path, found := range w.byPath {
			if tree.Within(path, e.path) {
				taken = append(taken, found)
			}
		}
	}
	for _, found := range taken {
		delete(w.byPath, found.path)
		w.detach(&found.onHost)
		found.path = rebase(found.path, e.path, to)
	}
	return taken
}
