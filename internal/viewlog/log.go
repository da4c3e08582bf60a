// Package viewlog remembers which versions of the host's files a live sandbox has been shown, and until when.
//
// The sandbox's view follows the host while commands run. A command that read a
// file before the user saved it, and writes it afterwards, must not undo that
// save. So the base of a write is the oldest version that its writer could have
// read, which is not always the version that the write replaced.
//
// Package workspace adds to a Log whenever it moves the view on, and package
// record asks the Log for the base of each write. A Log lives in memory only:
// after a kill the bases in question are unsure, which makes conflicts and loses nothing.
package viewlog

import (
	"time"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// Log is the history of one sandbox's view.
type Log struct {
	// Contents has those of the versions that the view showed most recently.
	Contents Cache

	ledger    *ledger.History
	hostEdits map[string]HostEdit
	formers   map[string][]Former // oldest first
	// discarded has the base of each version that is no longer pending, for as long as the stage still holds it.
	discarded map[string]ledger.Base
}

// New returns an empty Log for a session's ledger.
func New(history *ledger.History) *Log {
	return &Log{ledger: history, hostEdits: map[string]HostEdit{}, formers: map[string][]Former{}, discarded: map[string]ledger.Base{}}
}

// HostEdit says when the view last took each kind of change that the host made to a path.
type HostEdit struct {
	Contents   int64 // written, replaced or removed
	Removed    int64
	Attributes int64 // its mode, owner or times
}

// AddHostEdit notes that the view is about to show a change that the host made to path.
func (l *Log) AddHostEdit(path string, edit HostEdit) {
	const maxPaths = 200_000
	if len(l.hostEdits) >= maxPaths {
		clear(l.hostEdits)
	}
	known := l.hostEdits[path]
	l.hostEdits[path] = HostEdit{max(known.Contents, edit.Contents), max(known.Removed, edit.Removed), max(known.Attributes, edit.Attributes)}
}

// HostEdit returns what AddHostEdit has noted of path.
func (l *Log) HostEdit(path string) HostEdit { return l.hostEdits[path] }

// Former is the base of what the view showed at a path before it moved on to a newer version.
type Former struct {
	ledger.Base
	// UnknownBefore, unless zero, replaces Base: all that is known is that the host changed the file at this time.
	UnknownBefore int64
	// MovedFrom is set if the sandbox has renamed the file. It is the name under which the host edited it.
	MovedFrom string

	until      int64 // when the view moved on
	operations int   // how many the ledger counted then
}

// AddFormer notes that the view moves on now from what it showed at path.
func (l *Log) AddFormer(path string, former Former) {
	const maxFormers = 8
	former.until = time.Now().UnixNano()
	former.operations = l.ledger.Operations
	list := l.formers[path]
	if len(list) == maxFormers {
		// An older base can only turn a merge into a conflict, so the second may stand for the third too.
		list[1].until = list[2].until
		list = append(list[:2], list[3:]...)
	}
	l.formers[path] = append(list, former)
}

// HasMovedOn reports whether the view has ever moved on at path.
func (l *Log) HasMovedOn(path string) bool { return len(l.formers[path]) > 0 }

// Readable lists the former bases of path that a writer could have read, oldest first. One that is not known is Unsure.
// The writer could read from since on, and by then the view had all that the host did before fresh.
func (l *Log) Readable(path string, since, fresh int64) (readable []Former) {
	for _, former := range l.formers[path] {
		switch {
		case former.until <= since:
		case former.UnknownBefore == 0:
			readable = append(readable, former)
		case former.UnknownBefore >= fresh:
			readable = append(readable, Former{Base: ledger.Base{Unsure: true}})
		}
	}
	return readable
}

// UndoCommit follows the undo of a commit, which was the operation with this number. What the view has shown of the
// commit's paths since then was the sandbox's own work. As a base, it would let a merge take that work out again.
func (l *Log) UndoCommit(commit *ledger.Operation, number int) {
	for _, taken := range commit.Taken() {
		for i, former := range l.formers[taken.Path] {
			if former.operations >= number {
				l.formers[taken.Path][i] = Former{Base: taken.BaseAt(commit.LastStep()), until: former.until, operations: number - 1}
			}
		}
	}
}

// AddDiscarded notes the base of a version that is no longer pending, although the stage still holds it.
func (l *Log) AddDiscarded(path string, base ledger.Base) { l.discarded[path] = base }

// ForgetDiscarded says that the stage no longer holds a discarded version at path.
func (l *Log) ForgetDiscarded(path string) { delete(l.discarded, path) }

// DiscardedWasUnsure reports whether the stage holds a discarded version at path that had an unsure base.
func (l *Log) DiscardedWasUnsure(path string) bool { return l.discarded[path].Unsure }

// BaseOf is the base of a write to what the stage holds at a path that is not pending.
func (l *Log) BaseOf(host tree.Reader, path string, entry *manifest.Entry) ledger.Base {
	base, wasDiscarded := l.discarded[path]
	if !wasDiscarded || entry.FromHost() {
		return entry.Held
	}
	onHost, _ := host.Stat(path)
	if onHost.Type == tree.Absent && entry.Type == tree.Absent {
		return entry.Held // both sides removed it, so whatever the sandbox puts there is new
	}
	// The stage still holds a version that was discarded, so a write to it starts where that version did.
	if onHost.Stamp != base.Stamp && versions.Outline(onHost).CouldEqual(base.Version, path) && base.IsAt(host, path, onHost) {
		base.Stamp = onHost.Stamp
	}
	return base
}
