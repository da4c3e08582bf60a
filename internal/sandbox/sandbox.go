// Package sandbox starts, finds and ends the commands of a sandbox. It is the
// code that the three isolations below it share: namespaces and landlock on
// Linux, and seatbelt on macOS.
//
// The keeper describes a program as a [Command] and passes it to an isolation's
// Start. On Linux, Start takes a throw-away thread, restricts it with Confine
// and a seccomp filter, and calls [Execute] on it, so the child inherits the
// restrictions and the keeper's other threads have none. A [Starter] runs these
// starts one at a time.
//
// A [Reaper] collects exit statuses and ends whatever is left. On Linux the
// sandbox's processes are the keeper's descendants. On macOS they are the
// processes whose Seatbelt profile has the session's tag.
package sandbox

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// The paths of escrow's own files inside a sandbox of the namespaces isolation.
// The other isolations keep the same files in a directory of the session.
const (
	RunDir     = "/run/escrow"
	BinDir     = RunDir + "/bin"
	Executable = BinDir + "/escrow"
	PolicyFile = RunDir + "/policy"
	StepSocket = RunDir + "/step.sock"
	SSHDir     = RunDir + "/ssh"
)

// StagedFileSystem is each half of the id that statfs(2) gives a staged path, where the keeper serves the files.
const StagedFileSystem = 0x65736372

// Process describes a process in the sandbox. Name is untrusted: the process chooses it.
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
	Type  tree.Type
	Mount uint64 // the ID of the mount that its directory is on
	// Foreign says that its owner or its group is not the caller's.
	Foreign bool
}

// TracedName is the argv[0] under which escrow runs EnterTraced.
const TracedName = "escrow-traced"
