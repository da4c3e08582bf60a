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

// Relative is a process, its parent and its process group.
type Relative struct{ PID, Parent, Group int }

func relative(pid int) (r Relative, ok bool) {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	var state string
	// The process chooses its name, which may hold anything.
	_, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &r.Parent, &r.Group)
	r.PID = pid
	return r, err == nil
}

// Descends reports whether a process or thread descends from this process, and whether there is one at all.
func Descends(pid int) (descends, exists bool) {
	const deepest = 4096
	self := os.Getpid()
	for range deepest {
		r, ok := relative(pid)
		if exists = exists || ok; !ok || r.Parent == self {
			return ok, exists
		}
		pid = r.Parent
	}
	return false, exists
}

// Descendants lists the processes that descend from this one, parents first.
func Descendants() []Relative {
	var info unix.Siginfo
	if errors.Is(unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD) {
		return nil
	}
	entries, _ := os.ReadDir("/proc")
	children := map[int][]Relative{}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if r, ok := relative(pid); ok {
				children[r.Parent] = append(children[r.Parent], r)
			}
		}
	}
	family := children[os.Getpid()]
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i].PID]...)
		delete(children, family[i].PID)
	}
	return family
}

// ownsNamespace says that this process made the PID namespace that it leads. Being PID 1 does not: a container's may be joined.
var ownsNamespace bool

// OwnNamespace lets SignalAll signal the whole PID namespace, which the caller has made for its sandbox.
func OwnNamespace() { ownsNamespace = os.Getpid() == 1 }

// SignalAll signals every process that descends from this one, and reports whether there was any.
func SignalAll(signals ...unix.Signal) (found bool) {
	targets := []Relative{{PID: -1}}
	if !ownsNamespace {
		targets = Descendants()
	}
	for _, signal := range signals {
		for _, target := range targets {
			found = unix.Kill(target.PID, signal) == nil || found
		}
	}
	return found
}

// KillStrays kills the commands that a dead keeper left to this process, and no other child of it.
func KillStrays() {
	const rounds = 3 // one that forks may outlive a round
	for range rounds {
		for _, r := range Descendants() {
			if branded, _ := mark.On(r.PID); branded {
				_ = unix.Kill(r.PID, unix.SIGKILL)
			}
		}
	}
}
