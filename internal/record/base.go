package record

import (
	"bytes"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/store"
	"github.com/escrow/escrow/internal/textdiff"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/viewlog"
)

// baseFinder gives a change its base: the oldest version of the host's file that its writer could have read.
//
// It starts from the version that the view had when the write was made. If the view has
// moved on since the writer began, it goes back to the version that the view had then.
// Where that is not known the base is Unsure, so the change can conflict but never merge.
//
// When both sides have edited a file, these flags say how things stand. The first two are stored, and the others last for one recording.
//
//	Base.Unsure              the writer's starting point is unknown: any difference from the host is a conflict
//	Revision.Clashes         the track has moved to a newer base, and this revision did not merge with that
//	scanEntry.contested      the host's file is no longer the base
//	scanEntry.sawHostEdit    and had changed before the writer began, so the base may advance to it
//	scanEntry.missedEditTo   the file was moved, and its old name's removal may undo an edit of the host's
type baseFinder struct{ *observation }

func (b baseFinder) find() error {
	s, change := b.s, b.s.change
	b.startFromView()
	if s.route == toLedger {
		b.goBackToWhatWasRead()
	}
	s.contested = change.Base.Type == tree.File && change.Base.Stamp != b.onHost.Stamp
	s.sawHostEdit = s.contested && b.onHost.Type == tree.File && b.onHost.StatusChange < b.write.Fresh
	if s.route != toLedger {
		return nil
	}
	return b.storeBase()
}

// startFromView gives the change the base of what the view showed.
func (b baseFinder) startFromView() {
	s, change, track := b.s, b.s.change, b.track
	switch {
	case track.Pending(): // it has a base
	case b.previous != nil:
		change.Base = b.Views.BaseOf(b.host, s.path, b.previous)
	default:
		change.Base = b.baseOfFirstWrite()
	}
	if track == nil {
		return
	}
	// After a kill an entry may be older than the track, and says nothing of the host.
	entryIsOutdated := b.Recovering && b.previous != nil
	switch {
	case track.PendingAs(tree.Absent) && b.onHost.Type == tree.Absent:
		s.hasNewBase = true // both sides removed it, so whatever the sandbox puts there is new
	case !track.Pending() && s.route == toLedger && !entryIsOutdated && b.viewLeftTracksBase():
		s.hasNewBase = true
	default:
		unsure := change.Base.Unsure || b.Views.DiscardedWasUnsure(s.path)
		change.Base = track.Base
		change.Last().Clashes = unsure && b.onHost.Stamp != track.Base.Stamp && !change.Head().Equal(track.Base.Version)
	}
}

// baseOfFirstWrite is for a path at which the stage had no entry.
func (b baseFinder) baseOfFirstWrite() ledger.Base {
	found, base := b.write.Found, b.hostVersion
	switch {
	case found != nil && found.Stamp != b.onHost.Stamp: // the host has changed it since the trap saw the write
		base = *found
		base.Unsure = !b.write.KeptContents && b.reader.hostMayHaveChanged(b.observer, b.s, tree.Stat{Stamp: found.Stamp, Type: found.Type}, b.write)
	case found != nil && b.write.KeptContents:
	default:
		base.Unsure = base.Stamp == b.onHost.Stamp && b.reader.hostMayHaveChanged(b.observer, b.s, b.onHost, b.write)
	}
	return base
}

// viewLeftTracksBase is for a track that had come back to its base. It reports whether the sandbox
// has been shown a newer version since. Against the old base, the host's edit would count as the sandbox's.
func (b baseFinder) viewLeftTracksBase() bool {
	shown := &b.s.change.Base
	isUnread := func() bool { return shown.HasContents() && shown.Digest.IsZero() }
	if isUnread() && shown.Stamp == b.onHost.Stamp && shown.Stamp != b.track.Base.Stamp {
		if version, err := versions.Read(b.host, b.s.path, b.onHost); err == nil {
			shown.Version = version
		}
	}
	return !shown.Unsure && !isUnread() && !shown.Equal(b.track.Base.Version)
}

// goBackToWhatWasRead changes the base if the view has moved on since the writer could first read the path.
func (b baseFinder) goBackToWhatWasRead() {
	s, change, track := b.s, b.s.change, b.track
	readable := b.Views.Readable(s.path, b.write.Since, b.write.Fresh)
	read := ledger.Base{Unsure: true}
	switch {
	case b.Recovering && b.previous != nil && b.previous.UpdatedBeforeKill: // the log of the view died with the keeper
	case len(readable) == 0:
		return
	default:
		s.missedEditTo = readable[0].MovedFrom
		if b.previous == nil && !readable[0].Unsure {
			change.Base.Unsure = false // the log of the view knows what the host's times could not tell
		}
		read = b.newestRead(readable)
	}
	if !b.moveBaseTo(read) {
		return
	}
	switch {
	case s.hasNewBase && change.Base.Unsure:
		s.hasNewBase = false
		change.Base = track.Base
		change.Last().Clashes = true
	case track.Pending() && !change.Base.Unsure && !change.Base.Equal(track.Base.Version):
		// The host's edit is taken out of the earlier steps' versions again. Otherwise, once
		// one of those is committed, this write would seem to remove the edit on purpose.
		s.hasNewBase = true
	}
}

