package namespaces

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	noSuidNoDev = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnly    = unix.MOUNT_ATTR_RDONLY | noSuidNoDev
)

func mountError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("mount: %s %s: %w", op, path, err)
}

// newMount creates a detached mount. Each option is "flag" or "key=value".
func newMount(fileSystem string, attributes int, options ...string) (int, error) {
	context, err := unix.Fsopen(fileSystem, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, mountError("open", fileSystem, err)
	}
	defer unix.Close(context)
	for _, option := range options {
		if key, value, ok := strings.Cut(option, "="); ok {
			err = unix.FsconfigSetString(context, key, value)
		} else {
			err = unix.FsconfigSetFlag(context, key)
		}
		if err != nil {
			return -1, mountError("configure", fileSystem+" with "+option, err)
		}
	}
	if err := unix.FsconfigCreate(context); err != nil {
		return -1, mountError("create", fileSystem, err)
	}
	mount, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, attributes)
	return mount, mountError("instantiate", fileSystem, err)
}

// clone copies the mounts at and below dir's path into a detached tree, and adds attributes.
func clone(dir int, path string, attributes uint64) (int, error) {
	flags := uint(unix.AT_RECURSIVE | unix.AT_EMPTY_PATH)
	mount, err := unix.OpenTree(dir, path, flags|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil && attributes != 0 {
		if err = unix.MountSetattr(mount, "", flags, &unix.MountAttr{Attr_set: attributes}); err != nil {
			_ = unix.Close(mount)
		}
	}
	return mount, err
}

// cloneHost clones the mount at a host path. The plan found no symbolic link in the path, and none is followed.
func (s *Sandbox) cloneHost(path string, attributes uint64) (int, error) {
	source, err := s.open(path, unix.O_PATH)
	if err != nil {
		return -1, mountError("open", path, err)
	}
	defer unix.Close(source)
	mount, err := clone(source, "", attributes)
	return mount, mountError("clone", path, err)
}

// attach puts a detached mount on path.
func (s *Sandbox) attach(mount int, path string) error {
	target, err := s.open(path, unix.O_PATH)
	if err == nil {
		defer unix.Close(target)
		err = moveMount(mount, target)
	}
	return mountError("attach", path, err)
}

func moveMount(mount, target int) error {
	return unix.MoveMount(mount, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// MountPoints lists where the host has something mounted.
func MountPoints() ([]string, error) {
	table, err := os.ReadFile("/proc/self/mountinfo")
	var points []string
	for line := range strings.Lines(string(table)) {
		if fields := strings.SplitN(line, " ", 6); len(fields) == 6 {
			points = append(points, unescape(fields[4]))
		}
	}
	return points, err
}

// unescape undoes the octal escapes of mountinfo.
func unescape(field string) string {
	before, after, found := strings.Cut(field, `\`)
	if !found || len(after) < 3 {
		return field
	}
	code, _ := strconv.ParseUint(after[:3], 8, 8)
	return before + string([]byte{byte(code)}) + unescape(after[3:])
}
