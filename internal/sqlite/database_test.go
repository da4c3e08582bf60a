package sqlite

import (
	"errors"
	"os"
	"testing"

	"github.com/escrow/escrow/internal/tree"
)

func TestALogBelongsToADatabaseOnlyIfThatIsOne(t *testing.T) {
	dir := t.TempDir()
	files, err := tree.Open(dir)
	if err = errors.Join(err, os.WriteFile(dir+"/db", []byte("SQLite format 3\x00..."), 0o600), os.WriteFile(dir+"/travel", []byte("notes"), 0o600)); err != nil {
		t.Fatal(err)
	}
	defer files.Close()
	for path, want := range map[string]bool{"/db": true, "/db-wal": true, "/db-shm": true, "/db-journal": true, "/db-old": false, "/travel-journal": false} {
		if got := DatabaseFor(path).In(files); got != want {
			t.Errorf("%s is part of a database: %v", path, got)
		}
	}
}
