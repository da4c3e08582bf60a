package ledger

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/wire"
)

// A failed fsync cannot be retried. The kernel reports the failure once, takes the
// pages for written, and may drop them, so a second fsync succeeds without writing
// anything. Instead, syncingMark exists from before a sync until it has succeeded.
// Whichever process finds the mark writes the history again, and checks it.
const syncingMark = "syncing"

func markSyncing(dir string) error { return os.WriteFile(filepath.Join(dir, syncingMark), nil, 0o600) }

func unmarkSyncing(dir string) error {
	if !syncFailed(dir) {
		return nil
	}
	return os.Remove(filepath.Join(dir, syncingMark))
}

// syncFailed reports whether the last sync of the session in dir failed or was cut short. The caller holds its lock.
func syncFailed(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, syncingMark))
	return err == nil
}

// Sync makes every recording durable: contents first, then what refers to them.
func (l *Ledger) Sync() (err error) {
	switch {
	case syncFailed(l.dir):
		err = l.Save()
	case l.unsynced:
		err = l.whileMarked(l.Store.Sync, l.file.Sync, func() error { return wire.Sync(l.dir) })
		l.unsynced = err != nil
	case l.Store.Unsynced():
		err = l.whileMarked(l.Store.Sync)
	}
	if err != nil || !l.unchecked {
		return err
	}
	for path, track := range l.Tracks {
		if track.Pending() && !l.Store.Intact(track.Head()) {
			return fmt.Errorf("the disk failed to write %s: %w", path, l.Store.ReportDamage())
		}
	}
	l.unchecked = false
	return nil
}

// SyncAll is Sync for what a process that was killed has recorded, too.
func (l *Ledger) SyncAll() error {
	if err := l.Store.MarkAllUnsynced(); err != nil {
		return err
	}
	l.unsynced = l.file != nil
	return l.Sync()
}

// syncContents makes all that was kept durable, for a ledger that is about to be written whole.
func (l *Ledger) syncContents() error {
	if err := l.Store.Flush(); err != nil {
		return err
	}
	if syncFailed(l.dir) {
		l.unchecked = true
		return l.Store.Rewrite() // the mark stays until a new ledger is in force too
	}
	if !l.Store.Unsynced() {
		return nil
	}
	return l.whileMarked(l.Store.Sync)
}

// whileMarked runs the syncs in order, and leaves the mark behind unless all succeed.
func (l *Ledger) whileMarked(syncs ...func() error) error {
	if err := markSyncing(l.dir); err != nil {
		return err
	}
	for _, sync := range syncs {
		if err := sync(); err != nil {
			l.unchecked = true
			return err
		}
	}
	return unmarkSyncing(l.dir)
}

// MayBeDamaged reports whether a read has met a damaged version in a session's directory, or a failed sync may have left one.
func MayBeDamaged(dir string) bool { return versions.OpenStore(dir).Damaged() || syncFailed(dir) }
