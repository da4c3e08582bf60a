package control

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox/seatbelt/check"
	"github.com/escrow/escrow/internal/sbpl"
)

// checkSocket admits only this user's processes that may look up a made-up service, as no sandbox's may.
func checkSocket(fd int) error {
	peer, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return err
	} else if int(peer.Uid) != os.Geteuid() {
		return errOtherUser
	}
	_, service := sbpl.Marks("escrow")
	pid, pidErr := unix.GetsockoptInt(fd, unix.SOL_LOCAL, unix.LOCAL_PEERPID)
	free, err := check.Query{Operation: "mach-lookup", Filter: check.GlobalName, Value: service}.Allowed(pid)
	if err := errors.Join(pidErr, err); err != nil {
		return fmt.Errorf("refused: cannot tell which process connected: %w", err)
	} else if !free {
		return errSandboxed
	}
	return nil
}
