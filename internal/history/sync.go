package history

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/escrow/escrow/internal/tree"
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
		err = l.whileMarked(l.Store.sync, l.file.Sync, func() error { return wire.Sync(l.dir) })
		l.unsynced = err != nil
	case len(l.Store.unsynced) > 0:
		err = l.whileMarked(l.Store.sync)
	}
	if err != nil || !l.unchecked {
		return err
	}
	for path, track := range l.Tracks {
		if track.Differs() && !l.Store.intact(track.Head()) {
			return fmt.Errorf("the disk failed to write %s: %w", path, l.Store.damaged())
		}
	}
	l.unchecked = false
	return nil
}

// SyncAll is Sync for what a process that was killed has recorded, too.
func (l *Ledger) SyncAll() error {
	paths, err := l.Store.files()
	if err != nil {
		return err
	}
	for _, path := range append(paths, filepath.Join(l.dir, largeDir)) {
		l.Store.unsynced[path] = true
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
		return l.Store.rewrite() // the mark stays until a new ledger is in force too
	}
	if len(l.Store.unsynced) == 0 {
		return nil
	}
	return l.whileMarked(l.Store.sync)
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

// files lists the pack and the large files, whether or not a ledger refers to them.
func (s *Store) files() ([]string, error) {
	large, err := os.ReadDir(filepath.Join(s.dir, largeDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	paths := []string{filepath.Join(s.dir, packName)}
	for _, entry := range large {
		paths = append(paths, filepath.Join(s.dir, largeDir, entry.Name()))
	}
	return paths, nil
}

// rewrite writes every stored byte again in its place, durably. What the kernel
// has dropped is wrong by now, so it leaves the mark that has StoreAgain look for that.
func (s *Store) rewrite() error {
	if err := s.markDamaged(); err != nil {
		return err
	}
	paths, err := s.files()
	if err != nil {
		return err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	clear(s.known)
	for _, path := range paths {
		digest, err := rewriteFile(path)
		// A later version with that digest must not be taken for stored.
		if name := filepath.Base(path); err == nil && name != packName && name != hex.EncodeToString(digest[:]) {
			err = os.Remove(path)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := wire.Sync(filepath.Join(s.dir, largeDir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	clear(s.unsynced)
	return nil
}

func rewriteFile(path string) (Digest, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return Digest{}, err
	}
	d := newDigester()
	size, err := tree.Chunks(file, func(offset int64, data []byte) error {
		d.add(offset, data)
		_, err := file.WriteAt(data, offset)
		return err
	})
	if err == nil {
		err = file.Sync()
	}
	return d.finish(size), errors.Join(err, file.Close())
}
