package landlock

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/sandbox/sockets"
)

// supervise answers one call that the seccomp guard handed over.
func (s *Sandbox) supervise(r *seccomp.Request) {
	defer lowerCapabilities()()
	defer func() {
		// A fault in serving one call must not end every command of the session.
		if fault := recover(); fault != nil {
			s.Notify(fmt.Sprintf("a fault in escrow made a call to %s fail: %v", r.Name(), fault))
			r.Return(unix.EIO)
		}
	}()
	if r.Operation.OnFiles() {
		fileCall{r, s}.serve()
		return
	}
	if r.Operation.OnSockets() {
		s.Sockets.Serve(r, sockets.View{BindPath: s.bindPath, OpenSocketPath: s.openSocketPath, Process: s.Process})
		return
	}
	if r.Operation.OnIPC() {
		s.ipc.Serve(r)
		return
	}
	switch r.Operation {
	case seccomp.ActOnProcess:
		if err := checkTargetProcess(r.TargetPID()); err != nil {
			r.Return(err)
		} else {
			r.Continue()
		}
	case seccomp.HandleChildren:
		restartAfterChildren(r)
		r.Continue()
	case seccomp.OpenPeer:
		openPeer(r)
	default:
		r.Return(unix.ENOSYS)
	}
}

// hasCapabilities spares an ordinary user's keeper a call for each that it serves.
var hasCapabilities = sync.OnceValue(func() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err != nil || sets[0].Permitted|sets[1].Permitted != 0
})

// lowerCapabilities clears the thread's effective capabilities until restore is called, so that a keeper run by
// root does not use them on the sandbox's behalf.
func lowerCapabilities() (restore func()) {
	if !hasCapabilities() {
		return func() {}
	}
	runtime.LockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var original [2]unix.CapUserData
	_ = unix.Capget(&header, &original[0])
	lowered := original
	lowered[0].Effective, lowered[1].Effective = 0, 0
	_ = unix.Capset(&header, &lowered[0]) // a subset is always allowed
	return func() {
		_ = unix.Capset(&header, &original[0])
		runtime.UnlockOSThread()
	}
}

// checkTargetProcess fails unless the process, or for a negative target the process group, is in the sandbox.
func checkTargetProcess(target int) error {
	switch {
	case target == 0:
		return nil
	case target == -1:
		return unix.EPERM
	case target < 0:
		// Each command has a session of its own, and a group cannot span sessions.
		if slices.ContainsFunc(sandbox.Descendants(), func(r sandbox.ProcStat) bool { return r.Group == -target }) {
			return nil
		}
		return unix.ESRCH
	}
	descends, exists := sandbox.IsDescendant(target)
	if !exists {
		return unix.ESRCH
	}
	if !descends {
		return unix.EPERM
	}
	return nil
}

// openPeer opens the other end of a terminal whose master the caller holds. Landlock
// would refuse that, since it cannot tell the new terminal from the user's.
func openPeer(r *seccomp.Request) {
	index := func() string {
		info, _ := os.ReadFile(sandbox.ProcPath(r.PID, "fdinfo/"+strconv.Itoa(r.Int(0))))
		_, rest, _ := strings.Cut(string(info), "\ntty-index:\t")
		number, _, _ := strings.Cut(rest, "\n")
		return number
	}
	before := index()
	if before == "" {
		r.Continue() // to fail as it should, or be refused
		return
	}
	fd, err := unix.Open("/dev/pts/"+before, r.Int(2)&(unix.O_ACCMODE|unix.O_NONBLOCK)|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		r.Return(err)
		return
	}
	defer unix.Close(fd)
	// While this end is open its number cannot pass to another terminal.
	if index() != before {
		r.Return(unix.EIO)
		return
	}
	r.ReturnFile(fd, r.Int(2)&unix.O_CLOEXEC != 0)
}
