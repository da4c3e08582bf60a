package stage

import (
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/overlaymark"
	"github.com/escrow/escrow/internal/tree"
)

// CheckMountable fails if the kernel could mount an overlay on the stage, and would then be unable to remake a directory.
func (o *Overlay) CheckMountable() error {
	if err := checkAttributes(o.root()); err != nil {
		return Unsuitable(o.dir, err)
	}
	return nil
}

func checkAttributes(dir string) error {
	const probe = "user.escrow.probe"
	if err := unix.Setxattr(dir, probe, []byte("y"), 0); err != nil {
		return &fs.PathError{Op: "set an extended attribute on", Path: dir, Err: err}
	}
	return unix.Removexattr(dir, probe)
}

func makeWhiteout(upper *tree.Tree, path string) error {
	dir, name, err := upper.At(path)
	if err != nil {
		return err
	}
	if err := overlaymark.MakeWhiteout(dir, name); err != nil {
		return &fs.PathError{Op: "stage the deletion of", Path: path, Err: err}
	}
	return nil
}

// replaceWhiteout moves a directory onto a whiteout, without a moment in which the host's shows.
func replaceWhiteout(upper *tree.Tree, dir, whiteout string) error {
	if err := makeOpaque(upper, dir); err != nil {
		return err
	}
	err := upper.Between("move back", dir, whiteout, func(fromDir int, fromName string, toDir int, toName string) error {
		return unix.Renameat2(fromDir, fromName, toDir, toName, unix.RENAME_EXCHANGE)
	})
	if err != nil {
		return err
	}
	return upper.Remove(dir)
}

func makeOpaque(upper *tree.Tree, path string) error {
	dir, name, err := upper.At(path)
	if err != nil {
		return err
	}
	return overlaymark.MakeOpaque(dir, name)
}

// Opaque reports whether a directory of files, a stage's Files or a fork of
// them, hides the host's directory instead of adding to it.
func Opaque(files *tree.Tree, path string) bool {
	dir, name, err := files.At(path)
	if err != nil {
		return false
	}
	isOpaque, _ := overlaymark.IsOpaque(dir, name) // a walk has opened up what the sandbox closed
	return isOpaque
}

// CopiedUp reports whether a staged file began as a copy of one on the host, under any name.
func CopiedUp(files *tree.Tree, path string) bool {
	dir, name, err := files.At(path)
	return err == nil && overlaymark.HasOrigin(dir, name)
}

// Uncover makes an idle stage's directory add to the host's again.
func (o *Overlay) Uncover(path string) error {
	if stat, err := o.openUp(path); err != nil || stat.Type != tree.Dir {
		return err
	}
	dir, name, err := o.upper.At(path)
	if err != nil {
		return err
	}
	if err := overlaymark.ClearOpaque(dir, name); err != nil {
		return &fs.PathError{Op: "uncover", Path: path, Err: err}
	}
	return nil
}
