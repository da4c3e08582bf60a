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
// Whichever process finds the mark writes the ledger and its contents again, and checks them.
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

// MayBeDamaged reports whether a read has met a damaged version of the session in dir, or a failed sync may have left one.
func MayBeDamaged(dir string) bool { return versions.IsMarkedDamaged(dir) || syncFailed(dir) }

// Sync makes every recording durable: the contents first, and then what refers to them.
func (l *Ledger) Sync() error { return l.syncer.sync() }

// SyncAll is Sync for what a process that was killed has recorded, too.
func (l *Ledger) SyncAll() error {
	for digest := range l.Digests() {
		l.Store.IncludeInSync(digest)
	}
	l.syncer.unsynced = l.HasFile()
	return l.Sync()
}

// syncer knows what of a ledger is not durable yet.
type syncer struct {
	ledger   *Ledger
	unsynced bool // the file has been appended to
	// unchecked says that a sync has failed, and that the latest versions have not been found whole since.
	unchecked bool
}

func (s *syncer) sync() (err error) {
	l := s.ledger
	switch {
	case syncFailed(l.Dir()):
		err = l.Save()
	case s.unsynced:
		err = s.whileMarked(l.Store.Sync, l.file.Sync, func() error { return wire.Sync(l.Dir()) })
		s.unsynced = err != nil
	case l.Store.Unsynced():
		err = s.whileMarked(l.Store.Sync)
	}
	if err != nil || !s.unchecked {
		return err
	}
	for path, track := range l.Tracks {
		if track.Pending() && !l.Store.Intact(track.Head()) {
			return fmt.Errorf("the disk failed to write %s: %w", path, l.Store.ReportDamage())
		}
	}
	s.unchecked = false
	return nil
}

// syncContents makes all that was stored durable, for a ledger that is about to be written whole.
func (s *syncer) syncContents() error {
	l := s.ledger
	if err := l.Store.Flush(); err != nil {
		return err
	}
	if syncFailed(l.Dir()) {
		return s.rewriteContents() // the mark stays until a new ledger is in force too
	}
	if !l.Store.Unsynced() {
		return nil
	}
	return s.whileMarked(l.Store.Sync)
}

// rewriteContents also marks the session as damaged, because what the kernel has dropped is wrong by now.
func (s *syncer) rewriteContents() error {
	l := s.ledger
	s.unchecked = true
	if err := l.Store.MarkDamaged(); err != nil {
		return err
	}
	digests := l.Digests()
	// The operation that is being saved has taken some contents out of the ledger, and needs them for its undo.
	if last, err := l.LastOperation(); err == nil {
		last.AddDigests(digests)
	}
	for digest := range digests {
		if err := l.Store.Rewrite(digest); err != nil {
			return err
		}
	}
	return l.Store.Sync()
}

// whileMarked runs the syncs in order, and leaves the mark behind unless all succeed.
func (s *syncer) whileMarked(syncs ...func() error) error {
	if err := markSyncing(s.ledger.Dir()); err != nil {
		return err
	}
	for _, sync := range syncs {
		if err := sync(); err != nil {
			s.unchecked = true
			return err
		}
	}
	return unmarkSyncing(s.ledger.Dir())
}
