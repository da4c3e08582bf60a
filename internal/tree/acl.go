package tree

import (
	"os"

	"golang.org/x/sys/unix"
)

// The extended attributes that hold an entry's ACL, and the one that a directory passes on. Only Linux has them.
const (
	AccessACL  = "system.posix_acl_access"
	DefaultACL = "system.posix_acl_default"
)

// ACL is a POSIX access control list as the kernel stores it, or "" for none.
//
// The group bits of a file with an ACL are its mask: the most that the group, or anyone
// whom the ACL names, may get. Without the ACL, the same bits give all that to the group.
type ACL string

// An ACL is a version number and then entries of a tag, rights and an id.
const (
	aclHeader, aclEntry = 4, 8

	tagUser, tagOwningGroup, tagGroup, tagMask, tagOther = 0x02, 0x04, 0x08, 0x10, 0x20
)

func (a ACL) each(visit func(tag, rights uint16, entry string)) {
	for rest := string(a[min(aclHeader, len(a)):]); len(rest) >= aclEntry; rest = rest[aclEntry:] {
		visit(uint16(rest[0]), uint16(rest[2]&7), rest[:aclEntry]) // both are little-endian, and fit a byte
	}
}

// SameEntries reports whether two ACLs differ at most as a chmod would make them.
func (a ACL) SameEntries(other ACL) bool { return a.beyondMode() == other.beyondMode() }

func (a ACL) beyondMode() (kept string) {
	a.each(func(tag, _ uint16, entry string) {
		if tag == tagUser || tag == tagOwningGroup || tag == tagGroup {
			kept += entry
		}
	})
	return kept
}

// ModeWithout narrows the mode of a file that has the ACL, so that without it nobody gets more than before.
func (a ACL) ModeWithout(mode uint16) uint16 {
	mask := mode >> 3 & 7
	group, other := mask, mode&7
	a.each(func(tag, rights uint16, _ string) {
		// A named user may be in the owning group or not. A named group's members lose nothing by being in both.
		if tag == tagOwningGroup || tag == tagUser {
			group &= rights
		}
		if tag == tagUser || tag == tagGroup {
			other &= rights & mask
		}
	})
	return mode&^0o77 | group<<3 | other
}

// Limit narrows the group's and the others' bits of a mode to those that go with the ACL.
func (a ACL) Limit(mode uint16) uint16 {
	group, other := uint16(7), uint16(7)
	a.each(func(tag, rights uint16, _ string) {
		switch tag {
		case tagOwningGroup, tagMask: // the mask comes later, if there is one
			group = rights
		case tagOther:
			other = rights
		}
	})
	return mode &^ (0o77 &^ (group<<3 | other))
}

// ACL reads the AccessACL or the DefaultACL of path. One that cannot be read is none.
func (t *Tree) ACL(path, which string) ACL {
	var value string
	_ = t.do("read the ACL of", path, func(dir int, name string) (err error) {
		value, err = readSized(func(buffer []byte) (int, error) { return unix.Lgetxattr(ShortPath(dir, name), which, buffer) })
		return err
	})
	return ACL(value)
}

// CopyACL gives a copy its source's ACL, where the file system and the user namespace can express it.
func CopyACL(destination, source *os.File) {
	if acl, _ := readSized(func(buffer []byte) (int, error) { return unix.Fgetxattr(int(source.Fd()), AccessACL, buffer) }); acl != "" {
		_ = unix.Fsetxattr(int(destination.Fd()), AccessACL, []byte(acl), 0)
	}
}
