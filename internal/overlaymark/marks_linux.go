package overlaymark

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

const (
	opaqueAttribute = Prefix + "opaque"
	originAttribute = Prefix + "origin"
)

// MakeWhiteout makes a whiteout in an open directory.
func MakeWhiteout(dir int, name string) error {
	err := unix.Mknodat(dir, name, unix.S_IFCHR, 0)
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EOPNOTSUPP) {
		return unix.Mknodat(dir, name, tree.PortableWhiteout, 0)
	}
	return err
}

// MakeOpaque marks an entry of an open directory, which must be a directory that its owner can write.
func MakeOpaque(dir int, name string) error {
	err := unix.Lsetxattr(tree.ShortPath(dir, name), opaqueAttribute, []byte("y"), 0)
	if errors.Is(err, unix.EOPNOTSUPP) {
		if err = MakeWhiteout(dir, name+"/"+OpaqueEntry); errors.Is(err, unix.EEXIST) {
			return nil
		}
	}
	return err
}

// ClearOpaque undoes MakeOpaque, if that was done.
func ClearOpaque(dir int, name string) error {
	err := unix.Lremovexattr(tree.ShortPath(dir, name), opaqueAttribute)
	if errors.Is(err, unix.EOPNOTSUPP) {
		err = unix.Unlinkat(dir, name+"/"+OpaqueEntry, 0)
	}
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// IsOpaque fails only if the mark cannot be read.
func IsOpaque(dir int, name string) (bool, error) {
	var value [8]byte
	switch n, err := unix.Lgetxattr(tree.ShortPath(dir, name), opaqueAttribute, value[:]); {
	case errors.Is(err, unix.EOPNOTSUPP):
		mark, err := tree.StatAt(dir, name+"/"+OpaqueEntry)
		return mark.Whiteout, err
	case errors.Is(err, unix.EACCES):
		return false, err
	default:
		return err == nil && string(value[:n]) == "y", nil
	}
}

// MarkOrigin marks an open file or directory as a copy of the host's, where the file system can.
// To the kernel an empty value means that the original is not known.
func MarkOrigin(fd int) { _ = unix.Fsetxattr(fd, originAttribute, nil, 0) }

// HasOrigin reports whether an entry began as a copy of the host's.
func HasOrigin(dir int, name string) bool {
	_, err := unix.Lgetxattr(tree.ShortPath(dir, name), originAttribute, nil)
	return err == nil
}

// ClearOrigin undoes MarkOrigin, if that was done.
func ClearOrigin(dir int, name string) {
	_ = unix.Lremovexattr(tree.ShortPath(dir, name), originAttribute)
}
