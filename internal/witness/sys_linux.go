package witness

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/tree"
)

// rehearseCreate tries to link an O_TMPFILE|O_EXCL file, which can never be given a name. The kernel
// checks the mount, Landlock and the directory's mode first, and only then fails with ENOENT.
func rehearseCreate(path string) error {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err == nil {
		return unix.EEXIST
	} else if !errors.Is(err, unix.ENOENT) {
		return err
	}
	fd, err := unix.Open(dirOf(path), unix.O_TMPFILE|unix.O_EXCL|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return skipError("this file system has no O_TMPFILE, so a create cannot be rehearsed")
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	nameless := tree.PathOfHandle(fd)
	if unix.Stat(nameless, &stat) != nil {
		return skipError("without /proc, a create cannot be rehearsed")
	}
	if err := unix.Linkat(unix.AT_FDCWD, nameless, unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

// rehearseUnlink asks to remove a file as a directory, which fails with
// ENOTDIR only after the same checks as for unlinking it.
func rehearseUnlink(path string) error {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return unix.EISDIR
	}
	if err := unix.Rmdir(path); !errors.Is(err, unix.ENOTDIR) {
		return err
	}
	if stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return unix.EBUSY // the one check that comes later
	}
	return nil
}

func onReadOnlyMount(path string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(path, &fs) == nil && fs.Flags&unix.ST_RDONLY != 0
}

func tracedChild() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Ptrace: true, Pdeathsig: syscall.SIGKILL}
}

// unprivileged runs work without capabilities, as the sandbox runs a command.
func unprivileged(work func()) {
	_ = host.OnSpareThread(func() error {
		var none [2]unix.CapUserData
		_ = unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]) // giving them up cannot fail
		work()
		return nil
	})
}

func isServedStage(path string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(path, &fs) == nil && fs.Fsid.Val == [2]int32{sandbox.StagedFileSystem, sandbox.StagedFileSystem}
}
