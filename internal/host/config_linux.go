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
type machineConfig struct{ root fs.FS }

func thisMachine() machineConfig { return machineConfig{os.DirFS("/")} }

// read returns a small file's text, or "" if there is none.
func (s machineConfig) read(path string) string {
	data, _ := fs.ReadFile(s.root, path)
	return strings.TrimSpace(string(data))
}

func (s machineConfig) sysctl(name string) string {
	return s.read("proc/sys/" + strings.ReplaceAll(name, ".", "/"))
}

func (s machineConfig) container() string {
	if _, err := fs.Stat(s.root, ".dockerenv"); err == nil {
		return "docker"
	}
	if _, err := fs.Stat(s.root, "run/.containerenv"); err == nil {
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

func setSysctl(name, value string) string {
	return fmt.Sprintf("echo %s=%s | sudo tee -a /etc/sysctl.d/60-escrow.conf && sudo sysctl --system", name, value)
}

// namespaceFix names the setting that keeps program from making namespaces or
// mounting in them, and how to change it. It is "" if none is found.
func (s machineConfig) namespaceFix(program string, root bool) string {
	for _, kind := range []string{"user", "mnt", "pid", "ipc", "net"} {
		if name := "user.max_" + kind + "_namespaces"; s.sysctl(name) == "0" {
			return "namespaces are turned off; turn them on with: " + setSysctl(name, "15000")
		}
	}
	if name := "kernel.unprivileged_userns_clone"; !root && s.sysctl(name) == "0" {
		return "user namespaces are reserved for root; allow them with: " + setSysctl(name, "1")
	}
	switch container := s.container(); container {
	case "", "wsl":
	case "docker":
		return "Docker's defaults forbid namespaces and mounts; start the container with: " +
			"--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
	case "podman":
		return "Podman's defaults forbid mounting /proc; start the container with: --security-opt unmask=ALL --security-opt label=disable"
	case "kubernetes":
		return "give the pod hostUsers: false, and the container procMount: Unmasked with seccompProfile and appArmorProfile of type Unconfined"
	default:
		return "allow nested namespaces in this " + container + " container (LXD and Incus: security.nesting=true)"
	}
	if s.appArmorRestricts(root) {
		return appArmorFix(program)
	}
	if s.hasSeccompFilter() {
		return "a seccomp filter already confines this process (another sandbox, or a service with RestrictNamespaces=); start escrow outside it"
	}
	return ""
}

// appArmorRestricts reports whether Ubuntu's restriction on user namespaces applies.
// It is false in a container, whose own restrictions are met first.
func (s machineConfig) appArmorRestricts(root bool) bool {
	container := s.container()
	return !root && (container == "" || container == "wsl") && s.sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1"
}

func appArmorFix(program string) string {
	return fmt.Sprintf(`AppArmor lets only programs with a profile use user namespaces; to give escrow one, paste:
sudo tee /etc/apparmor.d/escrow <<'END'
abi <abi/4.0>,
profile escrow %q flags=(unconfined) {
  userns,
}
END
sudo apparmor_parser -r /etc/apparmor.d/escrow`, program)
}

func thisProgram() string {
	program, _ := os.Executable()
	return cmp.Or(program, "/usr/local/bin/escrow")
}

const (
	loadOverlayFix = "load the overlay file system with: sudo modprobe overlay"
	moveStateFix   = "set ESCROW_STATE_DIR to a directory on ext4, XFS or Btrfs: NFS, eCryptfs, FAT and overlayfs cannot hold staged files. Linux 5.11 or later is needed"
	listenerFix    = "another supervisor holds the one seccomp listener that a process can have (WSL2's mirrored networking is one); start escrow outside it"
)

// ExplainLaunchFailure attaches the likely fix to an error from making the
// sandbox's namespaces or mounts. An error that has a fix already keeps it.
func ExplainLaunchFailure(err error) error {
	if err == nil || hint.Of(err) != "" {
		return err
	}
	return hint.Wrap(err, "%s", launchFix(err, thisMachine().namespaceFix(thisProgram(), os.Geteuid() == 0)))
}

func launchFix(err error, namespaceFix string) string {
	// An error that crossed from another process keeps only its text.
	is := func(errno syscall.Errno) bool {
		return errors.Is(err, errno) || strings.Contains(err.Error(), errno.Error())
	}
	mentions := func(word string) bool { return strings.Contains(err.Error(), word) }
	switch {
	case mentions("overlay") && is(syscall.ENODEV):
		return loadOverlayFix
	case mentions("overlay") && (is(syscall.EINVAL) || is(syscall.EOPNOTSUPP)):
		return moveStateFix
	case mentions("seccomp") && is(syscall.EBUSY):
		return listenerFix
	case namespaceFix != "" && (is(syscall.EPERM) || is(syscall.EACCES) || is(syscall.ENOSPC) || is(syscall.EINVAL)):
		return namespaceFix
	}
	return "`escrow doctor` tries each thing that a run needs, and says how to fix it"
}
