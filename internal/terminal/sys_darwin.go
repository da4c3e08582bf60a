package terminal

import (
	"errors"
	"os/signal"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	getModes = unix.TIOCGETA
	setModes = unix.TIOCSETA
)

// openSlave finds the slave by the minor number that it shares with its master.
func openSlave(master device) (device, error) {
	var stat unix.Stat_t
	err := errors.Join(
		unix.IoctlSetInt(int(master), unix.TIOCPTYGRANT, 0),
		unix.IoctlSetInt(int(master), unix.TIOCPTYUNLK, 0),
		unix.Fstat(int(master), &stat),
	)
	if err != nil {
		return -1, err
	}
	number := strconv.Itoa(int(unix.Minor(uint64(stat.Rdev))))
	name := "/dev/ttys" + strings.Repeat("0", max(0, 3-len(number))) + number
	fd, err := unix.Open(name, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	return device(fd), err
}

func (d device) drain() error { return unix.IoctlSetInt(int(d), unix.TIOCDRAIN, 0) }

// await waits until the device is ready for POLLIN or POLLOUT. It uses select
// because poll does not support terminals here.
func (d device) await(event int16, cancel int, timeout time.Duration) error {
	highest := max(int(d), cancel)
	if highest >= unix.FD_SETSIZE {
		return unix.EMFILE
	}
	for {
		var readable, writable unix.FdSet
		if event == unix.POLLIN {
			readable.Set(int(d))
		} else {
			writable.Set(int(d))
		}
		if cancel != noCancel {
			readable.Set(cancel)
		}
		var limit *unix.Timeval
		if timeout != forever {
			limit = new(unix.NsecToTimeval(timeout.Nanoseconds()))
		}
		switch n, err := unix.Select(highest+1, &readable, &writable, nil, limit); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case n == 0 || cancel != noCancel && readable.IsSet(cancel):
			return errInterrupted
		default:
			return nil
		}
	}
}

// resetSIGTSTP stops listening for SIGTSTP. The runtime goes on catching it.
func resetSIGTSTP() { signal.Reset(unix.SIGTSTP) }

// suspend stops this process, or its whole job, and returns when it is
// continued: at once, if there is no shell to do that. It sends SIGTTIN, because
// the runtime catches SIGTSTP.
func suspend(wholeJob bool) {
	target := unix.Getpid()
	if wholeJob {
		target = 0
	}
	_ = unix.Kill(target, unix.SIGTTIN)
}
