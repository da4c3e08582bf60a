package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox/mark"
)

// AdoptOrphans makes this process the parent of whatever its descendants leave behind.
func AdoptOrphans() error {
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
}

// ProcStat is a process's ID, parent and process group, from /proc/PID/stat.
type ProcStat struct{ PID, Parent, Group int }

func readProcStat(pid int) (r ProcStat, ok bool) {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	var state string
	// The process chooses its name, which may hold anything.
	_, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &r.Parent, &r.Group)
	r.PID = pid
	return r, err == nil
}

// IsDescendant reports whether a process or thread descends from this process, and whether pid exists at all.
func IsDescendant(pid int) (descends, exists bool) {
	const deepest = 4096
	self := os.Getpid()
	for range deepest {
		r, ok := readProcStat(pid)
		if !ok {
			return false, exists
		}
		exists = true
		if r.Parent == self {
			return true, true
		}
		pid = r.Parent
	}
	return false, exists
}

// Descendants lists the processes that descend from this one, parents first.
func Descendants() []ProcStat {
	var info unix.Siginfo
	if errors.Is(unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD) {
		return nil
	}
	entries, _ := os.ReadDir("/proc")
	children := map[int][]ProcStat{}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if r, ok := readProcStat(pid); ok {
				children[r.Parent] = append(children[r.Parent], r)
			}
		}
	}
	descendants := children[os.Getpid()]
	for i := 0; i < len(descendants); i++ {
		descendants = append(descendants, children[descendants[i].PID]...)
		delete(children, descendants[i].PID)
	}
	return descendants
}

// ownsPIDNamespace says that this process made the PID namespace that it leads. Being PID 1 is not proof of that:
// in a container, processes outside the sandbox may have joined the namespace.
var ownsPIDNamespace bool

// ClaimPIDNamespace lets SignalAll signal the whole PID namespace, which the caller has made for its sandbox.
func ClaimPIDNamespace() { ownsPIDNamespace = os.Getpid() == 1 }

// SignalAll signals every process that descends from this one, and reports whether there was any.
func SignalAll(signals ...unix.Signal) (found bool) {
	targets := []ProcStat{{PID: -1}}
	if !ownsPIDNamespace {
		targets = Descendants()
	}
	for _, signal := range signals {
		for _, target := range targets {
			found = unix.Kill(target.PID, signal) == nil || found
		}
	}
	return found
}

// KillStrays kills the commands that this process inherited from a dead keeper. It spares descendants without
// the sandbox's mark.
func KillStrays() {
	const rounds = 3 // a process that forks may outlive a round
	for range rounds {
		for _, r := range Descendants() {
			if marked, _ := mark.On(r.PID); marked {
				_ = unix.Kill(r.PID, unix.SIGKILL)
			}
		}
	}
}
