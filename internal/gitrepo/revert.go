package gitrepo

import (
	"bytes"

	"github.com/escrow/escrow/internal/textdiff"
)

// MayRevert reports whether the sandbox's commits may undo what the user's did to a file, of which the
// sandbox had its own version. That came from base, which is nil if unknown, and which the host has had since a Unix time.
func (e Edit) MayRevert(path string, base []byte, since int64) bool {
	if e.Now.Commit == "" {
		return false
	}
	users, ok := e.Objects.fileAt(e.Now.Commit, path)
	reverts := func(tip string) bool {
		staged, known := e.Objects.fileAt(tip, path)
		return !ok || !known || staged != users && !e.includes(staged, users, base)
	}
	found := e.Staged.Commit != "" && e.Staged.Commit != e.Started.Commit && reverts(e.Staged.Commit)
	for _, tip := range e.Staged.OtherTips(e.Started) {
		found = found || reverts(tip) && e.Objects.leadsTo(tip, e.Now.Commit)
	}
	return found && (!ok || e.changedSince(path, users, since))
}

// changedSince reports whether HEAD may have had anything but id at path since a time.
func (e Edit) changedSince(path, id string, since int64) bool {
	reflog := e.Host.reflog(e.Now, "HEAD")
	for m := range movesOf(reflog) {
		if m.time < since {
			return false
		}
		if earlier, ok := e.Objects.fileAt(m.from, path); m.from == "" && id != "" || m.from != "" && (!ok || earlier != id) {
			return true
		}
	}
	return len(reflog) == 0
}

// includes reports whether the blob staged has the edits that lead from base to the blob users.
func (e Edit) includes(staged, users string, base []byte) bool {
	stagedKind, stagedData := e.Objects.read(staged)
	usersKind, usersData := e.Objects.read(users)
	switch {
	case base == nil || usersKind != "blob":
		return false
	case bytes.Equal(base, usersData):
		return true
	case stagedKind != "blob" || !textdiff.IsText(base) || !textdiff.IsText(usersData) || !textdiff.IsText(stagedData):
		return false
	}
	merged, clean := textdiff.Merge(base, usersData, stagedData)
	return clean && bytes.Equal(merged, stagedData)
}
