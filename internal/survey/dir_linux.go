package survey

import (
	"encoding/binary"
	"errors"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// readDir calls found with the name and DT_ type of each entry of a directory.
func readDir(fd int, buffer []byte, found func(name string, kind uint8)) error {
	const (
		lengthAt = unsafe.Offsetof(unix.Dirent{}.Reclen)
		kindAt   = unsafe.Offsetof(unix.Dirent{}.Type)
		nameAt   = unsafe.Offsetof(unix.Dirent{}.Name)
	)
	for {
		n, err := unix.Getdents(fd, buffer)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 {
			return err
		}
		records := string(buffer[:n]) // One allocation serves all the names.
		for at := 0; at < n; {
			record := records[at : at+int(binary.NativeEndian.Uint16(buffer[at+int(lengthAt):]))]
			at += len(record)
			if name, _, _ := strings.Cut(record[nameAt:], "\x00"); name != "." && name != ".." {
				found(name, record[kindAt])
			}
		}
	}
}

// hasReliableStamps reports whether fd is on a file system that dates every
// change to a directory by this machine's clock. Network, FUSE and FAT file
// systems do not.
func hasReliableStamps(fd int) bool {
	const zfsMagic = 0x2fc12fc1
	var fs unix.Statfs_t
	if unix.Fstatfs(fd, &fs) != nil {
		return false
	}
	switch uint32(fs.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.BCACHEFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfsMagic:
		return true
	}
	return false
}
