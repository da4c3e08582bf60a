package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/escrow/escrow/internal/hint"
)

// machineConfig reads a machine's configuration from its root directory.
type machineConfig struct {
	root          fs.FS
	program       string // the path of escrow, with no link in it
	checkRootOnly func(path string) error
}

func thisMachine() machineConfig {
	program, _ := os.Executable() // without it, checkRootOnly refuses
	return machineConfig{os.DirFS("/"), cmp.Or(program, "/proc/self/exe"), checkRootOnly}
}

func (s machineConfig) exists(path string) bool {
	_, err := fs.Lstat(s.root, path)
	return err == nil
}

// read returns a small file's text, or "" if there is none.
func (s machineConfig) read(path string) string {
	data, _ := fs.ReadFile(s.root, path)
	return strings.TrimSpace(string(data))
}

func (s machineConfig) sysctl(name string) string {
	return s.read("proc/sys/" + strings.ReplaceAll(name, ".", "/"))
}

func (s machineConfig) container() string {
	if s.exists(".dockerenv") {
		return "docker"
	}
	if s.exists("run/.containerenv") {
		return "podman"
	}
	if strings.Contains(s.read("proc/1/cgroup"), "kubepods") {
		return "kubernetes"
	}
	return s.read("run/systemd/container")
}

func (s machineConfig) hasSeccompFilter() bool {
	return strings.Contains(s.read("proc/self/status"), "Seccomp:\t2")
}

// ownsKernel reports whether the kernel's settings are this machine's to change, and not a container host's.
func (s machineConfig) ownsKernel() bool {
	container := s.container()
	return container == "" || container == "wsl"
}

// sysctlFix gives kernel settings a value, now and at each boot.
func (s machineConfig) sysctlFix(action string, value int, names ...string) fix {
	var settings, commands []string
	for _, name := range names {
		setting := fmt.Sprintf("%s=%d", name, value)
		settings = append(settings, setting)
		// The last file by name wins, and the one with the old value may be 99-sysctl.conf.
		commands = append(commands, "sysctl -w "+setting, "mkdir -p /etc/sysctl.d", fmt.Sprintf("echo %s >/etc/sysctl.d/zz-escrow-%s.conf", setting, name))
	}
	if !s.ownsKernel() {
		return fix{advice: fmt.Sprintf("to %s, run this on the container's host: sysctl -w %s", action, strings.Join(settings, " "))}
	}
	return runnable(action, commands...)
}

// moduleFix loads a kernel module, now and at each boot.
func (s machineConfig) moduleFix(name string) fix {
	if !s.ownsKernel() {
		return fix{advice: "run this on the container's host: modprobe " + name}
	}
	return runnable("load the module "+name, "modprobe "+name, "mkdir -p /etc/modules-load.d", fmt.Sprintf("echo %s >/etc/modules-load.d/escrow-%[1]s.conf", name))
}

// namespaceFix changes the setting that keeps escrow from making namespaces or
// mounting in them. It is empty if no such setting is found.
func (s machineConfig) namespaceFix(root bool) fix {
	var turnedOff []string
	for _, kind := range []string{"user", "mnt", "pid", "ipc", "net"} {
		if name := "user.max_" + kind + "_namespaces"; s.sysctl(name) == "0" {
			turnedOff = append(turnedOff, name)
		}
	}
	if len(turnedOff) > 0 {
		return s.sysctlFix("turn namespaces on for every program", 15000, turnedOff...)
	}
	if forUsers := s.ordinaryUserFix(); !root && forUsers.advice != "" {
		return forUsers
	}
	if !s.ownsKernel() {
		return fix{advice: s.containerAdvice()}
	}
	if s.hasSeccompFilter() {
		return fix{advice: "a seccomp filter already confines this process (another sandbox, or a service with RestrictNamespaces=); start escrow outside it"}
	}
	return fix{}
}

// ordinaryUserFix changes the setting that reserves user namespaces for root. It is empty if there is none.
func (s machineConfig) ordinaryUserFix() fix {
	if name := "kernel.unprivileged_userns_clone"; s.sysctl(name) == "0" {
		return s.sysctlFix("allow user namespaces for every user and program", 1, name)
	}
	if s.appArmorRestricts() {
		return s.appArmorFix()
	}
	return fix{}
}

func (s machineConfig) containerAdvice() string {
	switch container := s.container(); container {
	case "docker":
		// Ubuntu's restriction is on exactly the processes that have no profile.
		appArmor := "unconfined"
		if s.appArmorRestrictionIsOn() {
			appArmor = "PROFILE"
		}
		return "Docker's defaults forbid namespaces and mounts; start the container with --security-opt seccomp=FILE --security-opt apparmor=" + appArmor +
			" --security-opt systempaths=unconfined. Each weakens the container: escrow's docs/namespaces.md says how, and has the profiles"
	case "podman":
		return "Podman's defaults forbid mounting /proc; start the container with: --security-opt unmask=ALL --security-opt label=disable"
	case "kubernetes":
		return "give the pod hostUsers: false, and the container procMount: Unmasked with seccompProfile and appArmorProfile of type Unconfined"
	default:
		return "allow nested namespaces in this " + container + " container (LXD and Incus: security.nesting=true)"
	}
}

const (
	moveStateFix = "set ESCROW_STATE_DIR to a directory on ext4, XFS or Btrfs: NFS, eCryptfs, FAT and overlayfs cannot hold staged files. Linux 5.11 or later is needed"
	listenerFix  = "another supervisor holds the one seccomp listener that a process can have (WSL2's mirrored networking is one); start escrow outside it"
	tracingFix   = "start escrow outside any debugger, with kernel.yama.ptrace_scope below 3, or use --isolation landlock"
)

// ExplainLaunchFailure attaches the likely fix to an error from making the
// sandbox's namespaces or mounts. An error that has a fix already keeps it.
func ExplainLaunchFailure(err error) error {
	if err == nil || hint.Of(err) != "" {
		return err
	}
	return hint.Wrap(err, "%s", thisMachine().launchAdvice(err, os.Geteuid() == 0))
}

func (s machineConfig) launchAdvice(err error, root bool) string {
	namespaceFix := s.namespaceFix(root).advice
	// An error that crossed from another process keeps only its text.
	is := func(errno syscall.Errno) bool {
		return errors.Is(err, errno) || strings.Contains(err.Error(), errno.Error())
	}
	mentions := func(word string) bool { return strings.Contains(err.Error(), word) }
	switch {
	case mentions("overlay") && is(syscall.ENODEV):
		return s.moduleFix("overlay").advice
	case mentions("overlay") && (is(syscall.EINVAL) || is(syscall.EOPNOTSUPP)):
		return moveStateFix
	case mentions("seccomp") && is(syscall.EBUSY):
		return listenerFix
	case namespaceFix != "" && (is(syscall.EPERM) || is(syscall.EACCES) || is(syscall.ENOSPC) || is(syscall.EINVAL)):
		return namespaceFix
	}
	return "`escrow doctor` tries each thing that a run needs, and says how to fix it"
}
