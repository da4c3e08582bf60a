//go:build !linux

package survey

import "golang.org/x/sys/unix"

// readDir calls found with the name of each entry of a directory.
func readDir(fd int, buffer []byte, found func(name string, kind uint8)) error {
	for {
		n, err := unix.ReadDirent(fd, buffer)
		if n <= 0 {
			return err
		}
		_, _, names := unix.ParseDirent(buffer[:n], -1, nil)
		for _, name := range names {
			found(name, unix.DT_UNKNOWN)
		}
	}
}

func hasReliableStamps(int) bool { return false }
