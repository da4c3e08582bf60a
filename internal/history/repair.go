package history

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/escrow/escrow/internal/tree"
)

// The history and an idle stage hold the same latest versions, so either can make good what the other has lost.

// NoteMissing marks what has gone from an idle stage, for Show or Mirror to put
// back. A recording would take it for the next command's deletion.
func (r *Recorder) NoteMissing() error {
	if err := r.loadIndex(); err != nil {
		return err
	}
	untouched := map[string]bool{}
	for path, entry := range r.index.entries {
		dir := tree.Parent(path)
		parent := r.index.entries[dir]
		// Only an overlay's whiteout stands for a deletion, and only where nothing above it hides the host's.
		if entry.Type == tree.Absent && (r.copy != nil || parent != nil && parent.hides) {
			continue
		}
		same, known := untouched[dir]
		if !known {
			stat, _ := r.Stage.Stat(dir)
			same = parent != nil && stat.Type == tree.Dir && parent.staged == stat.Stamp
			untouched[dir] = same
		}
		if same {
			continue
		}
		if stat, err := r.Stage.Stat(path); err == nil && stat.Type == tree.Absent && !stat.Whiteout {
			entry.stale = true
		}
	}
	return r.Stage.Finish()
}

// Damaged reports whether a read has met a damaged version in a session's directory
// since the last StoreAgain, or a failed sync may have left one.
func Damaged(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, damageMark))
	return err == nil || syncFailed(dir)
}

// StoreAgain replaces the latest versions that are damaged, and still whole in an idle stage. It returns how many.
func (r *Recorder) StoreAgain() (stored int, err error) {
	store := r.Ledger.Store
	// Saving a ledger that is lost would hide the loss.
	if !Damaged(store.dir) || r.Ledger.Lost() {
		return 0, nil
	}
	defer func() { err = errors.Join(err, r.Stage.Finish()) }()
	for path, track := range r.Ledger.Tracks {
		head := &track.Links[len(track.Links)-1]
		stat, _ := r.Stage.Stat(path)
		if !track.Differs() || !head.HasContents() || stat.Type != head.Type {
			continue
		}
		// The stage comes first, since intact removes a damaged file, which is better than none.
		if staged, err := Read(r.Stage.Files(), path, stat); err != nil || staged.Digest != head.Digest || store.intact(head.Version) {
			continue
		}
		staged, err := store.Keep(r.Stage.Files(), path, stat)
		if err != nil {
			return 0, err
		}
		head.at = staged.at
		stored++
	}
	if err := r.Ledger.Save(); err != nil {
		return 0, err
	}
	return stored, os.Remove(filepath.Join(store.dir, damageMark))
}

// Unrecorded gives the sizes of an idle stage's files at and below paths that a recording has yet to take.
func (r *Recorder) Unrecorded(paths []string) (sizes map[string]int64, err error) {
	if err := r.loadIndex(); err != nil {
		return nil, err
	}
	var mutex sync.Mutex
	sizes = map[string]int64{}
	visit := func(name []byte, stat tree.Stat) bool {
		path := string(name)
		if entry := r.index.entries[path]; stat.Type == tree.File && (entry == nil || entry.staged != stat.Stamp) &&
			(r.Ledger.Tracks[path] != nil || !r.isScratch(path, stat)) {
			mutex.Lock()
			defer mutex.Unlock()
			sizes[path] = stat.Size
		}
		return stat.Type == tree.Dir
	}
	for _, path := range paths {
		if stat, _ := r.Stage.Stat(path); visit([]byte(path), stat) {
			err = errors.Join(err, r.Stage.Walk(path, visit))
		}
	}
	return sizes, errors.Join(err, r.Stage.Finish())
}

// DropUnrecorded removes what Unrecorded gave, to make room for a recording of the rest.
func (r *Recorder) DropUnrecorded(files map[string]int64) (err error) {
	for path := range files {
		r.index.remove(path) // or it would read as deleted
		err = errors.Join(err, r.Stage.Release(path))
	}
	return errors.Join(err, r.Stage.Finish(), r.Save())
}
