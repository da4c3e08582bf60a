package seccomp

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrListenerBusy means that the process is already under a filter with a
// listener, as in WSL2 or another sandbox. The kernel allows only one.
var ErrListenerBusy = errors.New("another program already receives this process's seccomp notifications")

// Install puts the calling thread, and all that it starts, behind the filter.
// The caller has locked the thread and set no_new_privs. With no traps there is
// no listener. After an error nothing was installed.
func Install(traps Traps) (*Listener, error) {
	program, err := compile(runtime.GOARCH, traps)
	if err != nil {
		return nil, err
	}
	return install(program, traps, traps != 0)
}

func install(program []instruction, traps Traps, listens bool) (*Listener, error) {
	if !listens {
		_, err := load(program, 0)
		return nil, err
	}
	wake, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create the seccomp listener's eventfd: %w", err)
	}
	// Since Linux 5.19 a signal need not interrupt a call that is being handled.
	fd, err := load(program, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if errors.Is(err, unix.EINVAL) {
		fd, err = load(program, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	}
	if err != nil {
		unix.Close(wake)
		return nil, err
	}
	// Since Linux 6.6 caller and listener can hand one CPU back and forth.
	_ = unix.IoctlSetInt(fd, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	return &Listener{fd: fd, wake: wake, traps: traps}, nil
}

func load(program []instruction, flags uintptr) (int, error) {
	header := unix.SockFprog{Len: uint16(len(program)), Filter: (*unix.SockFilter)(unsafe.Pointer(&program[0]))}
	// Without SPEC_ALLOW, kernels before 5.16 slow every filtered process down
	// with mitigations that guard it from code in its own address space.
	flags |= unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&header)))
	switch errno {
	case 0:
		return int(fd), nil
	case unix.EBUSY:
		return -1, ErrListenerBusy
	default:
		return -1, fmt.Errorf("install the seccomp filter: %w", errno)
	}
}
