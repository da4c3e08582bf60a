package witness

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/host"
)

const cannotRehearse = skipError("this system has no way to rehearse it, and it would reach the host")

func rehearseCreate(string) error { return cannotRehearse }
func rehearseUnlink(string) error { return cannotRehearse }

func onReadOnlyMount(path string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(path, &fs) == nil && fs.Flags&unix.MNT_RDONLY != 0
}

// tracedChild is nil: the system's own programs cannot be traced. sandbox_check answers for a spawn.
func tracedChild() *syscall.SysProcAttr { return nil }

func unprivileged(work func()) { work() }

// Confinement is what the worker finds to be true of itself.
type Confinement struct {
	PID int `json:"pid"`
	UID int `json:"uid"`
}

func measureConfinement() *Confinement { return &Confinement{os.Getpid(), os.Geteuid()} }

func (c *Confinement) compareWithOwn() {}

func watchDenials(host.Host) (collect func() DenyLog) {
	return func() DenyLog { return noDenyLog("only the seatbelt isolation has denial records here") }
}

func isServedStage(string) bool { return false }
