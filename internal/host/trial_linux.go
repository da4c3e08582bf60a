package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// trialResult holds the error number of each step of a Trial, or 0.
type trialResult struct {
	Mount, Proc, Overlay, Whiteout unix.Errno
}

// Trial is the half of Examine that runs inside new namespaces. Its argument
// is an empty directory to try an overlay in.
func Trial(args []string, out io.Writer) error {
	if len(args) != 1 || os.Getpid() != 1 {
		return fmt.Errorf("%s is started by `escrow doctor` only", TrialCommand)
	}
	var result trialResult
	result.Mount = errnoOf(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	if result.Mount == 0 {
		result.Proc = errnoOf(unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""))
		if args[0] != "" {
			result.Overlay = errnoOf(mountOverlay(args[0]))
			if result.Overlay == 0 {
				result.Whiteout = errnoOf(remakeDirectory())
			}
		}
	}
	return json.NewEncoder(out).Encode(result)
}

func errnoOf(err error) unix.Errno {
	errno := unix.EIO
	if err == nil {
		return 0
	}
	errors.As(err, &errno)
	return errno
}

func mountOverlay(dir string) error {
	if err := os.Chdir(dir); err != nil {
		return err
	}
	for _, name := range []string{"lower/dir/old", "upper", "work", "merged"} {
		if err := os.MkdirAll(name, 0o700); err != nil {
			return err
		}
	}
	return unix.Mount("overlay", "merged", "overlay", 0, "lowerdir=lower,upperdir=upper,workdir=work,userxattr,volatile")
}

// remakeDirectory needs whiteouts and extended attributes in the upper layer,
// whose absence the mount itself tolerates.
func remakeDirectory() error {
	if err := os.RemoveAll("merged/dir"); err != nil {
		return err
	}
	return os.Mkdir("merged/dir", 0o700)
}

func listenerBusy() bool {
	// Only a process that is behind a filter can have a listener.
	mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	return mode == unix.SECCOMP_MODE_FILTER && trySeccompListener() == unix.EBUSY
}

// tryTracing traces a child in a user namespace, as the keeper would. The child gets only as far as a failed exec.
func tryTracing() error {
	_, err := syscall.ForkExec("", nil, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, Ptrace: true}})
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

func trySeccompListener() (errno unix.Errno) {
	_ = OnSpareThread(func() error { // The filter ends with the thread.
		errno = installListener()
		return nil
	})
	return errno
}

func installListener() unix.Errno {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return errnoOf(err)
	}
	allowAll := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}
	program := unix.SockFprog{Len: 1, Filter: &allowAll}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno == 0 {
		_ = unix.Close(int(listener))
	}
	return errno
}
