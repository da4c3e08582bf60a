package workspace

import (
	"errors"
	"sync"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// Repair is what can be done to an idle workspace after a crash, damage or a full disk.
// The ledger and the stage have the same latest versions, so either can make good what the other has lost.
type Repair struct{ w *Workspace }

// LedgerIsTornOrMissing reports whether the ledger ends in a torn record, or is gone although the manifest is there.
func (r Repair) LedgerIsTornOrMissing() bool {
	if r.w.Ledger.HasFile() {
		return r.w.Ledger.IsTorn()
	}
	return r.w.Manifest.FileExists()
}

// ForgetChanges drops what the manifest knows of the sandbox's changes, so that a recording reads them all.
// What a copy took from the host stays known, because the host may have moved on since.
func (r Repair) ForgetChanges() {
	r.w.Manifest.RemoveFunc(func(entry *manifest.Entry) bool { return r.w.backend.showsHost() || !entry.FromHost() })
}

// Wipe empties the stage without recording it. Materialize puts back what is pending.
func (r Repair) Wipe() (err error) {
	defer r.w.finish(&err)
	r.w.Manifest.RemoveFunc(func(*manifest.Entry) bool { return true })
	return r.w.Stage.Empty()
}

// MarkAllStale makes the next Materialize write the whole stage afresh, after an edit of it was cut short.
func (r Repair) MarkAllStale() (err error) {
	w := r.w
	defer w.finish(&err)
	r.ForgetChanges()
	for _, entry := range w.Manifest.All() {
		entry.Stale = true
	}
	var mutex sync.Mutex
	isWholeScratch := w.Scratch.WholeDirs()
	return w.Stage.Walk("/", func(name []byte, stat tree.Stat) bool {
		path, isDir := string(name), stat.Type == tree.Dir
		verdict := w.Policy.Decide(policy.OpWrite, policy.Target{Path: path, Dir: isDir})
		// Scratch and passthrough files are not in the ledger, so they must stay.
		if (verdict.Verb == policy.VerbScratch || verdict.Scratch || verdict.Decision == policy.Allowed) && w.Ledger.Tracks[path] == nil {
			return isDir && !isWholeScratch(path)
		}
		mutex.Lock()
		defer mutex.Unlock()
		if w.Manifest.Get(path) == nil {
			w.Manifest.Set(path, manifest.Entry{Held: manifest.Held{Version: versions.Outline(stat)}, Hides: true, Stale: true})
		}
		return isDir
	})
}

// MarkMissingStale marks what has gone from the stage while it was idle, for Materialize or
// Copy.Mirror to put back. A recording would take it for the next command's deletion.
func (r Repair) MarkMissingStale() (err error) {
	w := r.w
	defer w.finish(&err)
	unchangedDirs := map[string]bool{}
	for path, entry := range w.Manifest.All() {
		dir := tree.Parent(path)
		parent := w.Manifest.Get(dir)
		// A deletion has an entry of its own only in an overlay, and only where nothing above it hides the host's.
		if entry.Type == tree.Absent && (!w.backend.showsHost() || parent != nil && parent.Hides) {
			continue
		}
		if _, known := unchangedDirs[dir]; !known {
			stat, _ := w.Stage.Stat(dir)
			unchangedDirs[dir] = parent != nil && stat.Type == tree.Dir && parent.Staged == stat.Stamp
		}
		if unchangedDirs[dir] {
			continue
		}
		if stat, err := w.Stage.Stat(path); err == nil && stat.Type == tree.Absent && !stat.Whiteout {
			entry.Stale = true
		}
	}
	return nil
}

// StoreAgain stores the latest versions that are damaged in the store, and still whole in the stage. It returns how many.
func (r Repair) StoreAgain() (stored int, err error) {
	w, contents := r.w, r.w.Ledger.Store
	// Saving a ledger that was cut would hide the loss.
	if !ledger.MayBeDamaged(w.Ledger.Dir()) || r.LedgerIsTornOrMissing() {
		return 0, nil
	}
	defer w.finish(&err)
	for path, track := range w.Ledger.Tracks {
		head := track.Last()
		stat, _ := w.Stage.Stat(path)
		if !track.Pending() || !head.HasContents() || stat.Type != head.Type {
			continue
		}
		if contents.Intact(head.Version) {
			continue
		}
		if staged, err := versions.Read(w.Stage.Files(), path, stat); err != nil || staged.Digest != head.Digest {
			continue
		}
		if _, err := contents.Add(w.Stage.Files(), path, stat); err != nil {
			return 0, err
		}
		stored++
	}
	if err := w.Ledger.Save(); err != nil {
		return 0, err
	}
	return stored, contents.ClearDamage()
}

// Unrecorded gives the sizes of the staged files, at and below paths, that a recording has yet to take.
func (r Repair) Unrecorded(paths []string) (sizes map[string]int64, err error) {
	w := r.w
	defer w.finish(&err)
	var mutex sync.Mutex
	sizes = map[string]int64{}
	for _, top := range paths {
		err = errors.Join(err, w.walkFrom(top, func(path string, stat tree.Stat) bool {
			entry := w.Manifest.Get(path)
			changed := stat.Type == tree.File && (entry == nil || entry.Staged != stat.Stamp)
			if changed && (w.Ledger.Tracks[path] != nil || !w.Scratch.Covers(path, stat)) {
				mutex.Lock()
				defer mutex.Unlock()
				sizes[path] = stat.Size
			}
			return stat.Type == tree.Dir
		}))
	}
	return sizes, err
}

// DropUnrecorded removes the files that Unrecorded gave, to make room for a recording of the rest.
func (r Repair) DropUnrecorded(files map[string]int64) (err error) {
	for path := range files {
		r.w.Manifest.Remove(path) // or it would read as deleted
		err = errors.Join(err, r.w.Stage.Release(path))
	}
	return errors.Join(err, r.w.Stage.Finish(), r.w.Save())
}
