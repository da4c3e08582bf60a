package view

import (
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"maps"
	"math"
	"slices"
	"sort"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// A listing's position must belong to the open directory, as the kernel's does, and the keeper cannot seek in another
// process's descriptor. So it replaces the descriptor with one that is at the new position. A position is a hash
// of the next name, which stays good while names come and go.

const (
	// positionFlag marks a descriptor whose position is such a hash. It means nothing on a directory.
	positionFlag = unix.O_DSYNC
	endPosition  = math.MaxInt32 - 1
)

// A Name is one entry of a directory.
type Name struct {
	Name  string
	Inode uint64
	Type  uint8
	// Next is the position of the entry after it.
	Next int64

	position int64
}

// listing is the directory that was listed last, which a large one is asked for many times over.
type listing struct {
	path  string
	names []Name
}

// A Listing is the rest of an open directory.
type Listing struct {
	Names []Name
	// CloseOnExec is the flag of the caller's descriptor.
	CloseOnExec bool

	view   *View
	handle int
	lock   int
}

// List answers getdents(2). It returns nil if the kernel's own answer is right. Otherwise Close must follow.
func (v *View) List(c Caller, fd int) (*Listing, error) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	path, err := v.startingDir(c, fd)
	if err != nil || !v.differsFromKernel(path) {
		return nil, nil //nolint:nilerr // the kernel says what is wrong
	}
	info := v.processes.descriptorInfo(c, fd)
	flags, position := info.number("flags", 8), int64(info.number("pos", 10))
	if flags&unix.O_PATH != 0 || position != 0 && flags&positionFlag == 0 {
		return nil, nil // it began before the stage had the directory, and what has changed since need not show
	}
	list := &Listing{view: v, handle: -1, CloseOnExec: flags&unix.O_CLOEXEC != 0, lock: lockIn(info)}
	if position >= endPosition {
		return list, nil
	}
	dir, err := v.lookupDir(c, path)
	if err != nil {
		return nil, err
	}
	defer dir.close()
	if list.handle, err = v.openDir(&dir, unix.O_RDONLY); err != nil {
		return nil, err
	}
	if position == 0 || v.listing.path != path {
		names, err := v.names(c, &dir)
		if err != nil {
			list.Close()
			return nil, err
		}
		v.listing = listing{path, inListingOrder(v.withDots(c, &dir, names))}
	}
	all := v.listing.names
	list.Names = all[sort.Search(len(all), func(i int) bool { return all[i].position >= position }):]
	return list, nil
}

// lockIn returns the flock that a descriptor holds, or 0.
func lockIn(info procFile) int {
	switch lock := info.field("lock"); {
	case !strings.Contains(lock, "FLOCK"):
		return 0
	case strings.Contains(lock, "WRITE"):
		return unix.LOCK_EX
	}
	return unix.LOCK_SH
}

func (v *View) differsFromKernel(dir string) bool {
	if m := v.mountOf(dir); m.kind != staged {
		return dir == "/proc" || dir == "/dev/pts"
	}
	layers, err := v.layersOf(dir)
	return err != nil || layers.inStage || layers.hidesHost
}

// Advance calls replace with a descriptor for the directory that is at a Name's Next.
func (l *Listing) Advance(position int64, replace func(fd int) error) error {
	fd, err := l.view.reopen(l.handle, unix.O_RDONLY|unix.O_DIRECTORY|positionFlag)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if _, err := unix.Seek(fd, position, unix.SEEK_SET); err != nil {
		return err
	}
	if err = replace(fd); err == nil && l.lock != 0 {
		_ = unix.Flock(fd, l.lock|unix.LOCK_NB) // if another descriptor shares the old one's lock, that still holds
	}
	return err
}

// Close releases the Listing.
func (l *Listing) Close() {
	if l.handle >= 0 {
		_ = unix.Close(l.handle)
	}
}

