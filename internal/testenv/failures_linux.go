package testenv

import (
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// WithFailingSyncs runs work on a thread on which the kernel answers every fsync with EIO.
func WithFailingSyncs(t testing.TB, work func() error) error {
	t.Helper()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FSYNC, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EIO)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	return onOwnThread(t, work, func() error {
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return err
		}
		program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
			return errno
		}
		return nil
	})
}

// WithoutPrivileges runs work on a thread that has to obey file modes, even if the tests run as root.
func WithoutPrivileges(t testing.TB, work func() error) error {
	t.Helper()
	return onOwnThread(t, work, func() error {
		var none [2]unix.CapUserData
		return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
	})
}

// onOwnThread leaves the thread locked, so that it ends with its restrictions.
func onOwnThread(t testing.TB, work, restrict func() error) (err error) {
	t.Helper()
	restricted := make(chan error)
	go func() {
		runtime.LockOSThread()
		failure := restrict()
		if failure == nil {
			err = work()
		}
		restricted <- failure
	}()
	if failure := <-restricted; failure != nil {
		t.Fatal(failure)
	}
	return err
}
