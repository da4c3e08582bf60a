package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Keeper is a handle on a sandbox's keeper. Unlike a pid, it never comes to mean another process.
type Keeper struct{ pidfd int }

// FindKeeper returns the keeper of a launcher that the caller started, has not
// waited for, and that began its session. The caller closes it.
func FindKeeper(launcher int) (Keeper, error) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", launcher))
	var children []string
	for _, list := range lists {
		data, _ := os.ReadFile(list) // a thread may have ended
		children = append(children, strings.Fields(string(data))...)
	}
	pid, err := strconv.Atoi(strings.Join(children, " "))
	if err != nil || pid <= 1 {
		return Keeper{}, fmt.Errorf("the launcher %d has the children %v, and not one keeper", launcher, children)
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return Keeper{}, err
	}
	// The pid could have been used again before the handle was opened.
	if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)); !strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", launcher)) {
		unix.Close(pidfd)
		return Keeper{}, fmt.Errorf("process %d is no longer a child of the launcher %d", pid, launcher)
	}
	return Keeper{pidfd}, nil
}

// Kill sends the keeper SIGKILL, unless it has ended.
func (k Keeper) Kill() error {
	if err := unix.PidfdSendSignal(k.pidfd, unix.SIGKILL, nil, 0); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}

// Wait waits for the keeper's end.
func (k Keeper) Wait() error {
	if !eventually(func() bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(k.pidfd), Events: unix.POLLIN}}, 100)
		return ready > 0
	}) {
		return errors.New("waited in vain for the keeper's end")
	}
	return nil
}

// Close releases the handle.
func (k Keeper) Close() { unix.Close(k.pidfd) }

// KillKeeper ends the session as a crash does. The shell must be the run that began it.
func (l Live) KillKeeper() {
	helper(l.t)()
	keeper, err := FindKeeper(l.PID())
	if err != nil {
		l.t.Fatalf("%v", err)
	}
	defer keeper.Close()
	if err := errors.Join(keeper.Kill(), keeper.Wait()); err != nil {
		l.t.Fatalf("%v", err)
	}
	l.Wait().Want(125)
}
