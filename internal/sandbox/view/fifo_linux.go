package view

import (
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
)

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

// meetAtFIFO opens a FIFO, and waits for its other end, or until the caller has a signal to handle.
func (o *opening) meetAtFIFO(handle int) (fd int, err error) {
	if o.flags&unix.O_NONBLOCK != 0 || o.flags&unix.O_ACCMODE == unix.O_RDWR {
		return o.reopen(handle, o.flags)
	}
	o.caller.mayBlock()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread, opened, interrupted := unix.Gettid(), make(chan struct{}), make(chan error)
	go func() { interrupted <- o.interruptOpen(thread, handle, opened) }()
	fd, err = o.reopen(handle, o.flags)
	close(opened)
	interruption := <-interrupted
	if stat, _ := tree.StatOpen(fd); interruption == nil || stat.Type == tree.FIFO {
		return fd, err
	}
	if err == nil {
		_ = unix.Close(fd)
	}
	return -1, interruption
}

// interruptOpen ends a thread's open of a handle if the caller is interrupted. Go has every call restarted
// after a signal, so the handle is first made one on another file, which opens at once.
func (o *opening) interruptOpen(thread, handle int, opened <-chan struct{}) error {
	checks := time.NewTicker(20 * time.Millisecond)
	defer checks.Stop()
	for {
		select {
		case <-opened:
			return nil
		case <-checks.C:
			if err := o.caller.Waiter.Interruption(); err != nil {
				_, _ = unix.Dup3(o.drafts, handle, unix.O_CLOEXEC), unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
				return err
			}
		}
	}
}