func (v *View) withDots(c Caller, dir *entry, names []Name) []Name {
	own := v.describe(c, dir).Ino
	above := own
	if parent, err := v.lookupDir(c, tree.Parent(dir.path)); err == nil {
		above = v.describe(c, &parent).Ino
		parent.close()
	}
	return append(names, Name{Name: ".", Inode: own, Type: unix.DT_DIR}, Name{Name: "..", Inode: above, Type: unix.DT_DIR})
}

func inListingOrder(names []Name) []Name {
	for i, name := range names {
		switch number, err := strconv.ParseUint(name.Name, 10, 24); {
		case name.Name == "." || name.Name == "..":
			names[i].position = int64(len(name.Name))
		case err == nil: // ps expects processes in order
			names[i].position = 3 + int64(number)
		default:
			names[i].position = 3 + int64(crc32.ChecksumIEEE([]byte(name.Name))%(endPosition-3))
		}
	}
	slices.SortFunc(names, func(a, b Name) int { return cmp.Compare(a.position, b.position) })
	for i := range names {
		if names[i].Next = endPosition; i+1 < len(names) {
			names[i].Next = names[i+1].position
		}
	}
	return names
}

// SharesPosition reports whether a listing cannot be resumed between two neighbouring names.
func (n Name) SharesPosition() bool { return n.Next == n.position }

// names lists a directory of the View, without the dots.
func (v *View) names(c Caller, dir *entry) ([]Name, error) {
	own, err := v.readNames(dir.fd)
	if err != nil || !dir.inStage {
		return slices.DeleteFunc(own, func(n Name) bool {
			path := tree.Join(dir.path, n.Name)
			return dir.path == "/proc" && v.processes.check(c, path) != nil || dir.path == "/dev/pts" && !v.terminals.has(path)
		}), err
	}
	below := v.mergedWith(dir)
	defer below.close()
	var onHost []Name
	if below.exists() {
		if onHost, err = v.readNames(below.fd); err != nil {
			return nil, err
		}
	}
	layers, _ := v.layersOf(dir.path)
	byName := make(map[string]Name, len(onHost))
	for _, n := range onHost {
		byName[n.Name] = n
	}
	merged := own[:0]
	for _, n := range own {
		hosts := byName[n.Name]
		delete(byName, n.Name)
		if n.Inode = inodeInView(n.Inode, dir.st.Dev, layers.device); n.Type == unix.DT_DIR && hosts.Type == unix.DT_DIR {
			if child, _ := v.layersOf(tree.Join(dir.path, n.Name)); !child.hidesHost {
				n.Inode = hosts.Inode
			}
		}
		if path := tree.Join(dir.path, n.Name); v.copies.byPath[path] != nil {
			var st unix.Stat_t
			_ = unix.Fstatat(dir.fd, n.Name, &st, unix.AT_SYMLINK_NOFOLLOW) // what has gone is no copy
			if original, has := v.originalOf(path, &st); has {
				n.Inode = original.inode
			}
		}
		if !isWhiteout(dir.fd, n) {
			merged = append(merged, n)
		}
	}
	return slices.AppendSeq(merged, maps.Values(byName)), nil
}

func isWhiteout(dir int, n Name) bool {
	if n.Type != unix.DT_CHR && n.Type != unix.DT_SOCK && n.Type != unix.DT_UNKNOWN {
		return false
	}
	stat, _ := tree.StatAt(dir, n.Name)
	return stat.Whiteout
}

// readNames lists a real directory, without the dots.
func (v *View) readNames(handle int) (names []Name, err error) {
	const lengthAt, typeAt, nameAt = 16, 18, 19 // in linux_dirent64
	fd, err := v.reopen(handle, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var buffer [16 << 10]byte
	for {
		n, err := unix.Getdents(fd, buffer[:])
		if n <= 0 {
			return names, err
		}
		for records := buffer[:n]; len(records) > 0; {
			record := records[:binary.NativeEndian.Uint16(records[lengthAt:])]
			if name := unix.ByteSliceToString(record[nameAt:]); name != "." && name != ".." {
				names = append(names, Name{Name: name, Inode: binary.NativeEndian.Uint64(record), Type: record[typeAt]})
			}
			records = records[len(record):]
		}
	}
}
