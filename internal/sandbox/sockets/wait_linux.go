package sockets

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// checkInterval is how often a wait looks for what no descriptor reports.
const checkInterval = 50 * time.Millisecond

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
		if err := c.Interruption(); err != nil {
			return err
		}
	}
	return err
}
