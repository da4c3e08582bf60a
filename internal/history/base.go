package history

import (
	"bytes"
	"slices"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/textdiff"
	"github.com/escrow/escrow/internal/tree"
)

// A write's base is the oldest version of the host's file that its writer could have read.
// The sandbox's view follows the host while commands run, so that is not always the version
// which the write replaced. This file works the base out, or finds that it is unknown.

// Write is what is known of the sandbox's unrecorded writes to one path.
// Its zero value, but for the times, assumes nothing.
type Write struct {
	// Since is the earliest moment at which a writer could have read the path.
	Since int64
	// Fresh is when, before that moment, the sandbox's view was last known to match the host.
	Fresh int64
	// Renamed says that the sandbox moved something to the path, or to a directory above it.
	Renamed bool
	// Untouched says that no call of the sandbox's has named the path.
	Untouched bool
	// KeptMode says that the sandbox has not set the path's mode.
	KeptMode bool
	// KeptContents says that the sandbox has only added to the file, moved it or set its attributes.
	KeptContents bool
	// Found is the host's file as an overlay showed it just before the first write, or nil.
	Found *Base
}

// HostEdit says when the sandbox's view last took each kind of change that the host made to a path.
type HostEdit struct {
	Contents   int64 // written, replaced or removed
	Removed    int64
	Attributes int64 // its mode, owner or times
}

// formerBase is the base of what the view showed at a path until it moved on to a newer version.
type formerBase struct {
	until int64
	Base
	// unknownBefore, unless zero, stands for Base: all that is known is that the host changed the file at this time.
	unknownBefore int64
	// movedFrom, unless empty, is the name under which the host edited the file.
	movedFrom string
	// actions is how many the ledger counted when the view moved on.
	actions int
}

// formerBases holds those of each path, oldest first, for as long as a sandbox runs.
type formerBases map[string][]formerBase

// addFormerBase notes that the view moves on from what it showed at path.
func (r *Recorder) addFormerBase(path string, former formerBase) {
	const most = 8
	former.until, former.actions = now(), r.Ledger.Actions
	list := r.formerBases[path]
	if len(list) == most {
		// An older base can only turn a merge into a conflict, so it may stand for the next one too.
		list[1].until = list[2].until
		list = append(list[:2], list[3:]...)
	}
	r.formerBases[path] = append(list, former)
}

// undoCommit follows the undo of a commit, which was the action with this number. What the view has shown of its
// paths since then was the sandbox's own work. As a base, it would let the host's file take that work out again.
func (f formerBases) undoCommit(commit *Action, number int) {
	for _, taken := range commit.Taken() {
		for i, former := range f[taken.Path] {
			if former.actions >= number {
				f[taken.Path][i] = formerBase{until: former.until, Base: taken.BaseAt(commit.LastStep()), actions: number - 1}
			}
		}
	}
}

// behind reports whether a writer could have read a version of path from before the view's last update.
// If so, it returns that version's base, which is Unsure if unknown.
func (f formerBases) behind(path string, write Write) (formerBase, bool) {
	for _, former := range f[path] {
		switch {
		case former.until <= write.Since:
		case former.unknownBefore == 0:
			return former, true
		case former.unknownBefore >= write.Fresh:
			return formerBase{Base: Base{Unsure: true}}, true
		}
	}
	return formerBase{}, false
}

// newestRead moves on from oldest, the first version that a writer could have read, through the later ones whose
// edits the write has. Otherwise those would count as the sandbox's, and come back after the user has taken them out.
func (o *observer) newestRead(change *Track, oldest formerBase) formerBase {
	if _, _, internal := gitrepo.Split(change.Path); internal {
		return oldest
	}
	read := oldest
	readText, readOK := o.textOfBase(change.Path, read.Base)
	written, err := readSmall(o.staged, change.Path, textdiff.MaxText)
	if !readOK || err != nil || digestOf(written) != change.Head().Digest {
		return oldest
	}
	inView := formerBase{until: now(), Base: change.Base}
	for _, later := range append(slices.Clone(o.formerBases[change.Path]), inView) {
		laterText, ok := o.textOfBase(change.Path, later.Base)
		if later.until <= oldest.until || !ok || MergeModes(read.Mode, later.Mode, change.Head().Mode) != change.Head().Mode {
			continue
		}
		if merged, ok := mergeContents(change.Path, readText, laterText, written); ok && bytes.Equal(merged, written) {
			read, readText = later, laterText
		}
	}
	return read
}

