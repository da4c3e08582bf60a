package tree

import (
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Type is the kind of thing at a path. The numbers are stored.
type Type uint8

// The types. Special is a socket or a device, which escrow never copies.
const (
	Absent Type = iota
	File
	Dir
	Symlink
	FIFO
	Special
)

// Stamp changes whenever a file does, unless twice within one tick of the clock.
type Stamp struct {
	Inode        uint64
	Size         int64
	Modified     int64 // nanoseconds since 1970
	StatusChange int64
}

// Stat describes a path without following it. The zero Stat is an absent path.
type Stat struct {
	Stamp
	Type     Type
	Whiteout bool   // the node that marks a deletion in an upper layer
	Mode     uint16 // permission, set-id and sticky bits
	UID, GID uint32
	Names    uint32 // how many hard links it has
}

// PortableWhiteout is the type and mode of a whiteout on a file system that cannot hold overlayfs's own.
const PortableWhiteout = unix.S_IFSOCK | unix.S_ISVTX

// StatOf converts the system's description.
//
//nolint:unconvert // the field types differ between platforms
func StatOf(st *unix.Stat_t) Stat {
	stat := Stat{
		Stamp: Stamp{st.Ino, st.Size, st.Mtim.Nano(), st.Ctim.Nano()},
		Type:  Special, Mode: uint16(st.Mode & 0o7777), UID: st.Uid, GID: st.Gid, Names: uint32(st.Nlink),
	}
	switch uint32(st.Mode) & unix.S_IFMT {
	case unix.S_IFREG:
		stat.Type = File
	case unix.S_IFDIR:
		stat.Type = Dir
	case unix.S_IFLNK:
		stat.Type, stat.Mode = Symlink, 0o777
	case unix.S_IFIFO:
		stat.Type = FIFO
	case unix.S_IFCHR:
		stat.Whiteout = st.Rdev == 0
	case unix.S_IFSOCK:
		stat.Whiteout = st.Mode == PortableWhiteout
	}
	return stat
}

// StatAt describes one entry of an open directory.
func StatAt(dir int, name string) (Stat, error) {
	var st unix.Stat_t
	if err := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		if Missing(err) {
			return Stat{}, nil
		}
		return Stat{}, err
	}
	return StatOf(&st), nil
}

// StatOpen describes an open descriptor.
func StatOpen(fd int) (Stat, error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return Stat{}, err
	}
	return StatOf(&st), nil
}

// Within reports whether path is dir or lies below it.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// Join is filepath.Join for a clean directory and one name.
func Join(dir, name string) string {
	if dir == "/" {
		return "/" + name
	}
	return dir + "/" + name
}

// Split cuts a clean absolute path before its last name.
func Split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 1)], path[i+1:]
}

// Parent is the directory that holds path.
func Parent(path string) string {
	dir, _ := Split(path)
	return dir
}

// Compare orders paths so that a directory is followed at once by all that is below it.
func Compare(a, b string) int {
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return int(a[i]) - int(b[i])
		}
	}
	return len(a) - len(b)
}

// AwaitClock returns once no file can be stamped earlier than nanoseconds.
func AwaitClock(nanoseconds int64) {
	// The bound is for a clock that was set back.
	for start := time.Now(); Clock() < nanoseconds && time.Since(start) < 20*time.Millisecond; {
		_, _ = unix.Select(0, nil, nil, nil, &unix.Timeval{Usec: 50}) // time.Sleep takes a millisecond at least
	}
}
