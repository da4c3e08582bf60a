package history

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/wire"
)

// The kinds of Action. The words are stored.
const (
	Commit  = "commit"
	Discard = "discard"
	Rewind  = "rewind"
)

const undoDir = "undo"

// Replacement is one write to the host.
type Replacement struct {
	Path          string
	Before, After Version
	// Ownership is that of Before, unless After has taken it over.
	Ownership *tree.Ownership
}

// Action is a commit, discard or rewind, with all that undoing it takes.
type Action struct {
	Kind     string
	Written  []Replacement
	SetAside []string // scratch paths

	// before has the ledger's counters, and the links that were taken from it.
	before batch
}

// Taken lists the links that the action took out of the ledger, by path.
func (a *Action) Taken() []*Track { return a.before.tracks }

// LastStep is the last step before the action.
func (a *Action) LastStep() int { return a.before.LastStep }

// Checkout is the ledger's before the action, or nil.
func (a *Action) Checkout() *gitrepo.State { return a.before.Checkout }

// Begin starts an action. It changes the ledger only in memory, until End and Save.
func (l *Ledger) Begin(kind string) *Action { return &Action{Kind: kind, before: l.batch} }

// Retire takes a track's links up to and including step, which the host now
// has. Later links are then changes to that version.
func (l *Ledger) Retire(action *Action, track *Track, step int) {
	n := track.Count(step)
	if n == 0 {
		return
	}
	rest := *track
	// The host's edits since the first base are still unseen, so its time is kept.
	rest.Base = Base{Version: track.Links[n-1].Version, Stamp: tree.Stamp{StatusChange: track.Base.Stamp.StatusChange}}
	rest.Links = track.Links[n:]
	l.Committed = max(l.Committed, track.Links[n-1].Step)
	l.split(action, track, track.Links[:n], &rest)
}

// Drop takes a track's links after step.
func (l *Ledger) Drop(action *Action, track *Track, step int) {
	n := track.Count(step)
	if n == len(track.Links) {
		return
	}
	rest := *track
	rest.Links = track.Links[:n:n]
	l.split(action, track, track.Links[n:], &rest)
}

func (l *Ledger) split(action *Action, track *Track, links []Link, rest *Track) {
	taken := track
	if len(rest.Links) == 0 {
		delete(l.Tracks, track.Path)
	} else {
		l.Tracks[track.Path] = rest
		taken = &Track{track.Path, track.Class, track.Risk, track.Base, links}
	}
	action.before.tracks = append(action.before.tracks, taken)
}

func (l *Ledger) actionPath(number int) string {
	return filepath.Join(l.dir, undoDir, strconv.Itoa(number))
}

// End stores an action for Undo. It counts once the ledger is saved.
func (l *Ledger) End(action *Action) error {
	action.before.steps = l.stepsOf(action.before.tracks)
	w := wire.Writer{Data: make([]byte, 0, 160*len(action.before.tracks)+140*len(action.Written))}
	w.String(action.Kind)
	w.Strings(action.SetAside)
	action.before.encode(&w)
	w.Len(len(action.Written))
	for _, written := range action.Written {
		w.String(written.Path)
		written.Before.encode(&w)
		written.After.encode(&w)
	}
	encodeOwnerships(&w, action.Written)
	if len(l.Tracks) == 0 {
		l.Checkout = nil
	}
	l.Actions++
	if err := os.MkdirAll(filepath.Join(l.dir, undoDir), 0o700); err != nil {
		return err
	}
	return wire.WriteFile(l.actionPath(l.Actions), undoDir, w.Data)
}

// ErrNothingToUndo reports a ledger with no action left.
var ErrNothingToUndo = errors.New("there is no commit, discard or rewind to undo")

// LastAction reads the action that Undo would reverse.
func (l *Ledger) LastAction() (*Action, error) {
	if l.Actions == 0 {
		return nil, ErrNothingToUndo
	}
	return l.readAction(l.Actions)
}

// ActionsSince lists the actions that came after a step and can still be read, the latest first.
func (l *Ledger) ActionsSince(step int) (actions []*Action) {
	for number := l.Actions; number > 0; number-- {
		action, err := l.readAction(number)
		if err != nil || action.before.LastStep < step {
			break
		}
		actions = append(actions, action)
	}
	return actions
}

// committedSince returns the paths that commits took after a number of actions.
func (l *Ledger) committedSince(actions int) map[string]bool {
	paths := map[string]bool{}
	for number := actions + 1; number <= l.Actions; number++ {
		if action, err := l.readAction(number); err == nil && action.Kind == Commit {
			for _, track := range action.Taken() {
				paths[track.Path] = true
			}
		}
	}
	return paths
}

func (l *Ledger) readAction(number int) (*Action, error) {
	r, err := wire.ReadFile(l.actionPath(number), undoDir)
	if errors.Is(err, wire.ErrDamaged) || errors.Is(err, wire.ErrTorn) {
		return nil, hint.Wrap(err, "restore that file from a backup to undo this far; the pending changes do not need it")
	} else if err != nil {
		return nil, err
	}
	action := &Action{Kind: r.String(), SetAside: r.Strings(), before: decodeBatch(r)}
	action.Written = make([]Replacement, r.Len())
	for i := range action.Written {
		action.Written[i] = Replacement{Path: r.String(), Before: decodeVersion(r), After: decodeVersion(r)}
	}
	decodeOwnerships(r, action.Written)
	return action, r.Err()
}

// encodeOwnerships ends the record with those that there are, each after its index.
func encodeOwnerships(w *wire.Writer, written []Replacement) {
	for i, replacement := range written {
		if o := replacement.Ownership; o != nil {
			w.Int(int64(i))
			w.Int(int64(o.UID))
			w.Int(int64(o.GID))
			w.Strings(o.Attributes)
		}
	}
}

func decodeOwnerships(r *wire.Reader, written []Replacement) {
	for r.More() {
		i := r.Int()
		if i < 0 || i >= int64(len(written)) {
			r.Fail()
			return
		}
		written[i].Ownership = &tree.Ownership{UID: uint32(r.Int()), GID: uint32(r.Int()), Attributes: r.Strings()}
	}
}
