package sandbox

import (
	"errors"
	"fmt"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox/seccomp"
)

// platformFaultSignal is the signal that crashes a Go program on this system only. SwallowSignals lists the common ones.
const platformFaultSignal = unix.SIGSTKFLT

// Trapping is how a command's calls are observed.
type Trapping struct {
	Traps seccomp.Traps
	// Serve is started on the traps' listener before the first exec, which it must answer.
	Serve func(*seccomp.Listener)
}

// Confine drops the calling thread's capabilities, sets no_new_privs, and applies the Landlock rules unless they are nil.
func Confine(rules *Ruleset, logDenials bool) error {
	const auditABI = 7
	if err := DropCapabilities(); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	// Landlock and seccomp both insist on this.
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("set no_new_privs: %w", err)
	}
	if rules == nil {
		return nil
	}
	var flags uint32
	if logDenials && rules.abi >= auditABI {
		flags = ll.FlagRestrictSelfLogNewExecOn
	}
	if err := ll.LandlockRestrictSelf(rules.fd, flags); err != nil {
		return fmt.Errorf("apply Landlock: %w", err)
	}
	return nil
}

// DropCapabilities empties the calling thread's capability sets.
func DropCapabilities() error {
	// With an empty bounding set, not even uid 0 regains a capability at exec.
	// A thread that may not empty the set (EPERM) relies on no_new_privs instead.
	for capability := uintptr(0); ; capability++ {
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		pastLast := errors.Is(err, unix.EINVAL) && capability > unix.CAP_SETFCAP
		if errors.Is(err, unix.EPERM) || pastLast {
			break
		}
		if err != nil {
			return err
		}
	}
	var none [2]unix.CapUserData
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
}
