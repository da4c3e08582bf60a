package tree

import (
	"strings"

	"golang.org/x/sys/unix"
)

// Ownership is what an entry has beside its contents, mode and times.
type Ownership struct {
	UID, GID uint32
	// Attributes are the extended ones, on Linux the ACL among them: names and values in turn.
	Attributes []string
}

// OwnershipOf reads that of path, which stat describes. File capabilities stay behind, as they would after a write.
func (t *Tree) OwnershipOf(path string, stat Stat) *Ownership {
	o := &Ownership{UID: stat.UID, GID: stat.GID}
	_ = t.do("read the attributes of", path, func(dir int, name string) error {
		from := ShortPath(dir, name)
		names, err := readSized(func(buffer []byte) (int, error) { return unix.Llistxattr(from, buffer) })
		for attribute := range strings.FieldsFuncSeq(names, func(r rune) bool { return r == 0 }) {
			value, err := readSized(func(buffer []byte) (int, error) { return unix.Lgetxattr(from, attribute, buffer) })
			if err == nil && attribute != "security.capability" {
				o.Attributes = append(o.Attributes, attribute, value)
			}
		}
		return err
	})
	return o
}

// readSized asks first how long the answer is.
func readSized(read func(buffer []byte) (int, error)) (string, error) {
	size, err := read(nil)
	if size <= 0 {
		return "", err
	}
	buffer := make([]byte, size)
	size, err = read(buffer)
	return string(buffer[:max(size, 0)]), err
}

// SetOwnership gives path as much of o as the caller may. That can change its mode.
func (t *Tree) SetOwnership(path string, o *Ownership) error {
	return t.do("set the owner of", path, func(dir int, name string) error {
		stat, err := StatAt(dir, name)
		if err != nil {
			return err
		}
		if (stat.UID != o.UID || stat.GID != o.GID) && unix.Fchownat(dir, name, int(o.UID), int(o.GID), unix.AT_SYMLINK_NOFOLLOW) != nil {
			_ = unix.Fchownat(dir, name, -1, int(o.GID), unix.AT_SYMLINK_NOFOLLOW) // only root gives files away, and only members give to a group
		}
		for i := 0; i+1 < len(o.Attributes); i += 2 {
			_ = unix.Lsetxattr(ShortPath(dir, name), o.Attributes[i], []byte(o.Attributes[i+1]), 0)
		}
		return nil
	})
}
