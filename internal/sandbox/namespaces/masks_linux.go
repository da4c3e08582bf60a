package namespaces

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/sandbox/masklayer"
	"github.com/escrow/escrow/internal/tree"
)

// masks hides the host's files: by the mask layer in the overlays that have it, and by a mount on each path elsewhere.
type masks struct {
	server    *masklayer.Layer
	serverErr error

	layer   *masklayer.Layer // the server, once it is mounted
	mount   int
	layered map[uint64]bool // the IDs of the overlay mounts that have the layer
	mounted map[string]bool // the paths that have a mask of their own
}

// AddMaskLayer mounts the mask layer on dir, which no command may be able to reach. It comes before Build.
// If it fails, the sandbox can still be built, with a mount for each of the plan's masks.
func (s *Sandbox) AddMaskLayer(config masklayer.Config, dir string) error {
	if s.masks.serverErr != nil {
		return s.masks.serverErr
	}
	return s.inMountNamespace(func() error {
		mount, err := s.masks.server.Mount(config)
		if err != nil {
			return err
		}
		// An overlay takes only a layer that is attached.
		if err := unix.MoveMount(mount, "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return mountError("attach the mask layer to", dir, err)
		}
		s.masks.layer, s.masks.mount = s.masks.server, mount
		return nil
	})
}

// open opens what the layer has for one of the host's paths.
func (m *masks) open(path string) (int, error) {
	return unix.Openat(m.mount, "."+path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// hide mounts something that cannot be opened on a path, unless the mask layer hides it.
func (s *Sandbox) hide(mount plan.Mount) error {
	if mount.StandIn && !mount.AboveLayer && s.hasLayer(filepath.Dir(mount.Path)) {
		return nil // looking the file up would have the layer make its stand-in
	}
	target, st, err := s.openTarget(mount.Path)
	if target < 0 {
		return err
	}
	defer unix.Close(target)
	isDir := st.Mode&unix.S_IFMT == unix.S_IFDIR
	if isMountPoint(st) && isReadOnly(target) && isMask(target, st) || s.masks.layered[st.Mnt_id] && !mount.AboveLayer {
		return nil
	}
	s.masks.mounted[mount.Path] = true
	// The layer's own node says who tried to read it, and can be a stand-in.
	if source, ok := s.masks.cloneNode(mount, isDir); ok {
		return coverWith(mount, source, target, nil)
	}
	denied := deniedFile
	if isDir {
		denied = deniedDir
	}
	source, err := clone(s.run, denied, 0)
	return coverWith(mount, source, target, err)
}

// hasLayer reports whether a directory of the sandbox's is in an overlay that has the mask layer.
func (s *Sandbox) hasLayer(dir string) bool {
	target, st, _ := s.openTarget(dir) // the file's own path gives the error again
	if target < 0 {
		return false
	}
	defer unix.Close(target)
	return s.masks.layered[st.Mnt_id]
}

func (m *masks) cloneNode(mount plan.Mount, isDir bool) (source int, ok bool) {
	if m.layer == nil || !m.layer.Hides(mount.Path, isDir) {
		return -1, false
	}
	node, err := m.open(mount.Path)
	if err != nil {
		return -1, false
	}
	defer unix.Close(node)
	source, err = clone(node, "", readOnly)
	return source, err == nil
}

// isMask reports whether a read-only mount is one that hide has made.
func isMask(target int, st unix.Statx_t) bool {
	var fs unix.Statfs_t
	return st.Mode&0o7777 == 0 || unix.Fstatfs(target, &fs) == nil && fs.Type == unix.FUSE_SUPER_MAGIC && fs.Blocks == 0
}

// Reveal takes away the mounts that hide the chosen paths.
func (s *Sandbox) Reveal(chosen func(path string) bool) error {
	return s.inMountNamespace(func() (failures error) {
		for _, path := range slices.Sorted(maps.Keys(s.masks.mounted)) {
			if chosen(path) {
				delete(s.masks.mounted, path)
				failures = errors.Join(failures, s.reveal(path))
			}
		}
		return failures
	})
}

func (s *Sandbox) reveal(path string) error {
	target, st, err := s.openTarget(path)
	if target < 0 {
		return err
	}
	defer unix.Close(target)
	if !isMountPoint(st) || !isMask(target, st) {
		return nil // it went when the host replaced the file
	}
	return mountError("reveal", path, unix.Unmount(tree.PathOfHandle(target), unix.MNT_DETACH))
}

func mountID(fd int) uint64 {
	var st unix.Statx_t
	_ = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &st) // no mount has the ID 0
	return st.Mnt_id
}
