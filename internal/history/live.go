package history

import (
	"errors"
	"time"

	"github.com/escrow/escrow/internal/tree"
)

// errInUse reports an entry of a live stage that must stay, because a write to it would be lost.
var errInUse = errors.New("the sandbox is writing to it")

// editStage makes one edit of the stage, where planned is the entry that the edit was chosen for. A live
// stage is left alone if the sandbox has written there since, or has the file open for writing.
func (r *Recorder) editStage(path string, planned tree.Stat, edit func() error) error {
	if !r.Stage.Live() {
		return edit()
	}
	defer r.PauseWrites(path)()
	if now, _ := r.Stage.Stat(path); !sameEntry(now, planned) || now.Type == tree.File && r.Stage.Files().OpenForWriting(path) {
		r.postponed[path] = true
		return errInUse
	}
	err := edit()
	if err == nil {
		r.replaced = append(r.replaced, path)
		delete(r.droppedBases, path)
	}
	return err
}

// TakeReplaced returns the paths of a live stage that escrow has edited since the last call.
func (r *Recorder) TakeReplaced() []string {
	paths := r.replaced
	r.replaced = nil
	return paths
}

// sameEntry reports whether a stage's entry is unwritten. What is in a directory does not count.
func sameEntry(now, before tree.Stat) bool {
	switch {
	case now.Type == tree.Dir:
		// An overlay copies a directory up when escrow edits what is in it.
		return before.Type == tree.Absent || before.Type == tree.Dir && now.Mode == before.Mode
	case now.Whiteout || now.Type == tree.Absent:
		return before.Whiteout || before.Type == tree.Absent && !now.Whiteout
	case before.Names > 1:
		now.StatusChange = before.StatusChange // replacing another of its names sets that
	}
	return now.Stamp == before.Stamp
}

// writtenSinceRecording reports whether an edit would undo a write that the next recording is to take.
func (r *Recorder) writtenSinceRecording(e edit, entry *held) bool {
	if e.staged.Type == tree.Dir {
		return e.want.Type != tree.Dir && entry.isAnotherDir(r.Stage.Files(), e.path, e.staged)
	}
	return !entry.describes(e.staged)
}

// hostIsSaving reports whether an edit would show a file that an editor has emptied, and is about to write.
func (r *Recorder) hostIsSaving(e edit) bool {
	return e.follows && e.onHost.Type == tree.File && e.onHost.Size == 0 && now()-e.onHost.StatusChange < int64(time.Second) && r.Host.OpenForWriting(e.path)
}

// followHost is editStage for an edit that shows the host's present version. It
// remembers what the view had until then, which a running command may have read.
func (r *Recorder) followHost(e edit, change func() error) error {
	if !e.follows || e.cleared || !r.Stage.Live() || r.isScratch(e.path, e.onHost) {
		return r.editStage(e.path, e.staged, change)
	}
	var former formerBase
	switch entry := r.index.entries[e.path]; {
	case entry != nil:
		if former.Base = r.baseOf(r.Host, e.path, entry); !former.Kept() && former.Equal(entry.Version) {
			r.recent.remember(r.Stage.Files(), e.path, e.staged)
		}
	case r.overlay != nil && e.onHost.Type == tree.Absent:
		former.unknownBefore = r.hostEdits[e.path].Removed - 1
	case r.overlay != nil:
		former.unknownBefore = e.onHost.StatusChange
	}
	err := r.editStage(e.path, e.staged, change)
	if err == nil && (former.Unsure || former.Stamp != e.onHost.Stamp || former.Type != e.onHost.Type || former.Mode != e.onHost.Mode) {
		r.addFormerBase(e.path, former)
	}
	return err
}

// Refresh catches up with a commit, discard, rewind or undo, and reports whether there was one.
func (r *Recorder) Refresh() (replaced bool, err error) {
	before, actions := r.Ledger.Tracks, r.Ledger.Actions
	if replaced, err = r.Ledger.Refresh(); !replaced {
		return false, err
	}
	if r.Ledger.Actions < actions {
		if undone, err := r.Ledger.readAction(actions); err == nil && undone.Kind == Commit {
			r.formerBases.undoCommit(undone, actions)
		}
	}
	// What a commit took is the host's now, and the base of later writes.
	committed := r.Ledger.committedSince(actions)
	for path, track := range before {
		if !track.Differs() {
			continue
		}
		now, base := r.Ledger.Tracks[path], track.BaseAt(r.Ledger.LastStep)
		if !now.Differs() {
			r.index.touch(path)
		}
		if !committed[path] && (!now.Differs() || base.Unsure && !now.Head().Equal(track.Head())) {
			r.droppedBases[path] = base
		}
	}
	return true, err
}

// NoteHostEdit takes in that the view is about to show a change that the host made to path.
func (r *Recorder) NoteHostEdit(path string, edit HostEdit) {
	const most = 200_000
	if len(r.hostEdits) >= most {
		clear(r.hostEdits)
	}
	known := r.hostEdits[path]
	r.hostEdits[path] = HostEdit{max(known.Contents, edit.Contents), max(known.Removed, edit.Removed), max(known.Attributes, edit.Attributes)}
}

// SaveProgress stores what a live stage has come to hold since the last call. After a kill, that tells
// the sandbox's work from escrow's, and shows what the sandbox removed. It need not survive a reboot.
func (r *Recorder) SaveProgress() error {
	if len(r.index.edited) == 0 {
		return nil
	}
	if !r.index.stored {
		r.index.dirty = true
		if err := r.Save(); err != nil {
			return err
		}
	}
	return r.index.appendEdits(r.Ledger.dir, func(path string) bool { return len(r.formerBases[path]) > 0 })
}

func now() int64 { return time.Now().UnixNano() }