// textOfBase returns the contents of a base, if it is certain, small enough to merge, and still to be found.
func (o *observer) textOfBase(path string, base Base) ([]byte, bool) {
	if base.Unsure || base.Type != tree.File {
		return nil, false
	}
	if contents, ok := o.Ledger.Store.mergeable(path, base.Version); ok {
		return contents[0], true
	}
	if data, ok := o.recent.get(base.Digest); ok {
		return data, true
	}
	data, err := readSmall(o.host, path, textdiff.MaxText)
	return data, err == nil && digestOf(data) == base.Digest
}

// baseOf is the base of a write to what the stage shows at a path that is not pending.
func (r *Recorder) baseOf(host *tree.Tree, path string, entry *held) Base {
	dropped, ok := r.droppedBases[path]
	if !ok || entry.fromHost() {
		return entry.Base
	}
	onHost, _ := host.Stat(path)
	if onHost.Type == tree.Absent && entry.Type == tree.Absent {
		return entry.Base // both sides removed it, so whatever the sandbox puts there is new
	}
	// The stage still has a version that was discarded, so a write to it starts where that version did.
	if onHost.Stamp != dropped.Stamp && Outline(onHost).CouldEqual(dropped.Version, path) {
		if now, err := Read(host, path, onHost); err == nil && now.Equal(dropped.Version) {
			dropped.Stamp = onHost.Stamp
		}
	}
	return dropped
}

// moveBaseBack gives a change the base that its writer could have read, if the view has been updated since.
// former and behind are what formerBases.behind says of the write.
func (o *observer) moveBaseBack(change *Track, entry *held, former Base, behind bool) (moved bool) {
	if o.Recovering && entry != nil && entry.updated {
		former, behind = Base{Unsure: true}, true
	}
	head := &change.Links[0]
	switch {
	case !behind || former.Type == tree.Dir && head.Type == tree.Dir || !former.Unsure && former.Equal(change.Base.Version):
		return false
	case !former.Unsure && former.Type != tree.Absent && (!former.Equal(head.Version) || isGitIndex(change.Path)):
		change.Base = former
	case o.Ledger.Tracks[change.Path].Differs():
		head.Clashes = true
	default:
		// If it put the former version back, nothing says whether it meant to undo the host's edit.
		change.Base.Unsure = true
	}
	return true
}

// doubtRemoval makes a conflict of a pending removal whose base has an edit that the sandbox may never have seen.
func (r *Recorder) doubtRemoval(path string) error {
	track := r.Ledger.Tracks[path]
	if !track.Differs() || track.Head().Type != tree.Absent {
		return nil
	}
	return r.Ledger.replaceTracks([]*Track{track.withUnsureBase()})
}

// firstBase is the base of a write to a path of which the stage had no entry. hosts is the host's present version.
func (o *observer) firstBase(s *sighting, hosts Base, onHost tree.Stat, write Write) Base {
	if found := write.Found; found != nil && found.Stamp != onHost.Stamp {
		base := *found
		base.Unsure = !write.KeptContents && o.unsure(s, tree.Stat{Stamp: found.Stamp, Type: found.Type}, write)
		return base
	} else if found != nil && write.KeptContents {
		return hosts
	}
	hosts.Unsure = hosts.Stamp == onHost.Stamp && o.unsure(s, onHost, write)
	return hosts
}

// unchangedCopy returns what the stage's entry is a mere copy of, if the host has changed its own since.
// An overlay copies a file up when it is opened for writing, and a directory when anything below it is.
func (o *observer) unchangedCopy(s *sighting, onHost tree.Stat, write Write) (_ Base, ok bool, err error) {
	seen, found := Outline(s.stat), write.Found
	switch {
	case o.overlay == nil:
		return Base{}, false, nil
	case found != nil && found.Stamp != onHost.Stamp && found.Digest == Digest{}:
		if seen != found.Version || write.Renamed && seen.HasContents() {
			return Base{}, false, nil
		}
		seen, err = Read(o.staged, s.path, s.stat)
		return Base{Version: seen, Stamp: found.Stamp}, true, err
	case found != nil && found.Stamp != onHost.Stamp:
		return *found, true, nil
	case seen.Type != tree.Dir || write.Renamed || seen == Outline(onHost) || !stage.CopiedUp(o.staged, s.path):
		return Base{}, false, nil
	case onHost.Type != tree.Dir:
		return Base{Version: seen}, true, nil // it only holds what is in it
	}
	return Base{Version: seen, Stamp: onHost.Stamp}, write.KeptMode, nil
}

