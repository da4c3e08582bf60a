// Package terminal keeps the sandbox off the user's terminal without the
// command or the user noticing, and asks questions that the sandbox cannot answer.
//
//	user's terminal <-> Relay <-> pty <-> command, in its own process group
//	                      ^                  ^
//	                      +-- socketpair --> Monitor, the session's leader
//
// The Relay runs in the launcher. The Monitor runs inside the sandbox and is not
// trusted. The launcher calls Attach with the pty's master, starts the Monitor
// with the Relay's Files, calls Start, and calls Close when the command has ended.
//
// Ask and OpenFullScreen read from the user. They discard earlier input and the
// terminal's replies to queries, because a command can cause both.
//
// The package exists to own the terminal, which the whole process shares. So it uses
// the standard streams directly, and a Relay handles the job-control signals between
// Start and Close. Monitor is the entry point of a process of its own.
package terminal

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/escrow/escrow/internal/wire"
)

// A device is a descriptor of a terminal, or of either end of a pty.
type device int

// forever is a timeout that never passes.
const forever time.Duration = -1

// Present reports whether this process has a controlling terminal, or a
// terminal on one of its three streams.
func Present() bool {
	user, err := openUserTerminal()
	if err == nil {
		user.close()
	}
	return err == nil
}

// openUserTerminal opens the terminal that the streams are on, else the controlling one.
func openUserTerminal() (device, error) {
	stream := device(-1)
	for _, fd := range []device{1, 2, 0} {
		if fd.isTerminal() {
			stream = fd
			break
		}
	}
	if stream < 0 || stream.isControlling() {
		// Opening it again gives a file description that can be non-blocking without affecting the shell's.
		fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err == nil {
			return device(fd), nil
		}
	}
	if stream < 0 {
		return -1, errors.New("there is no terminal")
	}
	fd, err := unix.FcntlInt(uintptr(stream), unix.F_DUPFD_CLOEXEC, 3)
	return device(fd), os.NewSyscallError("dup", err)
}

func (d device) close() { unix.Close(int(d)) }

func (d device) isTerminal() bool { return term.IsTerminal(int(d)) }

func (d device) foregroundGroup() (int, error) {
	group, err := unix.IoctlGetInt(int(d), unix.TIOCGPGRP)
	return int(int32(group)), err
}

// isControlling reports whether the device is this process's controlling terminal.
func (d device) isControlling() bool {
	_, err := d.foregroundGroup()
	return err == nil
}

// inForeground reports whether job control, if there is any, lets us use the
// terminal.
func (d device) inForeground() bool {
	group, err := d.foregroundGroup()
	return err != nil || group == unix.Getpgrp()
}

// awaitForeground has the kernel stop our job until the user brings it to the
// foreground. It reports false when there is no shell left to do that.
func (d device) awaitForeground() bool {
	for !d.inForeground() {
		if err := d.drain(); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	return d.inForeground()
}

func (d device) modes() (*unix.Termios, error) { return unix.IoctlGetTermios(int(d), getModes) }

// setModes keeps what was typed ahead.
func (d device) setModes(modes *unix.Termios) error {
	return unix.IoctlSetTermios(int(d), setModes, modes)
}

// rawInput returns modes in which every typed byte is read at once, unchanged
// and unechoed.
func rawInput(modes unix.Termios) *unix.Termios {
	modes.Iflag &^= unix.BRKINT | unix.PARMRK | unix.ISTRIP | unix.INLCR | unix.IGNCR | unix.ICRNL | unix.IXON
	modes.Lflag &^= unix.ECHO | unix.ECHONL | unix.ICANON | unix.ISIG | unix.IEXTEN
	modes.Cc[unix.VMIN], modes.Cc[unix.VTIME] = 1, 0
	return &modes
}

// errInterrupted is a wait that its timeout or its cancel descriptor ended.
var errInterrupted = errors.New("interrupted")

// read waits for input. At the end of it, the error is os.ErrClosed or EIO.
func (d device) read(buffer []byte, cancel int, timeout time.Duration) (int, error) {
	for {
		if err := d.await(unix.POLLIN, cancel, timeout); err != nil {
			return 0, err
		}
		switch n, err := unix.Read(int(d), buffer); {
		case n > 0:
			return n, nil
		case err == nil:
			return 0, os.ErrClosed
		case !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR):
			return 0, err
		}
	}
}

func (d device) write(data []byte, cancel int) error {
	for len(data) > 0 {
		n, err := unix.Write(int(d), data)
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			n, err = 0, d.await(unix.POLLOUT, cancel, forever)
		}
		if err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

// noCancel is the cancel descriptor of a wait that cannot be cancelled.
const noCancel = -1

// A pump is a goroutine that can be told to stop while it waits on a device.
type pump struct {
	cancel int
	done   chan struct{}
}

// startPump runs work, whose cancel descriptor becomes ready on stop.
func startPump(work func(cancel int)) (*pump, error) {
	ends, err := wire.SocketPair()
	if err != nil {
		return nil, err
	}
	p := &pump{cancel: ends[0], done: make(chan struct{})}
	go func() {
		defer close(p.done)
		defer unix.Close(ends[1])
		work(ends[1])
	}()
	return p, nil
}

// stop returns once the goroutine has. A nil pump is already stopped.
func (p *pump) stop() {
	if p != nil {
		_ = unix.Shutdown(p.cancel, unix.SHUT_RDWR)
		<-p.done
		unix.Close(p.cancel)
	}
}

// InForeground reports whether a question can be asked without stopping the job.
func InForeground() bool { return device(os.Stdin.Fd()).inForeground() }
