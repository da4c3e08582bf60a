package stage

import (
	"os"
	"path/filepath"

	"github.com/escrow/escrow/internal/tree"
)

// Deleting a large tree takes longer than committing it, so it waits here for EmptyTrash.
const trashDir = "trash"

// TrashPath is the trash of a session's directory.
func TrashPath(dir string) string { return filepath.Join(dir, trashDir) }

// ReleaseTree is Release for a directory with all that is in it.
func (o *Overlay) ReleaseTree(path string) error {
	for _, dir := range []string{tree.Parent(path), path} {
		if _, err := o.openUp(dir); err != nil {
			return err
		}
	}
	trash := TrashPath(o.dir)
	if err := os.MkdirAll(trash, 0o700); err != nil {
		return err
	}
	defer o.upper.Forget()
	if err := o.upper.MoveOut(path, filepath.Join(trash, tree.TemporaryName())); err != nil {
		return err
	}
	for unlocked := range o.unlocked {
		if tree.Within(unlocked, path) {
			delete(o.unlocked, unlocked)
		}
	}
	return nil
}

// EmptyTrash frees the space of the trees that were released in a session's directory. It needs no lock.
func EmptyTrash(dir string) error { return RemoveAll(TrashPath(dir)) }
