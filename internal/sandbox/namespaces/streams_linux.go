package namespaces

import (
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/wire"
)

// GuardStreams reopens some streams on a read-only mount: input files, and /dev/null when root runs the sandbox.
// Through the original descriptor a command could change the file's mode and times, which Landlock does not
// restrict. Call done when the command has ended.
func (s *Sandbox) GuardStreams(streams []*os.File) (guarded []*os.File, done func()) {
	guarded = slices.Clone(streams)
	var finishers []func()
	for i, stream := range streams {
		fd := wire.Descriptor(stream)
		var st unix.Stat_t
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		if err != nil || unix.Fstat(fd, &st) != nil {
			continue
		}
		var file *os.File
		switch kind := st.Mode & unix.S_IFMT; {
		case kind == unix.S_IFCHR && st.Rdev == unix.Mkdev(1, 3) && os.Geteuid() == 0:
			if null, err := s.open("/dev/null", uint64(flags&unix.O_ACCMODE)); err == nil {
				file = os.NewFile(uintptr(null), os.DevNull)
				finishers = append(finishers, func() { _ = file.Close() })
			}
		case kind == unix.S_IFREG && flags&unix.O_ACCMODE == unix.O_RDONLY:
			if file = reopenReadOnly(fd, st); file != nil {
				finishers = append(finishers, shareOffset(fd, file))
			}
		}
		if file != nil {
			guarded[i] = file
		}
	}
	return guarded, func() {
		for _, finish := range finishers {
			finish()
		}
	}
}

// reopenReadOnly opens a file again through a read-only mount. It returns nil if it cannot, as for a deleted
// file, whose mode matters to nobody.
func reopenReadOnly(fd int, st unix.Stat_t) (file *os.File) {
	path, ok := sandbox.ReadProcLink(unix.AT_FDCWD, tree.PathOfHandle(fd))
	if !ok || st.Nlink == 0 {
		return nil
	}
	_ = host.OnSpareThread(func() error {
		// The host's own mounts cannot be cloned from here, but a copy of them can.
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return err
		}
		mount, err := clone(unix.AT_FDCWD, path, readOnly)
		if err != nil {
			return err
		}
		defer unix.Close(mount)
		var found unix.Stat_t
		if err := unix.Fstat(mount, &found); err != nil || found.Ino != st.Ino || found.Dev != st.Dev {
			return err
		}
		file, err = os.Open(tree.PathOfHandle(mount))
		return err
	})
	return file
}

// shareOffset seeks file to the offset of original. The function that it returns copies the offset back and closes file.
func shareOffset(original int, file *os.File) func() {
	kept, err := unix.FcntlInt(uintptr(original), unix.F_DUPFD_CLOEXEC, 3)
	if offset, err := unix.Seek(original, 0, io.SeekCurrent); err == nil {
		_, _ = file.Seek(offset, io.SeekStart)
	}
	return func() {
		defer file.Close()
		if err != nil {
			return
		}
		defer unix.Close(kept)
		if offset, err := file.Seek(0, io.SeekCurrent); err == nil {
			_, _ = unix.Seek(kept, offset, io.SeekStart)
		}
	}
}
