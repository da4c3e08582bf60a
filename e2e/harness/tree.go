package harness

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/go-cmp/cmp"
)

// A Tree describes everything under a directory, by relative path.
type Tree map[string]string

// Diff returns the differences from t to other, or "".
func (t Tree) Diff(other Tree) string { return cmp.Diff(t, other) }

// readTree leaves out escrow's state in home and the directories made to hold
// it. With identity it also tells a file from a rewritten or touched one.
func readTree(root, home string, identity bool) (Tree, error) {
	state := filepath.Join(home, ".local", "state", "escrow")
	tree := Tree{}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case path == state:
			return fs.SkipDir
		case strings.HasPrefix(state, path+"/") && len(path) > len(home):
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		content, err := summarise(path, info)
		description := fmt.Sprint(info.Mode(), " ", content)
		if stat, ok := info.Sys().(*syscall.Stat_t); ok && identity {
			description += fmt.Sprintf(" inode %d group %d", stat.Ino, stat.Gid)
			if !info.IsDir() {
				description += fmt.Sprint(" modified ", info.ModTime().UnixNano())
			}
		}
		tree["."+path[len(root):]] = description
		return err
	})
	return tree, err
}

func summarise(path string, info fs.FileInfo) (string, error) {
	if info.Mode()&fs.ModeSymlink != 0 {
		return os.Readlink(path)
	}
	if !info.Mode().IsRegular() || info.Mode()&0o400 == 0 {
		return "", nil
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return fmt.Sprintf("%d bytes %.8x", info.Size(), hash.Sum(nil)), err
}

// Tree returns the types, modes and contents under dir, to compare with another
// directory's.
func (m *Machine) Tree(dir string) Tree {
	m.t.Helper()
	tree, err := readTree(m.Path(dir), m.Home, false)
	m.check(err)
	return tree
}

// Snapshot returns a function that fails the test if anything under dir has since
// been added, removed, changed, replaced or touched, apart from escrow's state.
func (m *Machine) Snapshot(dir string) (wantUnchanged func()) {
	m.t.Helper()
	return snapshot(m.t, m.Path(dir), m.Home)
}

func snapshot(t fataler, dir, home string) func() {
	read := func() Tree {
		tree, err := readTree(dir, home, true)
		if err != nil {
			t.Fatalf("%v", err)
		}
		return tree
	}
	before := read()
	return func() {
		helper(t)()
		if diff := before.Diff(read()); diff != "" {
			t.Fatalf("%s changed (-before +after):\n%s", dir, diff)
		}
	}
}
