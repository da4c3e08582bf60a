package seccomp

import "golang.org/x/sys/unix"

// A pacer chooses how the kernel wakes the callers. One thread that makes call after call is served soonest if it and the
// listener hand one CPU back and forth. But that would crowd many threads onto the same CPU, and leave the others idle.
type pacer struct {
	last     int
	calls    int
	switches int
}

func (p *pacer) note(listener, thread int) {
	const sample = 32
	if thread != p.last {
		p.last = thread
		p.switches++
	}
	if p.calls++; p.calls < sample {
		return
	}
	flags := unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP
	if p.switches > sample*3/4 {
		flags = 0
	}
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, flags) // before Linux 6.6 there is no choice
	p.calls, p.switches = 0, 0
}
