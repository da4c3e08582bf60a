package manifest

import (
	"errors"
	"syscall"
	"testing"

	"github.com/escrow/escrow/internal/testenv"
)

func TestAManifestThatWasNotSavedIsSavedOnTheNextTry(t *testing.T) {
	dir := t.TempDir()
	m := Open(dir)
	m.Set("/file", Entry{})
	for range 2 {
		if err := testenv.WithFailingSyncs(t, m.Save); !errors.Is(err, syscall.EIO) {
			t.Fatalf("got %v while every fsync fails", err)
		}
	}
	if err := m.Save(); err != nil {
		t.Fatal(err)
	}
	if Open(dir).Get("/file") == nil {
		t.Fatal("the entry was not saved")
	}
}
