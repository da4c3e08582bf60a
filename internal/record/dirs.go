package record

import (
	"slices"

	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/workspace"
)

// Some directories look new although the sandbox did not mean to make them.

// ignoreOrphanedDirs is for a directory that the host has removed, when the manifest does not list it.
// A directory that contains an earlier pending file is not new.
func ignoreOrphanedDirs(w *workspace.Workspace, entries []*scanEntry) {
	containsPending := map[string]bool{}
	for _, s := range slices.Backward(entries) {
		switch track := w.Ledger.Tracks[s.path]; {
		case track.PendingAs(tree.Absent):
		case track.Pending():
			containsPending[tree.Parent(s.path)] = true
		case containsPending[s.path]:
			containsPending[tree.Parent(s.path)] = true
			if s.route == toLedger && isUnlistedDir(w, s) && s.change.Base.Type != tree.Dir {
				s.change = nil
			}
		}
	}
}

// ignoreScratchOnlyDirs is for a new directory that only leads to scratch files, such as ~/go.
func ignoreScratchOnlyDirs(w *workspace.Workspace, entries []*scanEntry) {
	containsScratch, containsChange := map[string]bool{}, map[string]bool{}
	for _, s := range slices.Backward(entries) {
		isNew := isUnlistedDir(w, s) && s.change.Base.Type == tree.Absent
		if isNew && !containsChange[s.path] && (containsScratch[s.path] || hasEntries(w, s.path)) {
			s.route, s.change = nowhere, nil
		}
		if s.route == toLedger {
			containsChange[tree.Parent(s.path)] = true
		} else {
			containsScratch[tree.Parent(s.path)] = true
		}
	}
}

// isUnlistedDir reports whether s is a change that makes a directory which the manifest does not list.
func isUnlistedDir(w *workspace.Workspace, s *scanEntry) bool {
	return s.stat.Type == tree.Dir && s.change != nil && w.Manifest.Get(s.path) == nil
}

func hasEntries(w *workspace.Workspace, dir string) bool {
	names, _ := w.Stage.Files().Names(dir)
	return len(names) > 0
}
