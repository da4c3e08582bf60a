// Package manifest remembers what a stage holds, so that a recording reads only
// the files that have changed, and so that escrow can tell its own edits of the
// stage from the sandbox's.
//
// An overlay's manifest lists the upper layer. A copy's also lists the files that were
// copied from the host. In both, a listed file that is gone is a deletion. Without
// a manifest every staged file is read again, and such deletions are not seen.
//
// The stage is never synced. After a restart of the machine every entry is
// therefore Stale, and the stage is written again from the ledger.
package manifest

import (
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// Held is the version that the stage holds. It has a Stamp if it was copied from the host.
// It has the type of a base because it becomes the base of the sandbox's next change there.
type Held = ledger.Base

// Entry is what the stage holds at one path.
type Entry struct {
	Held
	// Staged is the stamp of the stage's own file, or zero for a deletion.
	Staged tree.Stamp
	// Hides says that an overlay shows nothing of what the host has at or below the path.
	Hides bool
	// Racy says that the file was written so lately that a second write could leave its stamp as it is.
	Racy bool
	// Stale says that the stage cannot be trusted here, and must be written again.
	Stale bool
	// ReadEarly says that the file was read while its writer was running, which may write on through a mapping.
	ReadEarly bool
	// UpdatedBeforeKill says that a sandbox which was then killed had been given a newer version of the host's here.
	UpdatedBeforeKill bool

	scan uint32 // the last scan that saw it
}

// FromHost reports whether the entry is a version that the host had.
func (e *Entry) FromHost() bool { return e.Stamp != tree.Stamp{} }

// MatchesHost reports whether the entry is the host's present version.
func (e *Entry) MatchesHost(onHost tree.Stat) bool {
	return e.FromHost() && e.Type == onHost.Type && e.Mode == onHost.Mode && (e.Type == tree.Dir || e.Stamp == onHost.Stamp)
}

// MatchesPending reports whether the entry is a pending version. A discard can give that an older time, which the stage must then get.
func (e *Entry) MatchesPending(version versions.Version) bool {
	return e.Equal(version) && e.Modified <= version.Modified
}

// MatchesStage reports whether the stage still holds what the entry says.
func (e *Entry) MatchesStage(staged tree.Stat) bool {
	if seen := versions.Outline(staged); e.Type != seen.Type || e.Mode != seen.Mode {
		return false
	}
	if e.Type == tree.Absent || e.Type == tree.Dir {
		return true
	}
	recorded := tree.Stat{Stamp: e.Staged, Names: 1}
	if e.SameAs != "" {
		recorded.Names = 2
	}
	return Unwritten(recorded, staged)
}

// IsOtherDir reports whether the stage's directory at path was made after the entry was. An inode's number may be used again.
func (e *Entry) IsOtherDir(files tree.Reader, path string, staged tree.Stat) bool {
	if e.Type != tree.Dir {
		return true
	}
	return e.Staged != tree.Stamp{} && (staged.Inode != e.Staged.Inode || files.Born(path) > e.Staged.StatusChange)
}

// Unwritten reports whether nobody has written to a path of the stage between two stats. What is in a directory does not count.
func Unwritten(before, now tree.Stat) bool {
	switch {
	case now.Type == tree.Dir:
		// An overlay copies a directory up when escrow edits what is in it.
		return before.Type == tree.Absent || before.Type == tree.Dir && now.Mode == before.Mode
	case now.Whiteout || now.Type == tree.Absent:
		return before.Whiteout || before.Type == tree.Absent && !now.Whiteout
	case before.Names > 1:
		now.StatusChange = before.StatusChange // replacing another of the file's names changes that time
	}
	return now.Stamp == before.Stamp
}
