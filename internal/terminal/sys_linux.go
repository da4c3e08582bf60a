package terminal

import (
	"errors"
	"os/signal"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	getModes = unix.TCGETS
	setModes = unix.TCSETS
)

// openSlave goes through the master, since the slave's path is in the sandbox.
func openSlave(master device) (device, error) {
	if err := unix.IoctlSetPointerInt(int(master), unix.TIOCSPTLCK, 0); err != nil {
		return -1, err
	}
	fd, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
	if errno != 0 {
		return -1, errno
	}
	return device(fd), nil
}

func (d device) drain() error { return unix.IoctlSetInt(int(d), unix.TCSBRK, 1) }

// await waits until the device is ready for POLLIN or POLLOUT.
func (d device) await(event int16, cancel int, timeout time.Duration) error {
	milliseconds := -1
	if timeout != forever {
		milliseconds = int(timeout.Milliseconds())
	}
	fds := []unix.PollFd{{Fd: int32(d), Events: event}, {Fd: int32(cancel), Events: unix.POLLIN}}
	for {
		switch n, err := unix.Poll(fds, milliseconds); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case n == 0 || fds[1].Revents != 0:
			return errInterrupted
		default:
			return nil
		}
	}
}

// resetSIGTSTP gives SIGTSTP its default action back. signal.Reset would
// leave the runtime's handler in place, which swallows it.
func resetSIGTSTP() {
	signal.Ignore(unix.SIGTSTP)
	var defaultAction [4]uint64
	const maskSize = 8
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTSTP), uintptr(unsafe.Pointer(&defaultAction)), 0, maskSize, 0, 0)
}

// suspend stops this process, or its whole job, and returns when it is
// continued: at once, if there is no shell to do that.
func suspend(wholeJob bool) {
	resetSIGTSTP()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// Any thread may take the job's signal while this one runs on, so this thread
	// sends itself a second one, blocked until both are sent. SIGCONT discards
	// whichever was not used.
	var blocked, before unix.Sigset_t
	blocked.Val[0] = 1 << (unix.SIGTSTP - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &before)
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), unix.SIGTSTP)
	if wholeJob {
		_ = unix.Kill(0, unix.SIGTSTP)
	}
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
}
