package history

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/stage"
)

// OpenRecorderFor is OpenRecorder for a sandbox that needs a stage of one kind.
// An idle stage of the other, with nothing unrecorded in it, gives way to an
// empty one that has its scratch files. Show must follow.
func OpenRecorderFor(kind stage.Kind, dir string, rules *policy.Policy) (*Recorder, error) {
	had := stage.KindIn(dir)
	if _, err := os.Lstat(filepath.Join(dir, string(had))); had == kind || err != nil {
		return openRecorder(dir, kind, rules)
	}
	if err := retire(dir, had, rules); err != nil {
		return nil, err
	}
	r, err := openRecorder(dir, kind, rules)
	if err != nil {
		return nil, err
	}
	if err := r.RestoreScratch(); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// retire removes a stage, and sets its scratch files aside for RestoreScratch.
func retire(dir string, kind stage.Kind, rules *policy.Policy) error {
	old, err := openRecorder(dir, kind, rules)
	if err != nil {
		return err
	}
	defer old.Close()
	if _, err := old.DropScratch([]string{"/"}, old.Ledger.Actions+1); err != nil {
		return err
	}
	// The index goes first: with it, a missing stage would read as deletions.
	if err := os.Remove(filepath.Join(dir, indexName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return stage.Remove(dir, kind)
}
