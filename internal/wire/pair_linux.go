package wire

import (
	"os"

	"golang.org/x/sys/unix"
)

// SocketPair returns two connected Unix sockets that no child inherits.
func SocketPair() ([2]int, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	return ends, os.NewSyscallError("socketpair", err)
}
