package namespaces

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
)

// Cover adds masks, protections and pins to a running sandbox.
func (s *Sandbox) Cover(mounts []plan.Mount) error {
	return s.inMountNamespace(func() error {
		// The overlay may remember that a name did not exist.
		failures := s.refresh()
		for _, mount := range mounts {
			if mount.Kind.Covers() {
				failures = errors.Join(failures, s.attachOrCover(pendingMount{mount, -1}))
			}
		}
		return failures
	})
}

// cover applies one protection or pin, unless it is already in place.
func (s *Sandbox) cover(mount plan.Mount) error {
	target, st, err := s.openTarget(mount.Path)
	if target < 0 {
		return err
	}
	defer unix.Close(target)
	switch {
	case isMountPoint(st) && (mount.Kind == plan.Pin || isReadOnly(target) && (s.View != nil || isMask(target, st))):
		return nil
	case mount.Kind == plan.Pin:
		return mountError("pin", mount.Path, s.pin(target))
	}
	source, err := clone(target, "", readOnly)
	return coverWith(mount, source, target, err)
}

// openTarget opens what is to be covered. It returns -1 and no error if the sandbox has nothing there, or cannot get there.
func (s *Sandbox) openTarget(path string) (target int, st unix.Statx_t, err error) {
	target, err = s.open(path, unix.O_PATH)
	if tree.Missing(err) || errors.Is(err, unix.EACCES) && s.masks.layer != nil {
		return -1, st, nil
	} else if err != nil {
		return -1, st, mountError("open", path, err)
	}
	if err := unix.Statx(target, "", unix.AT_EMPTY_PATH, unix.STATX_TYPE|unix.STATX_MODE|unix.STATX_MNT_ID, &st); err != nil {
		_ = unix.Close(target)
		return -1, st, mountError("examine", path, err)
	}
	return target, st, nil
}

// coverWith attaches source, which err says could not be made.
func coverWith(mount plan.Mount, source, target int, err error) error {
	if err == nil {
		defer unix.Close(source)
		err = moveMount(source, target)
	}
	if errors.Is(err, unix.ENOENT) {
		return nil // removed meanwhile; the watcher reports what replaces it
	}
	return mountError(string(mount.Kind), mount.Path, err)
}

func isMountPoint(st unix.Statx_t) bool { return st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 }

// pin makes a directory a mount point, which cannot be renamed. A mount on the
// directory's own path would stop files from being moved in and out, so it is
// made on a second view of the directory, where no command can look.
func (s *Sandbox) pin(dir int) error {
	for _, source := range []struct {
		dir  int
		path string
	}{{dir, ""}, {s.run, deniedDir}} {
		mount, err := clone(source.dir, source.path, readOnly)
		if err != nil {
			return err
		}
		err = s.attach(mount, "/run/"+pinStack)
		_ = unix.Close(mount)
		if err != nil {
			return err
		}
	}
	return nil
}

func isReadOnly(fd int) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && fs.Flags&unix.ST_RDONLY != 0
}

// Detach takes away the overlay at path, so that the directory under it can be removed.
func (s *Sandbox) Detach(path string) error {
	return s.inMountNamespace(func() error {
		overlay, ok := s.overlays[path]
		if !ok {
			return nil
		}
		delete(s.overlays, path)
		defer unix.Close(overlay)
		return mountError("detach", path, unix.Unmount(tree.PathOfHandle(overlay), unix.MNT_DETACH))
	})
}

// Refresh makes the sandbox look up the host's names again.
func (s *Sandbox) Refresh() error { return s.inMountNamespace(s.refresh) }

// refresh reconfigures each overlay. Even with no change, that drops the names that the overlay has cached.
func (s *Sandbox) refresh() error {
	if layer := s.masks.layer; layer != nil {
		if layer.IsCrowded() {
			if err := errors.Join(s.dropCachedNames(), dropCachedNames(s.masks.mount)); err != nil {
				return err
			}
		}
		layer.Refresh()
	}
	return s.dropCachedNames()
}

func (s *Sandbox) dropCachedNames() error {
	for _, overlay := range s.overlays {
		if err := dropCachedNames(overlay); err != nil {
			return err
		}
	}
	return nil
}

func dropCachedNames(mount int) error {
	context, err := unix.Fspick(mount, "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err == nil {
		err = unix.FsconfigReconfigure(context)
		_ = unix.Close(context)
	}
	return mountError("refresh", "an overlay", err)
}
