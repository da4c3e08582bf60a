package tree

import (
	"errors"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Ownership is what an entry has beside its contents, mode and times.
type Ownership struct {
	UID, GID uint32
	// Attributes are the extended ones, on Linux the ACL among them: names and values in turn.
	Attributes []string
}

// ACL returns the AccessACL or the DefaultACL.
func (o *Ownership) ACL(which string) ACL {
	for i := 0; i+1 < len(o.Attributes); i += 2 {
		if o.Attributes[i] == which {
			return ACL(o.Attributes[i+1])
		}
	}
	return ""
}

// HasOwnAttributes reports whether there are any beside the labels that the system gives every file.
func (o *Ownership) HasOwnAttributes() bool {
	for i := 0; i < len(o.Attributes); i += 2 {
		if !strings.HasPrefix(o.Attributes[i], "security.") && o.Attributes[i] != "com.apple.provenance" {
			return true
		}
	}
	return false
}

// Equal reports whether other is there, and the same.
func (o *Ownership) Equal(other *Ownership) bool {
	return other != nil && o.UID == other.UID && o.GID == other.GID && slices.Equal(o.Attributes, other.Attributes)
}

// PassesGroupOn reports whether what is made in a directory gets the directory's group.
func (s Stat) PassesGroupOn() bool { return s.Mode&unix.S_ISGID != 0 || runtime.GOOS == "darwin" }

// ModeForAnotherGroup narrows the mode of a file that loses its group, so that neither the old group nor the new one gains.
func ModeForAnotherGroup(mode uint16) uint16 {
	both := mode >> 3 & mode & 7
	return mode&^(unix.S_ISGID|0o77) | both<<3 | both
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

// SetOwnership gives a new entry as much of o as the caller may, and then mode. If the
// group or the ACL cannot be set, it narrows the mode so that nobody gains by that.
func (t *Tree) SetOwnership(path string, o *Ownership, mode uint16) error {
	return t.do("set the owner of", path, func(dir int, name string) error {
		stat, err := StatAt(dir, name)
		if err != nil {
			return err
		}
		// Only root gives files away, and only members give to a group.
		if (stat.UID != o.UID || stat.GID != o.GID) && unix.Fchownat(dir, name, int(o.UID), int(o.GID), unix.AT_SYMLINK_NOFOLLOW) != nil &&
			stat.GID != o.GID && unix.Fchownat(dir, name, -1, int(o.GID), unix.AT_SYMLINK_NOFOLLOW) != nil {
			mode = ModeForAnotherGroup(mode)
		}
		at := ShortPath(dir, name)
		for i := 0; i+1 < len(o.Attributes); i += 2 {
			if attribute := o.Attributes[i]; attribute != AccessACL && attribute != DefaultACL {
				if err := unix.Lsetxattr(at, attribute, []byte(o.Attributes[i+1]), 0); outOfSpace(err) {
					return err
				}
			}
		}
		if stat.Type == Symlink {
			return nil
		}
		// The ACLs come last, since one may take away the right to set attributes.
		for _, which := range []string{DefaultACL, AccessACL} {
			acl := o.ACL(which)
			if err := setACL(at, which, acl); outOfSpace(err) || err != nil && acl == "" {
				return err
			} else if err != nil && which == AccessACL {
				if mode = acl.ModeWithout(mode); setACL(at, which, "") != nil {
					return err
				}
			}
		}
		return chmodAt(dir, name, mode)
	})
}

// setACL replaces what an entry may have inherited from its directory.
func setACL(path, which string, acl ACL) error {
	if acl != "" {
		return unix.Lsetxattr(path, which, []byte(acl), 0)
	}
	if size, _ := unix.Lgetxattr(path, which, nil); size <= 0 {
		return nil
	}
	return unix.Lremovexattr(path, which)
}

func outOfSpace(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }
