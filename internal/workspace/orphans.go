package workspace

import (
	"slices"

	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// An orphan is a directory that the stage has only for what is in it, because the host has removed or
// replaced its own. The manifest lists each orphan, or else the next step would seem to have made it.

// keepAsOrphan is for a directory that should follow the host out of the stage, and is not empty.
// One that has only scratch files in it needs no entry, because a recording ignores such directories.
func keepAsOrphan(w *Workspace, e edit) {
	names, _ := w.Stage.Files().Names(e.path)
	containsPending := slices.ContainsFunc(names, func(name string) bool {
		child := w.Manifest.Get(tree.Join(e.path, name))
		return child != nil && child.Type != tree.Absent
	})
	if !containsPending && e.onHost.Type == tree.Absent {
		w.Manifest.Remove(e.path)
		return
	}
	if entry := w.Manifest.Get(e.path); entry != nil && entry.FromHost() {
		entry.Stamp = tree.Stamp{}
		w.Manifest.Touch(e.path)
	}
}

// noteOrphansAbove lists the orphans that putting path into the stage has made.
func noteOrphansAbove(w *Workspace, path string) {
	for dir := tree.Parent(path); dir != "/" && !w.isPending(dir); dir = tree.Parent(dir) {
		if entry := w.Manifest.Get(dir); entry != nil && entry.Type == tree.Dir {
			return
		}
		onHost, err := w.Host.Stat(dir)
		staged, _ := w.Stage.Stat(dir)
		if err != nil || onHost.Type == tree.Dir || staged.Type != tree.Dir {
			return
		}
		if !w.Scratch.Covers(dir, staged) && (onHost.Type != tree.Absent || w.isPending(path)) {
			w.Manifest.Set(dir, manifest.Entry{Held: manifest.Held{Version: versions.Outline(staged)}, Staged: staged.Stamp, Hides: stage.Opaque(w.Stage.Files(), dir)})
		}
	}
}
