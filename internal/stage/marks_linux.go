package stage

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// How overlayfs, mounted with userxattr, marks its upper layer.
const (
	opaqueAttribute = "user.overlay.opaque"
	originAttribute = "user.overlay.origin"
)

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
	if err := unix.Mknodat(dir, name, unix.S_IFCHR, 0); err != nil {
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
	return unix.Lsetxattr(tree.ShortPath(dir, name), opaqueAttribute, []byte("y"), 0)
}

func attribute(upper *tree.Tree, path, key string) (string, bool) {
	dir, name, err := upper.At(path)
	if err != nil {
		return "", false
	}
	var value [256]byte
	n, err := unix.Lgetxattr(tree.ShortPath(dir, name), key, value[:])
	return string(value[:max(n, 0)]), err == nil
}

// Opaque reports whether a directory of files, a stage's Files or a fork of
// them, hides the host's directory instead of adding to it.
func Opaque(files *tree.Tree, path string) bool {
	value, _ := attribute(files, path, opaqueAttribute)
	return value == "y"
}

// CopiedUp reports whether a staged file began as a copy of one on the host, under any name.
func CopiedUp(files *tree.Tree, path string) bool {
	_, ok := attribute(files, path, originAttribute)
	return ok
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
	if err := unix.Lremovexattr(tree.ShortPath(dir, name), opaqueAttribute); err != nil && !errors.Is(err, unix.ENODATA) {
		return &fs.PathError{Op: "uncover", Path: path, Err: err}
	}
	return nil
}
