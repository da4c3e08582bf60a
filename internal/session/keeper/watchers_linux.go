package keeper

import (
	"maps"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/survey"
	"github.com/escrow/escrow/internal/tree"
)

// innerWatches are the paths that programs in the sandbox have asked inotify to watch.
// A watch hears only of what is done to its own inode, and in an overlay that is not the host's.
type innerWatches struct {
	mutex sync.Mutex
	paths map[string]tree.Type

	// pins keep the names of files that were written in place from leaving the
	// overlay's cache, after which it would give them new inodes. k.mutex guards them.
	pins map[string]int
}

func (t *trapper) addWatch(call *seccomp.Call) {
	const most = 500_000
	args, _ := call.Paths()
	if len(args) != 1 {
		return
	}
	args[0].NoFollow = false
	place, ok := t.sandbox.Resolve(call.PID, args[0])
	w := &t.innerWatches
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.paths == nil {
		w.paths = map[string]tree.Type{}
	}
	if ok && place.Type != tree.Absent && len(w.paths) < most {
		w.paths[place.Path] = place.Type
	}
}

func (w *innerWatches) at(path string) tree.Type {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.paths[path]
}

func (w *innerWatches) all() map[string]tree.Type {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return maps.Clone(w.paths)
}

// watchedAmong gives workspace.News its Watched and InPlace.
func (k *keeper) watchedAmong(changes map[string]survey.Change) (watched, inPlace map[string]bool) {
	watched, inPlace = map[string]bool{}, map[string]bool{}
	for path, change := range changes {
		own := k.innerWatches.at(path)
		if own == tree.File && !change.Arrived && !change.Left {
			inPlace[path] = true
		}
		if k.served != nil {
			continue // a View passes the host's events on itself
		}
		if passing := change.New && change.Left && hostStamp(path) == (tree.Stamp{}); !passing && (own != tree.Absent || k.innerWatches.at(tree.Parent(path)) == tree.Dir) {
			watched[path] = true
		}
	}
	return watched, inPlace
}

// addMissedChanges looks for the host's changes, when the watcher has lost track of them or has only just started. It looks
// where a refresh is not enough: at watched paths, and at replaced files, since the overlay keeps a name that a process is using.
func (k *keeper) addMissedChanges(changes map[string]survey.Change) map[string]survey.Change {
	const most = 10_000 // following every file of a large install would hold the sandbox up
	if changes == nil {
		changes = map[string]survey.Change{}
	}
	host, since := k.workspace.Host, k.view.fresh.Load()
	defer host.Forget()
	note := func(path string) {
		if stat, _ := host.Stat(path); stat.Type != tree.Dir && stat.StatusChange >= since && k.view.watches(path) {
			changes[path] = changes[path].Then(survey.Change{Written: true, Arrived: host.Born(path) >= since})
		}
	}
	noteEntries := func(dir string) {
		names, _ := host.Names(dir) // it may be a file
		for _, name := range names {
			note(tree.Join(dir, name))
		}
	}
	for path := range k.innerWatches.all() {
		note(path)
		noteEntries(path)
	}
	for _, dir := range k.dirsChangedUnseen(since) {
		if len(changes) < most {
			noteEntries(dir)
		}
	}
	return changes
}

// dirsChangedUnseen lists the directories in which the host may have replaced a file since a moment, unknown to the watcher.
func (k *keeper) dirsChangedUnseen(moment int64) (dirs []string) {
	if watcher := k.host.watcher.Load(); watcher != nil {
		dirs = watcher.DirsChangedUnseen(moment)
	}
	for _, dir := range k.view.watchedDirs {
		if stat, _ := k.workspace.Host.Stat(dir); stat.StatusChange >= moment {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// pinWatched keeps the changed files that are watched in the overlay's cache during a
// refresh, so that they are then edited through the very inodes that have the watches.
func (k *keeper) pinWatched(changes map[string]survey.Change) (unpin func()) {
	// A pin holds the directories above it too, and those must be looked up again.
	inMovedDir := func(path string) bool {
		for dir := tree.Parent(path); dir != "/"; dir = tree.Parent(dir) {
			if changes[dir].Left || changes[dir].Arrived {
				return true
			}
		}
		return false
	}
	var pinned []int
	for path := range changes {
		k.reads.unwatch(path)
		if k.mounts != nil && k.innerWatches.at(path) == tree.File && !inMovedDir(path) {
			if fd, err := k.openInView(path); err == nil {
				pinned = append(pinned, fd)
			}
		}
	}
	for path, fd := range k.innerWatches.pins {
		if changes[path].Left || changes[path].Arrived || inMovedDir(path) {
			_ = unix.Close(fd)
			delete(k.innerWatches.pins, path)
		}
	}
	return func() {
		for _, fd := range pinned {
			_ = unix.Close(fd)
		}
	}
}

// afterCatchUp prepares the watched files for the host's next change.
func (k *keeper) afterCatchUp(inPlace map[string]bool) {
	const mostPins = 1000
	if k.mounts == nil {
		return
	}
	view, w := k.mounts.View, &k.innerWatches
	defer view.Forget()
	k.reads.renewAll(view)
	if w.pins == nil {
		w.pins = map[string]int{}
	}
	for path := range inPlace {
		if _, pinned := w.pins[path]; !pinned && len(w.pins) < mostPins {
			if fd, err := k.openInView(path); err == nil {
				w.pins[path] = fd
			}
		}
	}
	// The refresh dropped these names, and once the host has replaced a file nothing else leads to its watched inode.
	for path := range w.all() {
		_, _ = view.Stat(path)
	}
}

func (k *keeper) openInView(path string) (int, error) {
	view := k.mounts.View.Fork()
	defer view.Forget()
	dir, name, err := view.At(path)
	if err != nil {
		return -1, err
	}
	return unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}