// moveBaseTo makes read the change's base, or marks the change as a conflict. It reports whether that changed anything.
func (b baseFinder) moveBaseTo(read ledger.Base) bool {
	change, head := b.s.change, b.s.change.Last()
	switch {
	case read.Type == tree.Dir && head.Type == tree.Dir || !read.Unsure && read.Equal(change.Base.Version):
		return false
	case !read.Unsure && read.Type != tree.Absent && (!read.Equal(head.Version) || versions.IsGitIndex(change.Path)):
		change.Base = read
	case b.track.Pending():
		head.Clashes = true
	default:
		// If the writer put back the version that it read, nothing says whether it meant to undo the host's edit.
		change.Base.Unsure = true
	}
	return true
}

// newestRead starts at the oldest version that the writer could have read, and goes on through the later ones whose edits
// the write has. Otherwise those edits would count as the sandbox's, and come back after the user has taken them out.
func (b baseFinder) newestRead(readable []viewlog.Former) ledger.Base {
	change, read := b.s.change, readable[0].Base
	if _, _, internal := gitrepo.Split(change.Path); internal {
		return read
	}
	readText, ok := b.contentsOf(read)
	if !ok {
		return read
	}
	written, err := tree.ReadFile(b.staged, change.Path, textdiff.MaxText)
	if err != nil || store.DigestOf(written) != change.Head().Digest {
		return read
	}
	for _, later := range append(readable[1:], viewlog.Former{Base: change.Base}) {
		laterText, ok := b.contentsOf(later.Base)
		if !ok || versions.MergeModes(read.Mode, later.Mode, change.Head().Mode) != change.Head().Mode {
			continue
		}
		if merged, ok := versions.MergeContents(change.Path, readText, laterText, written); ok && bytes.Equal(merged, written) {
			read, readText = later.Base, laterText
		}
	}
	return read
}

// contentsOf returns those of a base that is certain, small enough to merge, and still to be found.
func (b baseFinder) contentsOf(base ledger.Base) ([]byte, bool) {
	if base.Unsure || base.Type != tree.File {
		return nil, false
	}
	if base.Size <= textdiff.MaxText && b.Ledger.Store.Retain(base.Version) {
		data, err := b.Ledger.Store.Bytes(base.Version)
		return data, err == nil
	}
	if data, ok := b.Views.Contents.Get(base.Digest); ok {
		return data, true
	}
	data, err := tree.ReadFile(b.host, b.s.path, textdiff.MaxText)
	return data, err == nil && store.DigestOf(data) == base.Digest
}

// storeBase stores the base's contents while they can still be had, for a later merge.
func (b baseFinder) storeBase() error {
	// A step this small also stores the files that it deletes, so that the host may touch them without a conflict.
	const smallStep = 1000
	base, path, contents := &b.s.change.Base, b.s.path, b.Ledger.Store
	if b.s.change.StandIn != "" {
		return b.storeStandIn()
	}
	isInLedger := b.track != nil && b.track.Base.Version == base.Version && base.IsStored()
	if isInLedger || contents.Retain(base.Version) {
		return nil
	}
	base.InStore = false
	if base.Stamp != b.onHost.Stamp {
		return b.storeOverwrittenBase()
	}
	mergeable := b.seen.HasContents() && (b.onHost.Size <= textdiff.MaxText || versions.IsGitIndex(path))
	cheap := gitrepo.PartAt(path).HoldsRefs() || b.stepSize <= smallStep && b.onHost.Size <= tree.BlockSize
	if !mergeable && !cheap {
		return nil
	}
	stored, err := contents.Add(b.host, path, b.onHost)
	if tree.Unreadable(err) {
		return nil
	}
	if after, _ := b.host.Stat(path); err == nil && after.Stamp == b.onHost.Stamp {
		base.Version = stored
	}
	return err
}

// storeStandIn stores the base of a stand-in, which must never be read from the host.
func (b baseFinder) storeStandIn() (err error) {
	base := &b.s.change.Base
	if base.Type != tree.File || b.Ledger.Store.Retain(base.Version) {
		return nil
	}
	data, isKept := b.Views.Contents.Get(base.Digest)
	switch {
	case base.SameContents(b.hostVersion.Version) && base.Stamp == b.hostVersion.Stamp:
		base.Source, data = b.hostVersion.Source, b.shown.Data
	case isKept:
	case b.shown.Kind == mask.StandIn:
		*base, data = b.hostVersion, b.shown.Data
		base.Unsure = true
	default:
		*base = ledger.Base{Unsure: true}
		return nil
	}
	base.Version, err = b.Ledger.Store.AddBytes(base.Version, b.s.path, data)
	return err
}

// storeOverwrittenBase stores a base that the host no longer has, if it can still be found.
func (b baseFinder) storeOverwrittenBase() (err error) {
	base := &b.s.change.Base
	data, found := b.Views.Contents.Get(base.Digest)
	for _, side := range []*tree.Tree{b.host, b.staged} {
		if !found {
			data, found = readBeginning(side, b.s.path, base.Version)
		}
	}
	if found {
		base.Version, err = b.Ledger.Store.AddBytes(base.Version, b.s.path, data)
	}
	return err
}

// readBeginning finds a version in a file that has only been added to since, as git does to a reflog.
func readBeginning(files tree.Reader, path string, version versions.Version) (data []byte, found bool) {
	if version.Type != tree.File || version.Digest.IsZero() || version.Size > textdiff.MaxText {
		return nil, false
	}
	file, _, err := files.OpenFile(path)
	if err != nil {
		return nil, false
	}
	defer file.Close()
	data = make([]byte, version.Size)
	n, _ := file.ReadAt(data, 0)
	return data, store.DigestOf(data[:n]) == version.Digest
}
