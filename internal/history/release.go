package history

import (
	"slices"
	"sort"
	"sync/atomic"

	"github.com/escrow/escrow/internal/tree"
)

// releaseTrees takes each large directory that holds nothing but what follows the
// host out of an idle stage in one piece. It returns the rest of the sorted paths.
func (r *Recorder) releaseTrees(paths []string) (rest []string) {
	const large = 500
	for len(paths) > 0 {
		top := paths[0]
		below := paths[:sort.Search(len(paths), func(i int) bool { return !tree.Within(paths[i], top) })]
		if len(below) < large || !r.holdsOnlyShadows(top, below) || r.overlay.ReleaseTree(top) != nil {
			rest, paths = append(rest, top), paths[1:]
			continue
		}
		for _, path := range below {
			r.index.remove(path)
		}
		paths = paths[len(below):]
	}
	return rest
}

// holdsOnlyShadows reports whether the stage has nothing below dir but paths, and none of those is pending.
func (r *Recorder) holdsOnlyShadows(dir string, paths []string) bool {
	if slices.ContainsFunc(paths, func(path string) bool { return r.Ledger.Tracks[path].Differs() }) {
		return false
	}
	if staged, _ := r.Stage.Stat(dir); staged.Type != tree.Dir {
		return false
	}
	var other atomic.Bool
	err := r.Stage.Walk(dir, func(path []byte, _ tree.Stat) bool {
		if r.index.entries[string(path)] == nil || r.Ledger.Tracks[string(path)].Differs() {
			other.Store(true)
		}
		return !other.Load()
	})
	return err == nil && !other.Load()
}
