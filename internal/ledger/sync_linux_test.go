package ledger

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
	"github.com/escrow/escrow/internal/versions"
)

// unsyncedHistory is a ledger with a small and a large version that are not durable yet.
type unsyncedHistory struct {
	*Ledger
	t *testing.T
}

func newUnsyncedHistory(t *testing.T) *unsyncedHistory {
	h := &unsyncedHistory{t: t}
	h.open(t.TempDir())
	small, err := h.Store.AddFile("/small", 0o644, []byte("a small version"))
	h.check(err)
	large := h.keepLarge()
	h.check(h.Store.Flush())
	h.check(h.Append(Step{Number: 1}, []*Track{
		{Path: "/small", Revisions: []Revision{{Step: 1, Version: small}}},
		{Path: "/large", Revisions: []Revision{{Step: 1, Version: large}}},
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
	ledger, err := Open(dirsIn(dir))
	h.check(err)
	h.t.Cleanup(ledger.Close)
	h.Ledger = ledger
}

func (h *unsyncedHistory) keepLarge() versions.Version {
	path := filepath.Join(h.t.TempDir(), "large")
	h.check(os.WriteFile(path, bytes.Repeat([]byte("x"), tree.BlockSize+1), 0o600))
	files, err := tree.Open(filepath.Dir(path))
	h.check(err)
	defer files.Close()
	version, err := h.Store.Add(files, "/large", tree.Stat{Type: tree.File})
	h.check(err)
	return version
}

func (h *unsyncedHistory) pack() string {
	packs, _ := filepath.Glob(filepath.Join(h.Dir(), "store/packs/*"))
	return packs[0]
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
		"by another process": func(h *unsyncedHistory) error { h.open(h.Dir()); return h.Sync() },
	} {
		t.Run(name, func(t *testing.T) {
			h := newUnsyncedHistory(t)
			h.wantFailure(h.Sync)
			h.wantFailure(func() error { return retry(h) })
			files, longAgo := []string{h.path(), h.pack()}, time.Unix(1, 0)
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
	h := newUnsyncedHistory(t)
	h.wantFailure(h.Sync)
	// Pages that the kernel drops before they are written read as zeros.
	info, err := os.Stat(h.pack())
	h.check(err)
	h.check(errors.Join(os.Truncate(h.pack(), 0), os.Truncate(h.pack(), info.Size())))
	for range 2 {
		if err := h.Sync(); !errors.Is(err, versions.ErrDamaged) || !MayBeDamaged(h.Dir()) {
			t.Fatalf("got %v, want the damage reported and marked", err)
		}
	}
	// The same contents must not be taken for stored.
	small, err := h.Store.AddFile("/small", 0o644, []byte("a small version"))
	h.check(errors.Join(err, h.Store.Flush()))
	if !h.Store.Intact(small) || !h.Store.Intact(h.keepLarge()) {
		t.Error("a version that was stored again is damaged")
	}
}

func TestWhatAKilledProcessRecordedIsSynced(t *testing.T) {
	h := newUnsyncedHistory(t)
	h.open(h.Dir())
	h.wantFailure(h.SyncAll)
	h.check(h.SyncAll())
}

func TestALargeFileThatIsAlreadyStoredIsSynced(t *testing.T) {
	h := newUnsyncedHistory(t)
	h.open(h.Dir())
	h.keepLarge()
	h.check(h.Store.Flush())
	h.wantFailure(h.Sync)
}
