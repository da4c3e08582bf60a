package landlock

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
)

// restartAfterChildren adds SA_RESTART to the SIGCHLD handler that a shell is setting.
//
// A signal that comes before the supervisor has taken a call interrupts that call, even a stat. These shells leave
// the flag out, so `test -f` or `cd` would fail whenever a job ended at that moment. They wait for jobs in sigsuspend,
// which the flag does not affect. Another program may count on SIGCHLD to end a read, and is left as it is.
func restartAfterChildren(r *seccomp.Request) {
	const restart = 0x10000000
	program, _ := os.Readlink(sandbox.ProcPath(r.PID, "exe")) // a process that has gone sets no handler
	name, _, _ := strings.Cut(filepath.Base(program), "-")
	if !slices.Contains([]string{"sh", "dash", "ash", "busybox", "zsh"}, name) {
		return
	}
	// The C library passes a copy of the structure, in which the flags follow the handler.
	address, flags := r.Address(1)+uint64(r.PointerSize()), make([]byte, 4)
	if r.Read(address, flags) == nil {
		_ = r.Write(address, binary.LittleEndian.AppendUint32(nil, binary.LittleEndian.Uint32(flags)|restart))
	}
}
