package control

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox/mark"
)

// checkSocket admits only this user's processes in this PID namespace that are no sandbox's.
func checkSocket(fd int) error {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return err
	} else if int(peer.Uid) != os.Geteuid() {
		return errOtherUser
	}
	ours, ourErr := os.Readlink("/proc/self/ns/pid")
	theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", peer.Pid))
	branded, brandErr := mark.On(int(peer.Pid))
	if errors.Join(ourErr, err, brandErr) != nil || ours != theirs || branded {
		return errSandboxed
	}
	// If the peer is still there, the PID was its own and not a later process's. Linux 6.5 can tell.
	pidfd, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PEERPIDFD)
	if errors.Is(err, unix.ENOPROTOOPT) {
		return nil
	} else if err == nil {
		defer unix.Close(pidfd)
		err = unix.PidfdSendSignal(pidfd, 0, nil, 0)
	}
	if err != nil {
		return fmt.Errorf("refused: cannot tell which process connected: %w", err)
	}
	return nil
}
