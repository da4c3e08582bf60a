package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/testenv/scratch"
)

// probe returns the command line on which the test binary tries one thing, and
// prints "ok" or the name of the errno.
func probe(action string, args ...string) []string {
	return append([]string{scratch.Current().Self(), "probe", action}, args...)
}

func init() {
	if len(os.Args) < 3 || os.Args[1] != "probe" {
		return
	}
	err := attempt(os.Args[2], os.Args[3:])
	if errno, ok := errors.AsType[unix.Errno](err); ok && errno != 0 {
		fmt.Println(unix.ErrnoName(errno))
	} else if ok || err == nil {
		fmt.Println("ok")
	} else {
		fmt.Println(err)
	}
	os.Exit(0)
}

func attempt(action string, args []string) error {
	raw := func(number, a, b uintptr) error {
		_, _, errno := unix.Syscall6(number, a, b, 0, 0, 0, 0)
		return errno
	}
	const invalid = ^uintptr(0)
	switch action {
	case "userns":
		cmd := exec.Command("true")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}
		return cmd.Run()
	// These five have invalid arguments, and so do nothing where they are allowed.
	case "mount":
		return raw(unix.SYS_MOUNT, 0, 0)
	case "io_uring":
		return raw(unix.SYS_IO_URING_ENTER, invalid, 0)
	case "bpf":
		return raw(unix.SYS_BPF, invalid, 0)
	case "keyring":
		return raw(unix.SYS_KEYCTL, invalid, 0)
	case "vsock":
		return raw(unix.SYS_SOCKET, unix.AF_VSOCK, invalid)
	case "type":
		for _, key := range []byte(args[0]) {
			if _, _, errno := unix.Syscall(unix.SYS_IOCTL, 0, unix.TIOCSTI, uintptr(unsafe.Pointer(&key))); errno != 0 {
				return errno
			}
		}
		return nil
	case "dial":
		_, err := net.Dial(args[0], args[1])
		return err
	case "dial-own":
		listener, err := net.Listen(args[0], args[1])
		if err != nil {
			return err
		}
		defer listener.Close()
		_, err = net.Dial(args[0], listener.Addr().String())
		return err
	default:
		return errors.New("no such probe")
	}
}

func landlockABI() int {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(abi)
}
