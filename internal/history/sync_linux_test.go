package history

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/tree"
)

// unsyncedHistory is a ledger with a small and a large version that are not durable yet.
type unsyncedHistory struct {
	*Ledger
	t     *testing.T
	large string // the stored file
}

func newUnsyncedHistory(t *testing.T) *unsyncedHistory {
	h := &unsyncedHistory{t: t}
	h.open(t.TempDir())
	small, err := h.Store.KeepBytes("/small", 0o644, []byte("a small version"))
	h.check(err)
	large := h.keepLarge()
	h.large = h.Store.largePath(large)
	h.check(h.Store.Flush())
	h.check(h.add(Step{Number: 1}, []*Track{
		{Path: "/small", Links: []Link{{Step: 1, Version: small}}},
		{Path: "/large", Links: []Link{{Step: 1, Version: large}}},
	}, nil))
	return h
}

func (h *unsyncedHistory) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

// open reads the history as another process would.
func (h *unsyncedHistory) open(dir string) {
	ledger, err := OpenLedger(dir)
	h.check(err)
	h.t.Cleanup(ledger.Close)
	h.Ledger = ledger
}

func (h *unsyncedHistory) keepLarge() Version {
	path := filepath.Join(h.t.TempDir(), "large")
	h.check(os.WriteFile(path, bytes.Repeat([]byte("x"), tree.ChunkSize+1), 0o600))
	source, err := os.Open(path)
	h.check(err)
	defer source.Close()
	version, err := h.Store.keepFile(Version{Type: tree.File}, source)
	h.check(err)
	return version
}

func (h *unsyncedHistory) wantFailure(sync func() error) {
	h.t.Helper()
	if err := testenv.WithFailingSyncs(h.t, sync); !errors.Is(err, syscall.EIO) {
		h.t.Fatalf("got %v while every fsync fails", err)
	}
}

func TestAfterAFailedSyncEverythingIsWrittenAgain(t *testing.T) {
	for name, retry := range map[string]func(*unsyncedHistory) error{
		"by Sync":            func(h *unsyncedHistory) error { return h.Sync() },
		"by Save":            func(h *unsyncedHistory) error { return h.Save() },
		"by another process": func(h *unsyncedHistory) error { h.open(h.dir); return h.Sync() },
	} {
		t.Run(name, func(t *testing.T) {
			h := newUnsyncedHistory(t)
			h.wantFailure(h.Sync)
			h.wantFailure(func() error { return retry(h) })
			files, longAgo := []string{h.path(), filepath.Join(h.dir, packName), h.large}, time.Unix(1, 0)
			for _, file := range files {
				h.check(os.Chtimes(file, longAgo, longAgo))
			}
			h.check(retry(h))
			for _, file := range files {
				if info, err := os.Stat(file); err != nil || info.ModTime().Equal(longAgo) {
					t.Errorf("%s was not written again (%v)", file, err)
				}
			}
			h.check(testenv.WithFailingSyncs(t, h.Sync)) // nothing is left to do
		})
	}
}

func TestContentsThatAFailedSyncLostAreReported(t *testing.T) {
	for _, lost := range []string{"the pack", "a large file"} {
		t.Run(lost, func(t *testing.T) {
			h := newUnsyncedHistory(t)
			h.wantFailure(h.Sync)
			// Pages that the kernel drops before they are written read as zeros.
			path := map[string]string{"the pack": filepath.Join(h.dir, packName), "a large file": h.large}[lost]
			info, err := os.Stat(path)
			h.check(err)
			h.check(errors.Join(os.Truncate(path, 0), os.Truncate(path, info.Size())))
			for range 2 {
				if err := h.Sync(); !errors.Is(err, ErrDamaged) || !Damaged(h.dir) {
					t.Fatalf("got %v, want the damage reported and marked", err)
				}
			}
			// The same contents must not be taken for stored.
			small, err := h.Store.KeepBytes("/small", 0o644, []byte("a small version"))
			h.check(errors.Join(err, h.Store.Flush()))
			if !h.Store.intact(small) || !h.Store.intact(h.keepLarge()) {
				t.Error("a version that was stored again is damaged")
			}
		})
	}
}

func TestWhatAKilledProcessRecordedIsSynced(t *testing.T) {
	h := newUnsyncedHistory(t)
	h.open(h.dir)
	h.wantFailure(h.SyncAll)
	h.check(h.SyncAll())
}

func TestALargeFileThatIsAlreadyStoredIsSynced(t *testing.T) {
	h := newUnsyncedHistory(t)
	h.open(h.dir)
	h.keepLarge()
	h.wantFailure(h.Sync)
}

func TestAnIndexThatWasNotSavedIsSavedOnTheNextTry(t *testing.T) {
	dir := t.TempDir()
	x, _ := loadIndex(dir)
	x.set("/file", held{})
	for range 2 {
		if err := testenv.WithFailingSyncs(t, func() error { return x.save(dir) }); !errors.Is(err, syscall.EIO) {
			t.Fatalf("got %v while every fsync fails", err)
		}
	}
	if err := x.save(dir); err != nil {
		t.Fatal(err)
	}
	if saved, err := loadIndex(dir); err != nil || saved.entries["/file"] == nil {
		t.Fatalf("the entry was not saved (%v)", err)
	}
}
