package wire

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/escrow/escrow/internal/testenv"
)

func TestAChangeThatIsNotDurableIsTakenBack(t *testing.T) {
	replace := func(path string) error { return Replace(path, []byte("new")) }
	for name, c := range map[string]struct {
		before, after string // "" is no file
		change        func(path string) error
	}{
		"creation":    {"", "new", replace},
		"replacement": {"old", "new", replace},
		"removal":     {"old", "", Remove},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, "file")
			// A directory that cannot be read takes new names, but cannot be synced.
			attempt := func(mode fs.FileMode, wantErr error, want string) {
				t.Helper()
				err := errors.Join(os.Chmod(dir, mode), testenv.WithoutPrivileges(t, func() error { return c.change(path) }), os.Chmod(dir, 0o700))
				got, _ := os.ReadFile(path)
				entries, _ := os.ReadDir(dir)
				if !errors.Is(err, wantErr) || string(got) != want || len(entries) != min(len(want), 1) {
					t.Fatalf("got %v and %q among %v, want %v and only %q", err, got, entries, wantErr, want)
				}
			}
			if c.before != "" {
				if err := Replace(path, []byte(c.before)); err != nil {
					t.Fatal(err)
				}
			}
			attempt(0o300, fs.ErrPermission, c.before)
			attempt(0o700, nil, c.after)
		})
	}
}
