package keeper

import (
	"encoding/binary"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/survey"
	"github.com/escrow/escrow/internal/tree"
)

// The limits of a readLog. The user's other programs need inotify watches too.
const mostWatched, mostWatchedAtOnce = 1000, 600

// readLog knows when the sandbox last read the files that the host has changed
// during its life. A program that reads a file and then writes it has seen the host's edit.
type readLog struct {
	mutex   sync.Mutex
	fd      int // 0 until something is watched
	watches map[string]int
	read    map[int]int64 // by watch: a time at or before the latest read
	drained int64
	ignored int // while above 0, the reads may be escrow's own

	// opened has the time at which each file was last opened for reading, where the keeper serves the opens and needs no watches.
	opened map[string]int64
}

// noteOpen is told of each file that the sandbox is about to open for reading.
func (l *readLog) noteOpen(path string) {
	const most = 100_000
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.opened == nil || len(l.opened) >= most {
		l.opened = map[string]int64{} // without them a writer only seems to have seen less
	}
	l.opened[path] = time.Now().UnixNano()
}

// watch starts noting the reads of the changed files, as view has them now.
func (l *readLog) watch(view *tree.Tree, changed []string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if len(changed) > mostWatchedAtOnce {
		return
	}
	for _, path := range changed {
		l.remove(path)
		if stat, _ := view.Stat(path); stat.Type != tree.File || !l.open() {
			continue
		}
		for other := range l.watches {
			if len(l.watches) < mostWatched {
				break
			}
			l.remove(other)
		}
		if watch, err := l.add(view, path); err == nil {
			l.watches[path], l.read[watch] = watch, 0
		}
	}
}

func (l *readLog) add(view *tree.Tree, path string) (watch int, err error) {
	dir, name, err := view.At(path)
	if err != nil {
		return 0, err
	}
	return unix.InotifyAddWatch(l.fd, tree.ShortPath(dir, name), unix.IN_ACCESS|unix.IN_CLOSE_NOWRITE|unix.IN_DONT_FOLLOW)
}

// renewAll follows the refresh of an overlay, which gives a new inode to each file that it has copied up since the last one.
func (l *readLog) renewAll(view *tree.Tree) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for path := range l.watches {
		l.renew(view, path)
	}
}

// renew moves a path's watch, if it has one, to the inode that is there now. It needs the mutex.
func (l *readLog) renew(view *tree.Tree, path string) {
	old, watched := l.watches[path]
	if !watched {
		return
	}
	if watch, err := l.add(view, path); err == nil && watch != old {
		read := l.read[old]
		l.remove(path)
		l.watches[path], l.read[watch] = watch, read
	}
}

func (l *readLog) open() bool {
	if l.fd == 0 {
		if fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err == nil {
			l.fd, l.watches, l.read = fd, map[string]int{}, map[int]int64{}
		}
	}
	return l.fd != 0
}

// unwatch forgets a file that the host has changed again. A watch would keep an overlay from renewing its inode.
func (l *readLog) unwatch(path string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.remove(path)
}

func (l *readLog) remove(path string) {
	if watch, ok := l.watches[path]; ok {
		_, _ = unix.InotifyRmWatch(l.fd, uint32(watch)) // it has gone if its file has
		delete(l.watches, path)
		delete(l.read, watch)
	}
}

// drain takes in the reads so far. Events carry no time, so they count as being from the drain before.
func (l *readLog) drain() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.drainLocked()
}

func (l *readLog) drainLocked() {
	var buffer [4 << 10]byte
	for len(l.watches) > 0 {
		n, _ := unix.Read(l.fd, buffer[:])
		if n <= 0 {
			break
		}
		for events := buffer[:n]; len(events) >= unix.SizeofInotifyEvent; events = events[unix.SizeofInotifyEvent:] {
			watch := int(int32(binary.NativeEndian.Uint32(events)))
			if _, watched := l.read[watch]; watched && l.ignored == 0 && binary.NativeEndian.Uint32(events[4:])&unix.IN_IGNORED == 0 {
				l.read[watch] = l.drained
			}
		}
	}
	l.drained = time.Now().UnixNano()
}

// lastRead returns a time at or before the latest read of path, or 0.
func (l *readLog) lastRead(path string) int64 {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	watch, watched := l.watches[path]
	if !watched {
		return l.opened[path]
	}
	l.drainLocked()
	return l.read[watch]
}

// ignore drops the reads from now until done.
func (l *readLog) ignore() (done func()) {
	add := func(n int) {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		l.drainLocked()
		l.ignored += n
	}
	add(1)
	return func() { add(-1) }
}

// drainReads takes in the reads so far, so that they count as before the present moment.
func (k *keeper) drainReads() {
	k.reads.mutex.Lock()
	defer k.reads.mutex.Unlock()
	k.reads.drainLocked()
}

func (k *keeper) ignoreReads() (done func()) { return k.reads.ignore() }

// renewReads follows a recording. An agent saves by renaming a new file into place, and a watch stays with the old one.
func (k *keeper) renewReads(recorded []*ledger.Track) {
	if k.mounts == nil {
		return
	}
	view := k.mounts.View
	defer view.Forget()
	var recreated []string // by the sandbox, where the host has removed the file and so ended its watch
	k.reads.mutex.Lock()
	for _, track := range recorded {
		if _, watched := k.reads.watches[track.Path]; watched {
			k.reads.renew(view, track.Path)
		} else if k.workspace.Views.HasMovedOn(track.Path) {
			recreated = append(recreated, track.Path)
		}
	}
	k.reads.mutex.Unlock()
	k.reads.watch(view, recreated)
}

// watchReads follows a catch-up in which escrow replaced some of the view's files, and the host changed others.
func (k *keeper) watchReads(replaced []string, changes map[string]survey.Change) {
	if k.mounts == nil {
		return
	}
	view := k.mounts.View
	defer view.Forget()
	changed := slices.AppendSeq(replaced, maps.Keys(changes))
	for path, change := range changes {
		if change.Arrived {
			changed = append(changed, pathsBelow(view, path, mostWatchedAtOnce-len(changed))...)
		}
	}
	k.reads.watch(view, changed)
}

// pathsBelow lists up to limit of the paths in a directory. The host's watcher reports a directory that arrives as one change.
func pathsBelow(view *tree.Tree, dir string, limit int) (paths []string) {
	if limit <= 0 {
		return nil
	}
	names, _ := view.Names(dir) // most are not directories
	for _, name := range names {
		if len(paths) < limit {
			path := tree.Join(dir, name)
			paths = append(append(paths, path), pathsBelow(view, path, limit-len(paths)-1)...)
		}
	}
	return paths
}
