package view

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
)

// errRestart is the kernel's ERESTARTSYS. It handles the caller's signal, and then makes the call again or fails it, as the handler asks.
const errRestart = unix.Errno(512)

// openFIFO gives the stage a FIFO of its own in place of the host's, so that nothing passes between the two sides.
func (o *opening) openFIFO(e *entry) error {
	if err := o.checkGrants(e.path); err != nil {
		return err
	}
	switch {
	case isClosed(o.show(e)), accessOf(o.flags) != plan.Read && o.checkWritable(e) != nil:
		return unix.EACCES
	case e.needsCopy():
		return o.copyUp(o.caller, e, false)
	}
	return o.reopenLater(e, o.meetAtFIFO)
}

// meetAtFIFO opens a FIFO, and waits for its other end. Nothing could interrupt an open that waited in the kernel, so this one polls.
func (o *opening) meetAtFIFO(handle int) (fd int, err error) {
	if o.flags&unix.O_NONBLOCK != 0 || o.flags&unix.O_ACCMODE == unix.O_RDWR {
		return o.reopen(handle, o.flags)
	}
	o.caller.mayBlock()
	if o.flags&unix.O_ACCMODE == unix.O_WRONLY {
		err = o.poll(func() (bool, error) {
			fd, err = o.reopen(handle, o.flags|unix.O_NONBLOCK)
			return !errors.Is(err, unix.ENXIO), err
		})
		if err != nil {
			return -1, err
		}
		return fd, unix.SetNonblock(fd, false)
	}
	if fd, err = o.reopen(handle, o.flags|unix.O_NONBLOCK); err != nil {
		return -1, err
	}
	if err := o.awaitWriter(fd); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, unix.SetNonblock(fd, false)
}

func (o *opening) awaitWriter(reader int) error {
	var spare [2]int
	if err := unix.Pipe2(spare[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	defer unix.Close(spare[0])
	defer unix.Close(spare[1])
	return o.poll(func() (bool, error) {
		// tee takes nothing out of the FIFO. It gives 0 only if there is neither data nor a writer.
		if n, err := unix.Tee(reader, spare[1], 1, unix.SPLICE_F_NONBLOCK); n > 0 || errors.Is(err, unix.EAGAIN) {
			return true, nil
		}
		hasBeenAndGone, _ := unix.Poll([]unix.PollFd{{Fd: int32(reader), Events: unix.POLLIN}}, 0)
		return hasBeenAndGone > 0, nil
	})
}

// poll calls try until that is done, or the caller has gone or has a signal to handle.
func (o *opening) poll(try func() (done bool, err error)) error {
	const shortest, longest = 100 * time.Microsecond, 20 * time.Millisecond
	wasPending := false
	for pause := shortest; ; pause = min(2*pause, longest) {
		if done, err := try(); done {
			return err
		}
		time.Sleep(pause)
		status := o.processes.status(o.caller.Thread)
		if state := status.field("State"); state == "" || state[0] == 'Z' {
			return unix.ESRCH
		}
		// A signal to the process that another thread was to take is gone by the next look.
		isPending := (status.number("SigPnd", 16)|status.number("ShdPnd", 16))&^status.number("SigBlk", 16) != 0
		if isPending && wasPending && pause == longest {
			return errRestart
		}
		wasPending = isPending
	}
}
