package history

import (
	"slices"

	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/tree"
)

// A holder is a directory that the stage has only for what is in it: the host has removed or
// replaced its own. It is kept in the index, or the next step would seem to have made it.

// leaveBehind is for a directory that should follow the host out of the stage, and is not empty.
// One that hides nothing and holds only scratch is left to dropCarriers.
func (r *Recorder) leaveBehind(e edit) {
	names, _ := r.Stage.Files().Names(e.path)
	holdsPending := slices.ContainsFunc(names, func(name string) bool {
		child := r.index.entries[tree.Join(e.path, name)]
		return child != nil && child.Type != tree.Absent
	})
	if !holdsPending && e.onHost.Type == tree.Absent {
		r.index.remove(e.path)
	} else if entry := r.index.entries[e.path]; entry != nil && entry.fromHost() {
		entry.Stamp = tree.Stamp{}
		r.index.touch(e.path)
	}
}

// noteHolders indexes the holders that putting path into the stage has made.
func (r *Recorder) noteHolders(path string) {
	for dir := tree.Parent(path); dir != "/" && !r.Ledger.Tracks[dir].Differs(); dir = tree.Parent(dir) {
		if entry := r.index.entries[dir]; entry != nil && entry.Type == tree.Dir {
			return
		}
		onHost, err := r.Host.Stat(dir)
		staged, _ := r.Stage.Stat(dir)
		if err != nil || onHost.Type == tree.Dir || staged.Type != tree.Dir {
			return
		}
		if !r.isScratch(dir, staged) && (onHost.Type != tree.Absent || r.Ledger.Tracks[path].Differs()) {
			r.index.set(dir, held{Base: Base{Version: Outline(staged)}, staged: staged.Stamp, hides: stage.Opaque(r.Stage.Files(), dir)})
		}
	}
}

// noteCopiedDirs indexes the host's directories that an edit of path has made in the stage, so that they go when the host's do.
func (r *Recorder) noteCopiedDirs(path string) {
	for dir := tree.Parent(path); dir != "/" && r.index.entries[dir] == nil && !r.Ledger.Tracks[dir].Differs() && r.stagesDir(dir); dir = tree.Parent(dir) {
		onHost, _ := r.Host.Stat(dir)
		if staged, _ := r.Stage.Stat(dir); staged.Type == tree.Dir && onHost.Type == tree.Dir {
			r.index.set(dir, held{Base: Base{Version: Outline(staged), Stamp: onHost.Stamp}, staged: staged.Stamp})
		}
	}
}

// isAnotherDir reports whether the stage's directory at path was made after the entry was. An inode's number may be used again.
func (h *held) isAnotherDir(files *tree.Tree, path string, staged tree.Stat) bool {
	return h.Type != tree.Dir || h.staged != (tree.Stamp{}) && (staged.Inode != h.staged.Inode || files.Born(path) > h.staged.StatusChange)
}

// replacesHolder reports whether the sandbox has put something of its own where entry was a directory.
func (o *observer) replacesHolder(s *sighting, entry *held) bool {
	if entry == nil || entry.Type != tree.Dir || entry.staged == (tree.Stamp{}) || Outline(s.stat).Type == tree.Absent {
		return false
	}
	return s.stat.Type != tree.Dir || entry.isAnotherDir(o.staged, s.path, s.stat)
}

// dropHolders knows them without the index, too: what was pending before the step needed its directories then.
func (r *Recorder) dropHolders(sightings []*sighting) {
	needed := map[string]bool{}
	for _, s := range slices.Backward(sightings) {
		if track := r.Ledger.Tracks[s.path]; track.Differs() {
			if track.Head().Type != tree.Absent {
				needed[tree.Parent(s.path)] = true
			}
		} else if needed[s.path] {
			needed[tree.Parent(s.path)] = true
			if s.route == toLedger && s.stat.Type == tree.Dir && s.change != nil && s.change.Base.Type != tree.Dir && r.index.entries[s.path] == nil {
				s.change = nil
			}
		}
	}
}
