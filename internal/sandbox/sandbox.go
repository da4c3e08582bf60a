// Package sandbox is what the isolations below it share: commands, and the
// starting, finding and ending of their processes.
package sandbox

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// What a sandbox has of escrow, by the names that it has in the namespaces.
// The other isolations keep the same files in a directory of the session.
const (
	RunDir     = "/run/escrow"
	BinDir     = RunDir + "/bin"
	Executable = BinDir + "/escrow"
	PolicyFile = RunDir + "/policy"
	StepSocket = RunDir + "/step.sock"
)

// Process is what the system says of a thread. Name comes from the sandbox.
type Process struct {
	PID    int
	Parent int // 1 if that is the keeper
	Name   string
}

// Exit is how a process ended.
type Exit struct {
	Status    int // as a shell gives it
	Signalled bool
}

func exitOf(status unix.WaitStatus) Exit {
	if status.Signaled() {
		return Exit{128 + int(status.Signal()), true}
	}
	return Exit{Status: status.ExitStatus()}
}

// StatusOf returns a child's exit status as a shell gives it.
func StatusOf(child *os.ProcessState) int {
	status, _ := child.Sys().(syscall.WaitStatus)
	return exitOf(unix.WaitStatus(status)).Status
}

// Place is where a path argument leads.
type Place struct {
	Path  string // as the host names it: absolute, and free of links up to its last name
	Seen  string // as the sandbox names it, which differs in a copy
	Type  tree.Type
	Mount uint64 // that of its directory
}
