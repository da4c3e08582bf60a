package host

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/text"
)

// checkRootOnly returns an error if anyone but root could change what an absolute path leads to.
// The answer holds for every user, because under sudo the one who asks is root.
func checkRootOnly(path string) error {
	if parent := filepath.Dir(path); parent != path {
		if err := checkRootOnly(parent); err != nil {
			return err
		}
	}
	var file unix.Stat_t
	if err := unix.Lstat(path, &file); err != nil {
		return fmt.Errorf("%s cannot be examined (%w)", text.Escape(path), err)
	}
	var mount unix.Statfs_t
	if err := unix.Statfs(path, &mount); err != nil {
		return fmt.Errorf("the file system of %s cannot be examined (%w)", text.Escape(path), err)
	}
	var flaw string
	switch {
	case file.Mode&unix.S_IFMT == unix.S_IFLNK:
		// AppArmor matches the resolved path, which is what the kernel reports for a running program.
		flaw = "is a symbolic link"
	case file.Uid != 0:
		flaw = "does not belong to root"
	case file.Mode&0o022 != 0:
		// With an ACL the group's bits are the most that any entry grants. A sticky directory is no
		// better than another: the profile outlives the file.
		flaw = "can be written by others than root"
	case mount.Type == unix.FUSE_SUPER_MAGIC || mount.Flags&unix.ST_NOSUID != 0:
		// Whatever a user mounts is nosuid, and can claim any owner.
		flaw = "is on a FUSE or nosuid mount, which a user may control"
	case os.Geteuid() != 0 && unix.Access(path, unix.W_OK) == nil:
		// A network file system can grant more than the mode shows.
		flaw = "can be written by you"
	default:
		return nil
	}
	return fmt.Errorf("%s %s", text.Escape(path), flaw)
}
