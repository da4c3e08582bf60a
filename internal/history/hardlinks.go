package history

import (
	"errors"
	"slices"

	"github.com/escrow/escrow/internal/tree"
)

// The names that the sandbox has linked to one file each have a version, and those share a SameAs.

// otherNames lists the indexed paths that are, or were, further names of the files that a scan has found changed.
// A write through one name is not reported in the directory of another.
func (r *Recorder) otherNames(sightings []*sighting) (others []*sighting) {
	inodes := map[uint64]bool{}
	for _, s := range sightings {
		if s.stat.Type == tree.File && s.stat.Names > 1 {
			inodes[s.stat.Inode] = true
		}
		if entry := r.index.entries[s.path]; entry != nil && entry.SameAs != "" {
			inodes[entry.staged.Inode] = true
		}
	}
	if len(inodes) == 0 {
		return nil
	}
	sighted := make(map[string]bool, len(sightings))
	for _, s := range sightings {
		sighted[s.path] = true
	}
	for path, entry := range r.index.entries {
		if entry.Type != tree.File || !inodes[entry.staged.Inode] || sighted[path] {
			continue
		}
		if stat, _ := r.Stage.Stat(path); stat.Type == tree.File {
			others = append(others, &sighting{path: path, stat: stat, held: held{hides: true}})
		}
	}
	return others
}

// noteHardLinks sets SameAs in the sightings' versions. A pending file that only gained or lost a name gets a version for that.
func (r *Recorder) noteHardLinks(sightings []*sighting) {
	pending := func(s *sighting) bool { return s.change != nil || r.Ledger.Tracks[s.path].Differs() }
	names := map[uint64][]*sighting{}
	for _, s := range sightings {
		if s.route == toLedger && s.stat.Type == tree.File && s.stat.Names > 1 {
			names[s.stat.Inode] = append(names[s.stat.Inode], s)
		}
	}
	chosen := map[uint64]string{}
	for inode, linked := range names {
		if len(linked) > 1 {
			// A name that the host has lets a commit link the others to the host's own file.
			chosen[inode] = linked[max(slices.IndexFunc(linked, func(s *sighting) bool { return !pending(s) }), 0)].path
		}
	}
	for _, s := range sightings {
		if s.route != toLedger || s.stat.Type != tree.File {
			continue
		}
		s.held.SameAs = chosen[s.stat.Inode]
		if track := r.Ledger.Tracks[s.path]; s.change == nil && track.Differs() && track.Head().SameAs != s.held.SameAs && track.Head().Equal(s.held.Version) {
			s.change = &Track{track.Path, track.Class, track.Risk, track.Base, []Link{{Version: track.Head()}}}
		}
		if s.change != nil {
			s.change.Links[0].SameAs = s.held.SameAs
		}
	}
}

// linkNames makes one file in the stage of the names that are one in the history. It follows
// any edit that may have written them one by one.
func (r *Recorder) linkNames() (err error) {
	if !r.unlinked {
		return nil
	}
	r.unlinked = false
	defer func() { err = errors.Join(err, r.Stage.Finish()) }()
	type file struct {
		sameAs string
		digest Digest
		mode   uint16
	}
	files := map[file][]string{}
	for path, track := range r.Ledger.Tracks {
		if head := track.Head(); head.SameAs != "" && track.Differs() && r.index.entries[path] != nil && r.index.entries[path].Equal(head) {
			key := file{head.SameAs, head.Digest, head.Mode}
			files[key] = append(files[key], path)
		}
	}
	for key, paths := range files {
		slices.Sort(paths)
		version := r.Ledger.Tracks[paths[0]].Head()
		if onHost, _ := r.Host.Stat(key.sameAs); !r.Ledger.Tracks[key.sameAs].Differs() && onHost.Type == tree.File &&
			!r.hides(key.sameAs, onHost) && !r.pendingAbove(key.sameAs) && r.hostHas(key.sameAs, onHost, version) {
			paths = append(paths, key.sameAs)
		}
		err = errors.Join(err, r.link(paths, version))
	}
	return err
}

// link makes all of paths names of the file at the first, which holds version.
func (r *Recorder) link(paths []string, version Version) (err error) {
	first, _ := r.Stage.Stat(paths[0])
	if !r.index.entries[paths[0]].describes(first) {
		return nil
	}
	for _, path := range paths[1:] {
		staged, _ := r.Stage.Stat(path)
		if entry := r.index.entries[path]; staged.Inode == first.Inode || entry == nil && staged.Type != tree.Absent ||
			entry != nil && !entry.describes(staged) || r.overlay != nil && r.Stage.Live() && r.overlay.Bypassed(path) {
			continue
		}
		failure := r.editStage(path, staged, func() error { return r.Stage.AddName(paths[0], path) })
		err = errors.Join(err, r.explain(edit{path: path}, failure))
	}
	for _, path := range paths {
		if staged, _ := r.Stage.Stat(path); staged.Inode == first.Inode {
			entry := held{Base: Base{Version: version}, staged: staged.Stamp, hides: r.overlay != nil, racy: true}
			if !r.Ledger.Tracks[path].Differs() {
				onHost, _ := r.Host.Stat(path)
				entry.Stamp = onHost.Stamp
			}
			r.index.set(path, entry)
		}
	}
	return err
}
