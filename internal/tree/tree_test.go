package tree

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

func open(t *testing.T) (*Tree, string) {
	t.Helper()
	dir := t.TempDir()
	files, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(files.Close)
	return files, dir
}

func TestNothingFollowsALink(t *testing.T) {
	files, dir := open(t)
	outside := t.TempDir()
	secret := filepath.Join(outside, "secret")
	for _, err := range []error{os.WriteFile(secret, []byte("x"), 0o600), os.Symlink(outside, dir+"/dir"), os.Symlink(secret, dir+"/file")} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if _, err := os.ReadFile(dir + "/dir/secret"); err != nil {
		t.Fatalf("the link leads nowhere: %v", err)
	}
	for _, path := range []string{"/dir/secret", "/file"} {
		if _, _, err := files.OpenFile(path); !Missing(err) {
			t.Errorf("opening %s: %v", path, err)
		}
		_ = files.Chmod(path, 0o777)
	}
	if err := files.Create("/dir/new", Node{Type: Dir, Mode: 0o755}); !Missing(err) {
		t.Errorf("creating through a link: %v", err)
	}
	if err := files.RemoveAll("/dir"); err != nil {
		t.Error(err)
	}
	entries, _ := os.ReadDir(outside)
	if info, err := os.Stat(secret); err != nil || info.Mode() != 0o600 || len(entries) != 1 {
		t.Errorf("outside is now %v, %v, %v", entries, info, err)
	}
}

func TestATreeDeeperThanAPathCanName(t *testing.T) {
	files, _ := open(t)
	const depth = 200
	path := ""
	for range depth {
		path += "/" + strings.Repeat("d", 100)
		if err := files.Create(path, Node{Type: Dir, Mode: 0o755}); err != nil {
			t.Fatal(err)
		}
	}
	var seen atomic.Int64
	if err := files.Walk("/", func([]byte, Stat) bool { seen.Add(1); return true }); err != nil || seen.Load() != depth {
		t.Errorf("walked %d directories: %v", seen.Load(), err)
	}
	if err := files.RemoveAll(path[:101]); err != nil {
		t.Error(err)
	}
}

func TestChunksSkipHoles(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "sparse"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	const middle, size = 5<<30 + 7, 10 << 30
	if _, err := file.WriteAt([]byte("x"), middle); err != nil || file.Truncate(size) != nil {
		t.Fatal(err)
	}
	var offsets []int64
	total, err := Blocks(file, func(offset int64, _ []byte) error { offsets = append(offsets, offset); return nil })
	if err != nil || total != size || !slices.Equal(offsets, []int64{middle - 7}) {
		t.Errorf("got %d bytes in blocks at %v: %v", total, offsets, err)
	}
}

func TestCompareKeepsADirectoryWithItsContents(t *testing.T) {
	paths := []string{"/a-b", "/a/z", "/a", "/a b", "/a/b/c"}
	slices.SortFunc(paths, Compare)
	if want := []string{"/a", "/a/b/c", "/a/z", "/a b", "/a-b"}; !slices.Equal(paths, want) {
		t.Errorf("got %q", paths)
	}
}
