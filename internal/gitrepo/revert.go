package gitrepo

import (
	"bytes"

	"github.com/escrow/escrow/internal/textdiff"
)

// MayRevert reports whether the sandbox's commits may undo what the user's commits did to a file that the
// sandbox had its own version of. base is the host's version that the sandbox started from, or nil if that is
// unknown. since is the Unix time from which the host had base.
func (e Edit) MayRevert(path string, base []byte, since int64) bool {
	if e.Now.Commit == "" {
		return false
	}
	userBlob, ok := e.Objects.fileAt(e.Now.Commit, path)
	reverts := func(tip string) bool {
		staged, known := e.Objects.fileAt(tip, path)
		return !ok || !known || staged != userBlob && !e.containsEdits(staged, userBlob, base)
	}
	found := e.Staged.Commit != "" && e.Staged.Commit != e.Started.Commit && reverts(e.Staged.Commit)
	for _, tip := range e.Staged.OtherTips(e.Started) {
		found = found || reverts(tip) && e.Objects.reaches(tip, e.Now.Commit)
	}
	return found && (!ok || e.changedSince(path, userBlob, since))
}

// changedSince reports whether HEAD may have had anything but id at path since a time.
func (e Edit) changedSince(path, id string, since int64) bool {
	reflog := e.Host.reflog(e.Now, "HEAD")
	for m := range reflogEntries(reflog) {
		if m.time < since {
			return false
		}
		earlier, ok := e.Objects.fileAt(m.from, path)
		if m.from == "" { // before the first commit there was no file
			earlier, ok = "", true
		}
		if !ok || earlier != id {
			return true
		}
	}
	return len(reflog) == 0
}

// containsEdits reports whether the blob staged has the edits that lead from base to the blob users.
func (e Edit) containsEdits(staged, userBlob string, base []byte) bool {
	stagedKind, stagedData := e.Objects.read(staged)
	userKind, userData := e.Objects.read(userBlob)
	switch {
	case base == nil || userKind != "blob":
		return false
	case bytes.Equal(base, userData):
		return true
	case stagedKind != "blob" || !textdiff.IsText(base) || !textdiff.IsText(userData) || !textdiff.IsText(stagedData):
		return false
	}
	merged, clean := textdiff.Merge(base, userData, stagedData)
	return clean && bytes.Equal(merged, stagedData)
}
