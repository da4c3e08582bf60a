package stage

import (
	"errors"
	"os"
	"testing"

	"github.com/escrow/escrow/internal/tree"
)

func newCopy(t *testing.T) *Copy {
	host, err := tree.Open(t.TempDir())
	check(t, err)
	c, err := OpenCopy(t.TempDir(), host)
	check(t, err)
	t.Cleanup(func() {
		c.Close()
		host.Close()
	})
	return c
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantType(t *testing.T, c *Copy, path string, want tree.Type) {
	t.Helper()
	if stat, err := c.Stat(path); err != nil || stat.Type != want {
		t.Fatalf("%s has type %d, want %d (%v)", path, stat.Type, want, err)
	}
}

func TestAHostLinkIsNoEntryOfTheStage(t *testing.T) {
	c := newCopy(t)
	check(t, errors.Join(c.AddHostLink("/d/large"), c.Put("/own", tree.Node{Type: tree.Symlink, Target: "/d/large"})))
	wantType(t, c, "/d/large", tree.Absent)
	wantType(t, c, "/own", tree.Symlink)
	check(t, c.Release("/d"))
	wantType(t, c, "/d", tree.Absent)
}

func TestWhatIsSetAsideComesBackOnlyWithTheUndoOfItsOperation(t *testing.T) {
	c := newCopy(t)
	bringBack := func(operations int) {
		_, err := c.BringBack(operations, func(string) bool { return true })
		check(t, errors.Join(err, c.Finish()))
	}
	check(t, errors.Join(c.Put("/cache/file", tree.FileOf(nil, 0o600, 0)), c.SetAside(2, []string{"/cache"}), c.Finish()))
	bringBack(2)
	wantType(t, c, "/cache", tree.Absent)
	bringBack(1)
	wantType(t, c, "/cache/file", tree.File)
}

func TestFinishClosesTheDirectoriesThatAnEditOpened(t *testing.T) {
	c := newCopy(t)
	check(t, errors.Join(c.Put("/closed", tree.Node{Type: tree.Dir, Mode: 0o500}), c.Put("/closed/file", tree.FileOf(nil, 0o600, 0)), c.Finish()))
	if info, err := os.Stat(c.Prefix().Inside("/closed")); err != nil || info.Mode().Perm() != 0o500 {
		t.Errorf("got %v and %v", info, err)
	}
	check(t, c.Empty())
}
