package sandbox

import (
	"errors"
	"io/fs"

	"github.com/escrow/escrow/internal/tree"
)

// MakeLink makes or replaces a symbolic link, with the directories above it.
func MakeLink(files *tree.Tree, path, target string) error {
	for i := 1; i < len(path); i++ {
		if path[i] != '/' {
			continue
		}
		if err := files.Create(path[:i], tree.Node{Type: tree.Dir, Mode: 0o755}); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return files.Replace(path, tree.Node{Type: tree.Symlink, Target: target})
}
