package review

import (
	"slices"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/store"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// pairRenames joins each deletion with an addition of the same contents.
func (r *Review) pairRenames(changes []*Change) []*Change {
	sizes := map[int64]bool{}
	for _, change := range changes {
		if change.Kind == Added && change.New.HasContents() {
			sizes[change.New.Size] = true
		}
	}
	type key struct {
		digest store.Digest
		class  ledger.Class
		kind   tree.Type
		name   string // empty for a match under any name
	}
	deleted := map[key][]*Change{}
	for _, change := range changes {
		if change.Kind != Deleted || !change.Old.HasContents() || !sizes[change.Old.Size] || r.internal(change) {
			continue
		}
		if change.Old = r.withDigest(change.track, change.Old); !change.Old.Digest.IsZero() {
			_, name := tree.Split(change.Path)
			for _, name := range []string{name, ""} {
				k := key{change.Old.Digest, change.Class, change.Old.Type, name}
				deleted[k] = append(deleted[k], change)
			}
		}
	}
	if len(deleted) == 0 {
		return changes
	}
	// Equal names pair first. Empty files pair only then, or any two would.
	for _, byName := range []bool{true, false} {
		for _, added := range changes {
			if added.Kind != Added || !byName && added.New.Size == 0 || r.internal(added) {
				continue
			}
			k := key{digest: added.New.Digest, class: added.Class, kind: added.New.Type}
			if byName {
				_, k.name = tree.Split(added.Path)
			}
			for len(deleted[k]) > 0 && added.Kind == Added {
				join(deleted[k][0], added)
				deleted[k] = deleted[k][1:]
			}
		}
	}
	return slices.DeleteFunc(changes, func(change *Change) bool { return change.Kind == "" })
}

func join(deleted, added *Change) {
	if deleted.Kind != Deleted {
		return
	}
	added.Kind, added.From, added.Old, added.source = Renamed, deleted.Path, deleted.Old, deleted.track
	added.BothSides = added.BothSides || deleted.BothSides
	if added.Risk == "" {
		added.Risk = deleted.Risk
	}
	deleted.Kind = ""
}

// withDigest completes a base that was not read when it was recorded, if the host still has it.
func (r *Review) withDigest(track *ledger.Track, version versions.Version) versions.Version {
	if !version.Digest.IsZero() {
		return version
	}
	if stat, _ := r.Host.Stat(track.Path); stat.Stamp == track.Base.Stamp {
		if read, err := versions.Read(r.Host, track.Path, stat); err == nil {
			track.Base.Version = read
			return read
		}
	}
	return version
}

// renamePartners maps each end of every rename up to a step to its other ends. With undoing, an old name
// leads to a new one only if some step lists that rename, so that a discard drops no more than the user saw.
func (r *Review) renamePartners(upTo int, undoing bool) map[string][]string {
	deletes := func(track *ledger.Track) bool {
		return slices.ContainsFunc(track.Revisions, func(revision ledger.Revision) bool { return revision.Type == tree.Absent })
	}
	if !slices.ContainsFunc(r.Tracks(), deletes) {
		return nil
	}
	byStep := map[int][]*Change{}
	for _, track := range r.Tracks() {
		old := track.Base.Version
		for _, revision := range track.Revisions[:track.CountUpTo(upTo)] {
			if kind := kindOf(old, revision.Version); kind == Added || kind == Deleted {
				change := &Change{Path: track.Path, Kind: kind, Old: old, New: revision.Version, Class: track.Class, track: track}
				byStep[revision.Step] = append(byStep[revision.Step], change)
			}
			old = revision.Version
		}
	}
	// Step 0 stands for the net changes, where a copy and a later deletion show as a rename.
	for _, track := range r.Tracks() {
		if kind := kindOf(track.Base.Version, track.At(upTo)); kind == Added || kind == Deleted {
			byStep[0] = append(byStep[0], &Change{Path: track.Path, Kind: kind, Old: track.Base.Version, New: track.At(upTo), Class: track.Class, track: track})
		}
	}
	partners := map[string][]string{}
	for step, changes := range byStep {
		for _, change := range r.pairRenames(changes) {
			if change.Kind != Renamed {
				continue
			}
			partners[change.Path] = append(partners[change.Path], change.From)
			if step > 0 || !undoing {
				partners[change.From] = append(partners[change.From], change.Path)
			}
		}
	}
	return partners
}

// RenamedTo follows a file of the host that is gone after a step through its renames, to the track that then has it, or gives nil.
func (r *Review) RenamedTo(track *ledger.Track, upTo int) *ledger.Track {
	names := r.Ledger.Renames(track, upTo)
	if len(names) == 0 || r.InRepository(names[len(names)-1].Track.Path) {
		return nil
	}
	return names[len(names)-1].Track
}
