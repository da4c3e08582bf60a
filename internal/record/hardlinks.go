package record

import (
	"slices"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/workspace"
)

// Each name that the sandbox has linked to one file gets a version of its own, and those versions share a SameAs.

// otherNames lists the paths in the manifest that are, or were, further names of the files that a scan has found.
// A write through one name is not reported in the directory of another.
func otherNames(w *workspace.Workspace, entries []*scanEntry) (others []*scanEntry) {
	inodes := map[uint64]bool{}
	for _, s := range entries {
		if s.stat.Type == tree.File && s.stat.Names > 1 {
			inodes[s.stat.Inode] = true
		}
		if entry := w.Manifest.Get(s.path); entry != nil && entry.SameAs != "" {
			inodes[entry.Staged.Inode] = true
		}
	}
	if len(inodes) == 0 {
		return nil
	}
	found := make(map[string]bool, len(entries))
	for _, s := range entries {
		found[s.path] = true
	}
	for path, entry := range w.Manifest.All() {
		if entry.Type != tree.File || !inodes[entry.Staged.Inode] || found[path] {
			continue
		}
		if stat, _ := w.Stage.Stat(path); stat.Type == tree.File {
			others = append(others, &scanEntry{path: path, stat: stat, entry: manifest.Entry{Hides: true}})
		}
	}
	return others
}

// noteHardLinks sets SameAs in the entries' versions. A pending file that has only gained or lost a name gets a change for that.
func noteHardLinks(history *ledger.History, entries []*scanEntry) {
	isFile := func(s *scanEntry) bool { return s.route == toLedger && s.stat.Type == tree.File }
	names := map[uint64][]*scanEntry{}
	for _, s := range entries {
		if isFile(s) && s.stat.Names > 1 {
			names[s.stat.Inode] = append(names[s.stat.Inode], s)
		}
	}
	sameAs := map[uint64]string{}
	for inode, linked := range names {
		if len(linked) > 1 {
			// A name that the host has is best, because it lets a commit link the others to the host's own file.
			onHost := slices.IndexFunc(linked, func(s *scanEntry) bool { return s.change == nil && !history.Tracks[s.path].Pending() })
			sameAs[inode] = linked[max(onHost, 0)].path
		}
	}
	for _, s := range entries {
		if !isFile(s) {
			continue
		}
		s.entry.SameAs = sameAs[s.stat.Inode]
		track := history.Tracks[s.path]
		if s.change == nil && track.Pending() && track.Head().Equal(s.entry.Version) && track.Head().SameAs != s.entry.SameAs {
			s.change = track.With(ledger.Revision{Version: track.Head()})
		}
		if s.change != nil {
			s.change.Last().SameAs = s.entry.SameAs
		}
	}
}
