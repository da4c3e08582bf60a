package ledger

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/wire"
)

// The kinds of Operation. The words are stored.
const (
	Commit  = "commit"
	Discard = "discard"
	Rewind  = "rewind"
)

const undoDir = "undo"

// Replacement is one write to the host.
type Replacement struct {
	Path          string
	Before, After versions.Version
	// Ownership is that of Before, unless After has taken it over.
	Ownership *tree.Ownership
}

// Operation is a commit, discard or rewind, with all that undoing it takes.
type Operation struct {
	Kind     string
	Written  []Replacement
	SetAside []string // scratch paths

	// before has the ledger's counters, and the revisions that were taken from it.
	before batch
}

// Taken lists the revisions that the operation took out of the ledger, by path.
func (a *Operation) Taken() []*Track { return a.before.tracks }

// LastStep is the last step before the operation.
func (a *Operation) LastStep() int { return a.before.LastStep }

// Checkout is the ledger's before the operation, or nil.
func (a *Operation) Checkout() *gitrepo.State { return a.before.Checkout }

func (l *View) operationPath(number int) string {
	return filepath.Join(l.dir, undoDir, strconv.Itoa(number))
}

// writeOperation stores an operation under the next number.
func (l *Ledger) writeOperation(operation *Operation) error {
	operation.before.steps = l.stepsOf(operation.before.tracks)
	w := wire.Writer{Data: make([]byte, 0, 160*len(operation.before.tracks)+140*len(operation.Written))}
	w.String(operation.Kind)
	w.Strings(operation.SetAside)
	operation.before.encode(&w)
	w.Len(len(operation.Written))
	for _, written := range operation.Written {
		w.String(written.Path)
		written.Before.Encode(&w)
		written.After.Encode(&w)
	}
	encodeOwnerships(&w, operation.Written)
	l.Operations++
	if err := os.MkdirAll(filepath.Join(l.dir, undoDir), 0o700); err != nil {
		return err
	}
	return wire.WriteFile(l.operationPath(l.Operations), undoDir, w.Data)
}

// ErrNothingToUndo reports a ledger with no operation left.
var ErrNothingToUndo = errors.New("there is no commit, discard or rewind to undo")

// LastOperation reads the operation that Undo would reverse.
func (l *View) LastOperation() (*Operation, error) {
	if l.Operations == 0 {
		return nil, ErrNothingToUndo
	}
	return l.Operation(l.Operations)
}

// OperationsSince lists the operations that came after a step and can still be read, the latest first.
func (l *View) OperationsSince(step int) (operations []*Operation) {
	for number := l.Operations; number > 0; number-- {
		operation, err := l.Operation(number)
		if err != nil || operation.before.LastStep < step {
			break
		}
		operations = append(operations, operation)
	}
	return operations
}

// CommittedSince returns the paths that commits took after a number of operations.
func (l *View) CommittedSince(operations int) map[string]bool {
	paths := map[string]bool{}
	for number := operations + 1; number <= l.Operations; number++ {
		if operation, err := l.Operation(number); err == nil && operation.Kind == Commit {
			for _, track := range operation.Taken() {
				paths[track.Path] = true
			}
		}
	}
	return paths
}

// Operation reads the operation with a number.
func (l *View) Operation(number int) (*Operation, error) {
	r, err := wire.ReadFile(l.operationPath(number), undoDir)
	if errors.Is(err, wire.ErrDamaged) || errors.Is(err, wire.ErrTorn) {
		return nil, hint.Wrap(err, "restore that file from a backup to undo this far; the pending changes do not need it")
	} else if err != nil {
		return nil, err
	}
	operation := &Operation{Kind: r.String(), SetAside: r.Strings(), before: decodeBatch(r)}
	operation.Written = make([]Replacement, r.Len())
	for i := range operation.Written {
		operation.Written[i] = Replacement{Path: r.String(), Before: versions.Decode(r), After: versions.Decode(r)}
	}
	decodeOwnerships(r, operation.Written)
	return operation, r.Err()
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
