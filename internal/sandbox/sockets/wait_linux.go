package sockets

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// checkInterval is how often a wait looks for what no descriptor reports.
const checkInterval = 50 * time.Millisecond

// errRestart is the kernel's ERESTARTSYS. On its way out to deliver a signal, the
// kernel turns it into EINTR or makes the call again, as the signal's handler has asked.
const errRestart = unix.Errno(512)

func isBlocking(fd int) bool {
	flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return flags&unix.O_NONBLOCK == 0
}

func isReady(fd int, events int16, within time.Duration) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, int(within.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}

// await blocks as the kernel would in a call on the socket fd. It repeats try for as long as that gives EAGAIN,
// until a signal comes or the time in the socket's option is up. Between tries it waits for events or, with none, briefly.
func (c call) await(fd, timeoutOption int, events int16, try func() error) error {
	err := try()
	if !errors.Is(err, unix.EAGAIN) {
		return err
	}
	c.MayBlock()
	left := time.Duration(1<<63 - 1)
	if timeout, err := unix.GetsockoptTimeval(fd, unix.SOL_SOCKET, timeoutOption); err == nil && timeout.Nano() > 0 {
		left = time.Duration(timeout.Nano())
	}
	for start := time.Now(); errors.Is(err, unix.EAGAIN) && time.Since(start) < left; err = try() {
		if events == 0 {
			time.Sleep(time.Millisecond)
		} else if isReady(fd, events, min(checkInterval, left-time.Since(start))+time.Millisecond) && c.Valid() {
			continue
		}
		if !c.Valid() {
			return unix.EINTR
		}
		if err := interruption(c.PID); err != nil {
			return err
		}
	}
	return err
}

// interruption returns the error that ends a thread's call for a signal, or nil if no signal waits.
// The kernel holds back all but the fatal ones while the supervisor has the call.
func interruption(thread int) error {
	status, _ := os.ReadFile(procPath(thread, "status")) // a thread that has gone has no signals
	field := func(name string, base int) uint64 {
		_, rest, _ := strings.Cut(string(status), "\n"+name+":\t")
		text, _, _ := strings.Cut(rest, "\n")
		value, _ := strconv.ParseUint(text, base, 64)
		return value
	}
	own, shared := field("SigPnd", 16)&^field("SigBlk", 16), field("ShdPnd", 16)&^field("SigBlk", 16)
	switch {
	case own != 0, shared != 0 && field("Tgid", 10) == uint64(thread):
		return errRestart
	case shared != 0: // the kernel may have picked another thread, and would then pass errRestart to the program
		return unix.EINTR
	}
	return nil
}
