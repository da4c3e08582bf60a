package seccomp

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// One thread that makes call after call is served soonest if it and one receiver hand a CPU back and
// forth. Many threads would be crowded onto that CPU, and are served sooner by a receiver on each.

// callerSample tells the two apart, by how often the latest calls came from another thread than the one before.
type callerSample struct {
	last, calls, switches int
}

const sampleSize = 32

// add reports whether the sample is full.
func (c *callerSample) add(thread int) bool {
	if thread != c.last {
		c.last = thread
		c.switches++
	}
	c.calls++
	return c.calls == sampleSize
}

// adaptTo empties a sample, and reports whether the receiver that took it is still needed.
func (s *server) adaptTo(sample *callerSample) (isNeeded bool) {
	const mostReceivers = 4 // they share the supervisor's locks
	isCrowded := sample.switches > sampleSize*3/4
	*sample = callerSample{}
	spares := s.spares.Load()
	if !isCrowded {
		_ = unix.IoctlSetInt(s.fd, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP) // before Linux 6.6 there is no choice
		return spares == 0 || !s.spares.CompareAndSwap(spares, spares-1)
	}
	_ = unix.IoctlSetInt(s.fd, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, 0)
	if s.receivesBlindly && int(spares)+1 < min(runtime.NumCPU(), mostReceivers) && s.spares.CompareAndSwap(spares, spares+1) {
		s.start()
	}
	return true
}
