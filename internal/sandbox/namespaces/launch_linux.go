package namespaces

import (
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Launch returns the attributes with which to start the sandbox's PID 1, and the arguments that it must pass to New.
func Launch() (attributes *syscall.SysProcAttr, args []string) {
	attributes = &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWIPC}
	// Ambient capabilities survive the exec although the user keeps their own uid.
	attributes.AmbientCaps = []uintptr{
		unix.CAP_SYS_ADMIN, unix.CAP_SYS_CHROOT, unix.CAP_SETPCAP, // to set up the sandbox
		unix.CAP_DAC_OVERRIDE, unix.CAP_DAC_READ_SEARCH, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_CHOWN, // to copy up and record
		unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE, unix.CAP_SYS_PTRACE,
	}
	uid, gid := os.Geteuid(), os.Getegid()
	if uid == 0 {
		attributes.UidMappings, attributes.GidMappings = idMapForRoot(uid, "/proc/self/uid_map"), idMapForRoot(gid, "/proc/self/gid_map")
		return attributes, nil
	}
	// The child writes its own ID maps, in New. It needs nothing from its parent
	// before the exec, so it can be started with vfork, which copies no memory.
	attributes.Cloneflags |= unix.CLONE_VM | unix.CLONE_VFORK
	return attributes, []string{strconv.Itoa(uid), strconv.Itoa(gid)}
}

func mapOwnIDs(args []string) error {
	if len(args) != 2 {
		return nil
	}
	identity := func(id string) string { return id + " " + id + " 1" }
	for _, file := range [][2]string{{"uid_map", identity(args[0])}, {"setgroups", "deny"}, {"gid_map", identity(args[1])}} {
		if err := os.WriteFile("/proc/self/"+file[0], []byte(file[1]), 0); err != nil {
			return err
		}
	}
	return nil
}

// idMapForRoot maps every id that root has to itself, so that any file can be
// staged. A root without the capabilities for that maps only its own.
func idMapForRoot(own int, mapFile string) (ranges []syscall.SysProcIDMap) {
	const needed = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	var sets [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	file, err := os.Open(mapFile)
	if err != nil || sets[0].Effective&needed != needed {
		_ = file.Close()
		return []syscall.SysProcIDMap{{ContainerID: own, HostID: own, Size: 1}}
	}
	defer file.Close()
	for {
		var first, outside, size int
		if _, err := fmt.Fscan(file, &first, &outside, &size); err != nil {
			return ranges
		}
		ranges = append(ranges, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: size})
	}
}
