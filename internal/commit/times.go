package commit

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/escrow/escrow/internal/tree"
)

// setTimes chooses modification times that make a build on the host do the right thing.
//
// A replaced file must be newer than whatever the host built from the old one,
// so it gets the present time, and so does every file staged after it, in
// order. A merge is newer still. But an output that was built before the host's
// latest edit keeps its own time, or it would pass for up to date.
func (p *Plan) setTimes() {
	files := slices.DeleteFunc(slices.Clone(p.writes), func(w *write) bool { return w.after.Type != tree.File || w.onlyMode() })
	slices.SortStableFunc(files, func(a, b *write) int {
		if a.merged != b.merged && a.merged {
			return 1
		} else if a.merged != b.merged {
			return -1
		}
		return cmp.Compare(a.after.Modified, b.after.Modified)
	})
	first := slices.IndexFunc(files, func(w *write) bool { return w.host.Type != tree.Absent || w.data != nil })
	if first < 0 {
		return
	}
	hostEdit := sync.OnceValue(p.latestHostEdit)
	next, previous := time.Now().UnixNano(), int64(0)
	for i, w := range files[first:] {
		staged := w.after.Modified
		if !p.review.InRepository(w.path) && i > 0 && !w.merged &&
			(w.host.Type == tree.Absent || p.review.Ignored(w.path, false)) && hostEdit() > staged {
			continue
		}
		if staged != previous || w.merged {
			next++
		}
		w.after.Modified, previous = next, staged
	}
	// What the host writes after the commit must be newer again.
	p.newest = next
}

// latestHostEdit is the time of the newest source file in the project that the commit leaves alone.
func (p *Plan) latestHostEdit() int64 {
	var (
		mutex  sync.Mutex
		latest int64
	)
	written := make(map[string]bool, len(p.writes))
	for _, w := range p.writes {
		written[w.path] = true
	}
	_ = p.review.Host.Walk(p.review.Root, func(name []byte, stat tree.Stat) bool { // what cannot be listed builds nothing
		mutex.Lock()
		defer mutex.Unlock()
		if stat.Type != tree.Dir && stat.Modified <= latest {
			return false
		}
		path := string(name)
		if _, last := tree.Split(path); last == ".git" || p.review.Ignored(path, stat.Type == tree.Dir) {
			return false
		}
		if stat.Type == tree.File && !written[path] {
			latest = stat.Modified
		}
		return true
	})
	return latest
}
