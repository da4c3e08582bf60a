package workspace

import (
	"iter"
	"maps"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/tree"
)

// A live workspace keeps a set of its paths that lie outside the project. Those are not watched, so each step compares
// them with the host. With the set it need not go through a large ledger and manifest to find the few of them.

// noteOutside keeps the set up to date. A path stays in it after it has left the ledger and the manifest.
func (w *Workspace) noteOutside(path string) {
	if !tree.Within(path, w.Policy.Root) {
		w.outside[path] = true
	}
}

func (w *Workspace) keepOutside() {
	w.outside = map[string]bool{}
	w.Ledger.OnNewTrack, w.Manifest.OnSet = w.noteOutside, w.noteOutside
	for path := range w.Ledger.Tracks {
		w.noteOutside(path)
	}
	for path := range w.Manifest.All() {
		w.noteOutside(path)
	}
}

// tracks gives the ledger's tracks. With onlyOutside, it may leave out those in the project.
func (w *Workspace) tracks(onlyOutside bool) iter.Seq2[string, *ledger.Track] {
	if !onlyOutside || w.outside == nil {
		return maps.All(w.Ledger.Tracks)
	}
	return among(w.outside, func(path string) *ledger.Track { return w.Ledger.Tracks[path] })
}

// entries gives the manifest's entries. With onlyOutside, it may leave out those in the project.
func (w *Workspace) entries(onlyOutside bool) iter.Seq2[string, *manifest.Entry] {
	if !onlyOutside || w.outside == nil {
		return w.Manifest.All()
	}
	return among(w.outside, w.Manifest.Get)
}

// among gives each path for which find has something.
func among[T any](paths map[string]bool, find func(path string) *T) iter.Seq2[string, *T] {
	return func(yield func(string, *T) bool) {
		for path := range paths {
			if found := find(path); found != nil && !yield(path, found) {
				return
			}
		}
	}
}
