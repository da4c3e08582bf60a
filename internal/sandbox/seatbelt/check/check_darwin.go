package check

import (
	"errors"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

//go:cgo_import_dynamic libc_sandbox_check sandbox_check "/usr/lib/libSystem.B.dylib"
//go:cgo_import_dynamic libc_sandbox_init sandbox_init "/usr/lib/libSystem.B.dylib"

// These are the addresses of jumps to those functions: see check_darwin.s.
var sandboxCheck, sandboxInit uintptr

// This is how x/sys calls libc. It also puts the fourth argument on the stack,
// where a variadic function looks for it on arm64.
//
//go:linkname syscall6 syscall.syscall6
func syscall6(function, a1, a2, a3, a4, a5, a6 uintptr) (r1, r2 uintptr, err syscall.Errno)

//go:uintptrescapes
func call(function, a1, a2, a3, a4 uintptr) (int32, syscall.Errno) {
	result, _, errno := syscall6(function, a1, a2, a3, a4, 0, 0)
	return int32(result), errno
}

func check(pid int, operation string, filter Filter, value string) (allowed bool, _ error) {
	const noReport = 0x40000000
	op, opErr := unix.BytePtrFromString(operation)
	argument, err := unix.BytePtrFromString(value)
	if err := errors.Join(opErr, err); err != nil {
		return false, err
	}
	result, errno := call(sandboxCheck, uintptr(pid), uintptr(unsafe.Pointer(op)), uintptr(filter)|noReport, uintptr(unsafe.Pointer(argument)))
	if result < 0 {
		return false, os.NewSyscallError("sandbox_check", errno)
	}
	return result == 0, nil
}

func apply(profile string) error {
	text, err := unix.BytePtrFromString(profile)
	if err != nil {
		return err
	}
	var complaint *byte
	if result, _ := call(sandboxInit, uintptr(unsafe.Pointer(text)), 0, uintptr(unsafe.Pointer(&complaint)), 0); result != 0 {
		return errors.New("sandbox_init: " + unix.BytePtrToString(complaint))
	}
	return nil
}
