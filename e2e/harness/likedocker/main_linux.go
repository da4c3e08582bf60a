// Command likedocker runs a program behind a seccomp filter that refuses what
// Docker's default profile does of namespaces, mounts and other processes' descriptors.
//
//	likedocker [-listener|-ubuntu|-wsl] PROGRAM ARG...
//
// With -listener the one seccomp listener is taken too. With -wsl it is taken, as in
// WSL2, and nothing is refused. With -ubuntu namespaces can be made, and only what
// needs a capability in them is refused.
// Started under the name escrow, it runs ../real/escrow, with the option that it was built with.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// option is set by the linker for use under the name escrow, where the arguments are not this program's.
var option string

func main() {
	fmt.Fprintln(os.Stderr, "likedocker:", run(os.Args))
	os.Exit(1)
}

func run(args []string) error {
	runtime.LockOSThread()
	program, err := os.Executable()
	if filepath.Base(program) == "escrow" {
		program = filepath.Join(filepath.Dir(program), "..", "real", "escrow")
	} else {
		option = ""
		if args = args[1:]; len(args) > 0 && strings.HasPrefix(args[0], "-") {
			option, args = args[0], args[1:]
		}
		program, err = exec.LookPath(append(args, "")[0])
	}
	if err != nil {
		return err
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	var flags uintptr
	code := filter(newNamespaces)
	switch option {
	case "":
	case "-ubuntu":
		code = filter(0)
	case "-listener":
		flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	case "-wsl":
		code, flags = []unix.SockFilter{{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}}, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	default:
		return fmt.Errorf("unknown option %s", option)
	}
	header := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&header)))
	if errno == unix.EBUSY { // it is taken already, by the likedocker that started this sandbox
		return unix.Exec(program, args, os.Environ())
	} else if errno != 0 {
		return errno
	}
	if flags != 0 { // it is taken for as long as it is open
		if _, err := unix.FcntlInt(listener, unix.F_SETFD, 0); err != nil {
			return err
		}
	}
	return unix.Exec(program, args, os.Environ())
}

const newNamespaces = 0x7e020000

func filter(refusedClones uint32) []unix.SockFilter {
	const (
		load, answer  = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_RET | unix.BPF_K
		equal, anyBit = unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_JMP | unix.BPF_JSET
		number, first = 0, 16 // offsets in seccomp_data
		eperm, enosys = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM), unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	)
	code := []unix.SockFilter{{Code: load, K: number}, {Code: equal, K: unix.SYS_CLONE3, Jf: 1}, {Code: answer, K: enosys}}
	for _, call := range []uint32{
		unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT,
		unix.SYS_FSOPEN, unix.SYS_FSMOUNT, unix.SYS_FSPICK, unix.SYS_MOUNT_SETATTR, unix.SYS_PIDFD_GETFD, unix.SYS_KCMP,
	} {
		code = append(code, unix.SockFilter{Code: equal, K: call, Jf: 1}, unix.SockFilter{Code: answer, K: eperm})
	}
	return append(code, []unix.SockFilter{
		{Code: equal, K: unix.SYS_CLONE, Jf: 3}, {Code: load, K: first}, {Code: anyBit, K: refusedClones, Jf: 1},
		{Code: answer, K: eperm}, {Code: answer, K: unix.SECCOMP_RET_ALLOW},
	}...)
}
