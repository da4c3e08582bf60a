package workspace

import (
	"errors"
	"slices"

	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/store"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// hardLinker makes one file in the stage of the names that are one file in the ledger.
// Each of those names has a version of its own, with the same SameAs, and is written into the stage by itself.
type hardLinker struct {
	w      *Workspace
	needed bool
}

// noteWritten follows an edit that has written a version into the stage, or taken it out.
func (h *hardLinker) noteWritten(version versions.Version) {
	h.needed = h.needed || version.SameAs != ""
}

// restore follows a series of edits.
func (h *hardLinker) restore() (err error) {
	if !h.needed {
		return nil
	}
	h.needed = false
	w := h.w
	defer w.finish(&err)
	type file struct {
		sameAs string
		digest store.Digest
		mode   uint16
	}
	names := map[file][]string{}
	for path, track := range w.Ledger.Tracks {
		head, entry := track.Head(), w.Manifest.Get(path)
		if head.SameAs != "" && track.Pending() && entry != nil && entry.Equal(head) {
			key := file{head.SameAs, head.Digest, head.Mode}
			names[key] = append(names[key], path)
		}
	}
	for key, paths := range names {
		slices.Sort(paths)
		version := w.Ledger.Tracks[paths[0]].Head()
		if h.isHostsName(key.sameAs, version) {
			paths = append(paths, key.sameAs)
		}
		err = errors.Join(err, h.link(paths, version))
	}
	return err
}

// isHostsName reports whether the sandbox sees an unchanged file of the host's at path, and that has the version.
func (h *hardLinker) isHostsName(path string, version versions.Version) bool {
	w := h.w
	onHost, _ := w.Host.Stat(path)
	if onHost.Type != tree.File || w.isPending(path) || w.Ledger.RemovesDirAbove(path) {
		return false
	}
	return !w.show(path, onHost).Kind.Hides() && version.IsAt(w.Host, path, onHost)
}

// link makes all of paths names of the file at the first, which has version.
func (h *hardLinker) link(paths []string, version versions.Version) (err error) {
	w := h.w
	first, _ := w.Stage.Stat(paths[0])
	if !w.Manifest.Get(paths[0]).MatchesStage(first) {
		return nil
	}
	for _, path := range paths[1:] {
		staged, _ := w.Stage.Stat(path)
		if staged.Inode == first.Inode || !isRecorded(w.Manifest.Get(path), staged) || w.backend.bypasses(path) {
			continue
		}
		failure := w.Editor.guard(path, staged, func() error { return w.Stage.AddName(paths[0], path) })
		err = errors.Join(err, w.Editor.explain(path, failure))
	}
	for _, path := range paths {
		staged, _ := w.Stage.Stat(path)
		if staged.Inode != first.Inode {
			continue
		}
		entry := manifest.Entry{Held: manifest.Held{Version: version}, Staged: staged.Stamp, Hides: w.backend.showsHost(), Racy: true}
		if !w.isPending(path) {
			onHost, _ := w.Host.Stat(path)
			entry.Stamp = onHost.Stamp
		}
		w.Manifest.Set(path, entry)
	}
	return err
}

// isRecorded reports whether the manifest knows what the stage has at a path. entry may be nil.
func isRecorded(entry *manifest.Entry, staged tree.Stat) bool {
	if entry == nil {
		return staged.Type == tree.Absent
	}
	return entry.MatchesStage(staged)
}
