package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/testenv/scratch"
)

// First arguments that make the test binary a helper.
const (
	helperProbe        = "probe-namespaces"
	helperUnprivileged = "exec-unprivileged"
)

// runHelper does not return if this process is a helper.
func runHelper() {
	var err error
	switch {
	case len(os.Args) > 1 && os.Args[1] == helperProbe:
		err = mountTmpfs(string(scratch.Current()), 4096)
	case len(os.Args) > 2 && os.Args[1] == helperUnprivileged:
		runtime.LockOSThread()
		if err = unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]); err == nil {
			err = unix.Exec(os.Args[2], os.Args[2:], os.Environ())
		}
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

var probeNamespaces = sync.OnceValue(func() error {
	if os.Getenv(isolatedVar) != "" {
		return nil
	}
	cmd := exec.Command(scratch.Current().Self(), helperProbe)
	cmd.SysProcAttr = isolation()
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w %s", err, output)
	}
	return nil
})

func isolation() *syscall.SysProcAttr {
	if os.Geteuid() == 0 {
		return &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC}
	}
	return &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE},
	}
}

// dropPrivileges keeps an isolated test's capabilities from cmd.
func dropPrivileges(cmd *exec.Cmd) {
	if os.Getenv(isolatedVar) != "" && os.Geteuid() != 0 {
		self := scratch.Current().Self()
		cmd.Path, cmd.Args = self, append([]string{self, helperUnprivileged, cmd.Path}, cmd.Args[1:]...)
	}
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

func mountTmpfs(dir string, size int64) error {
	return os.NewSyscallError("mount", unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%d,mode=755", size)))
}

// MountTmpfs mounts a filesystem of size bytes until the test ends. It is for a
// test that has called Isolate.
func (m *Machine) MountTmpfs(dir string, size int64) {
	m.t.Helper()
	if os.Getenv(isolatedVar) == "" {
		m.t.Fatal("MountTmpfs needs Isolate")
	}
	dir = m.Path(dir)
	m.check(errors.Join(os.MkdirAll(dir, 0o755), mountTmpfs(dir, size)))
	m.t.Cleanup(func() { m.check(unix.Unmount(dir, unix.MNT_DETACH)) })
}