// contentsTime is the latest time at which the host can have given a path its present contents.
func (o *observer) contentsTime(path string, onHost tree.Stat) int64 {
	edit := o.hostEdits[path]
	if onHost.Type == tree.Absent {
		return edit.Removed
	} else if edit.Attributes <= onHost.StatusChange {
		return onHost.StatusChange
	}
	// The last change was seen to be one of mode, owner or times. A refresh is later than the changes that it took.
	return min(onHost.StatusChange, max(onHost.Modified, edit.Contents-1))
}

// unsure reports whether the host may have changed a path after the sandbox took it.
func (o *observer) unsure(s *sighting, onHost tree.Stat, write Write) bool {
	if o.copy != nil {
		// The copy never had what the host has here.
		return onHost.Type != tree.Absent && (onHost.Type != tree.Dir || s.stat.Type != tree.Dir)
	}
	fresh := write.Fresh
	if onHost.Type != tree.Absent && (onHost.Type != tree.Dir || s.stat.Type != tree.Dir) {
		fresh = o.taken(o.staged, s.path)
	}
	switch {
	case onHost.Type == tree.Absent && s.stat.Type != tree.Dir && o.hostEdits[s.path].Removed > fresh:
		return true
	case onHost.Type == tree.Absent:
		// A copy of a host file, where the host has none: the host removed it.
		return s.stat.Type == tree.File && !write.Renamed && o.nearest.Modified >= fresh && stage.CopiedUp(o.staged, s.path)
	case onHost.Type == tree.Dir && s.stat.Type == tree.Dir:
		return o.movedIntoPlace(s.path, fresh)
	case onHost.Type == tree.Dir:
		return o.host.Born(s.path) >= fresh
	case o.contentsTime(s.path, onHost) >= fresh:
		return true
	}
	// Moving a directory into place changes nothing about the files in it.
	for dir := tree.Parent(s.path); tree.Within(dir, o.Policy.Root) && dir != o.Policy.Root; dir = tree.Parent(dir) {
		if o.movedIntoPlace(dir, fresh) {
			return true
		}
	}
	return false
}

// movedIntoPlace reports whether the host may have given a directory its name since fresh.
// That sets its status change time, as a chmod does, but also its parent's modification time.
func (o *observer) movedIntoPlace(dir string, fresh int64) bool {
	stat, _ := o.host.Stat(dir)
	edit := o.hostEdits[dir]
	if stat.Type != tree.Dir || stat.StatusChange < fresh {
		return false
	} else if edit.Contents > fresh {
		return o.host.Born(dir) < fresh // in a new directory each file has a time of its own
	}
	parent, _ := o.host.Stat(tree.Parent(dir))
	return stat.StatusChange > stat.Modified && parent.Modified >= fresh && edit.Attributes <= stat.StatusChange
}

// taken is when the sandbox last had the host's version of a path. An entry that is older than
// the sandbox and was never recorded is an earlier policy's scratch, and so is what lies below it.
func (how Recording) taken(staged *tree.Tree, path string) int64 {
	entry, born, write := path, staged.Born(path), how.Write(path, false)
	for born == 0 && entry != "/" {
		entry = tree.Parent(entry)
		if stat, _ := staged.Stat(entry); stat.Type == tree.Dir && !stage.Opaque(staged, entry) {
			break
		}
		born = staged.Born(entry)
	}
	if born == 0 || born >= how.Mounted || write.Renamed {
		return write.Fresh
	}
	// Whiteouts share their inodes.
	if stat, _ := staged.Stat(entry); !stat.Whiteout && how.recorded()[stat.Inode] {
		return write.Fresh
	}
	return born
}
