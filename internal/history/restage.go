package history

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/tree"
)

// OpenRecorderFor is OpenRecorder for a sandbox that needs a stage of one kind.
// An idle stage of the other, with nothing unrecorded in it, gives way to an
// empty one that has its scratch files. Show must follow.
func OpenRecorderFor(kind stage.Kind, dir string, rules *policy.Policy) (*Recorder, error) {
	had := stage.KindIn(dir)
	if _, err := os.Lstat(filepath.Join(dir, string(had))); had == kind || err != nil {
		return openRecorder(dir, kind, rules)
	}
	scratch, err := retire(dir, had, rules)
	if err != nil {
		return nil, err
	}
	r, err := openRecorder(dir, kind, rules)
	if err != nil {
		return nil, err
	}
	err = r.BringBack(scratch)
	if r.copy != nil {
		err = errors.Join(err, r.dropWhiteouts())
	}
	if err = errors.Join(err, r.Stage.Finish()); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// retire removes a stage, and returns the scratch paths that it set aside.
func retire(dir string, kind stage.Kind, rules *policy.Policy) (scratch []string, err error) {
	old, err := openRecorder(dir, kind, rules)
	if err != nil {
		return nil, err
	}
	defer old.Close()
	if scratch, err = old.DropScratch([]string{"/"}); err != nil {
		return nil, err
	}
	// The index goes first: with it, a missing stage would read as deletions.
	if err := os.Remove(filepath.Join(dir, indexName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return scratch, stage.Remove(dir, kind)
}

func (r *Recorder) dropWhiteouts() error {
	return r.Stage.Walk("/", func(path []byte, stat tree.Stat) bool {
		if stat.Whiteout {
			own := r.Stage.Files().Fork()
			defer own.Forget()
			_ = own.Remove(string(path)) // one that stays is only an odd file
		}
		return stat.Type == tree.Dir
	})
}
