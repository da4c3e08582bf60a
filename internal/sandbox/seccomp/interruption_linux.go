package seccomp

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// errRestart is the kernel's ERESTARTSYS. On its way out to deliver a signal, the
// kernel turns it into EINTR or makes the call again, as the signal's handler has asked.
const errRestart = unix.Errno(512)

// Interruption returns the error that ends the call because its thread has gone or has a signal to handle, or nil.
// The kernel holds back all but the fatal ones while the supervisor has the call.
func (r *Request) Interruption() error {
	if !r.Valid() {
		return unix.EINTR
	}
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(r.PID) + "/status") // a thread that has gone has no signals
	field := func(name string, base int) uint64 {
		_, rest, _ := strings.Cut(string(status), "\n"+name+":\t")
		text, _, _ := strings.Cut(rest, "\n")
		value, _ := strconv.ParseUint(text, base, 64)
		return value
	}
	own, shared := field("SigPnd", 16)&^field("SigBlk", 16), field("ShdPnd", 16)&^field("SigBlk", 16)
	switch {
	case own != 0, shared != 0 && field("Tgid", 10) == uint64(r.PID):
		return errRestart
	case shared != 0: // the kernel may have picked another thread, and would then pass errRestart to the program
		return unix.EINTR
	}
	return nil
}
