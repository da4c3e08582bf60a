package namespaces

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
)

// Overlay is one mount of the stage. With no Upper it shows the host's Path read-only.
type Overlay struct {
	Path               string
	Lower, Upper, Work string
	// Split allows a read-only mount instead, if Lower cannot be overlaid.
	Split bool
}

// Contents is what a sandbox is built from.
type Contents struct {
	Plan     *plan.Plan
	Overlays []Overlay // in place of the plan's Stage mounts, parents first
	// Files returns contents by path. Each replaces the host's file, or is made below RunDir.
	Files func() map[string][]byte
	// RuntimeDir, if it is below /run, is made empty and writable.
	RuntimeDir string
	// Listen binds the socket that will be StepSocket.
	Listen func(path string) error
}

// OverlayError reports that the kernel refused an overlay.
type OverlayError struct{ error }

func (e OverlayError) Unwrap() error { return e.error }

// pendingMount is a mount that is yet to be attached. source is a detached mount, or -1 for a mask, protection or pin.
type pendingMount struct {
	plan.Mount
	source int
}

// Build turns the sandbox's copy of the host's mounts into what contents describes.
func (s *Sandbox) Build(contents Contents) error {
	s.plan = contents.Plan
	// Every source mount is made before any is attached: afterwards the host is read-only and partly covered.
	var system systemMounts
	prepared := make(chan error, 1)
	go func() {
		err := host.OnSpareThread(func() (err error) {
			if err = s.enterMountNamespace(); err == nil {
				system, err = s.prepareSystemMounts(contents)
			}
			return err
		})
		s.SwallowSignals()
		prepared <- err
	}()
	return s.inMountNamespace(func() (err error) {
		if s.root, err = unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
			return mountError("open", "/", err)
		}
		pending, err := s.prepareMounts(contents)
		if err = errors.Join(err, <-prepared); err != nil {
			return err
		}
		s.grantOwnSockets(pending)
		if err := unix.MountSetattr(s.root, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: readOnly}); err != nil {
			return mountError("make read-only", "/", err)
		}
		if err := s.attachSystem(system); err != nil {
			return err
		}
		for _, p := range pending {
			if err := s.attachOrCover(p); err != nil {
				return err
			}
		}
		if err := s.replaceFiles(system.replaced); err != nil {
			return err
		}
		s.keepGrantedFilesOpen()
		s.View, err = tree.Open("/")
		return err
	})
}

// keepGrantedFilesOpen keeps each granted regular file open for the life of the sandbox. A Landlock rule is tied to an
// inode. An overlay that has dropped a name from its cache makes a new inode if the file was copied up or has
// another name, and the rule would not apply to that one.
func (s *Sandbox) keepGrantedFilesOpen() {
	for _, grant := range s.plan.Grants {
		var st unix.Stat_t
		if unix.Lstat(grant.Path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG {
			_, _ = s.open(grant.Path, unix.O_PATH) // the ruleset reports what cannot be opened
		}
	}
}

// prepareMounts returns the plan's mounts and the stage's, parents first.
func (s *Sandbox) prepareMounts(contents Contents) (pending []pendingMount, err error) {
	// Deepest first, or the kernel logs that each upper layer lies in one that is in use.
	for _, overlay := range slices.Backward(contents.Overlays) {
		p, err := s.overlaySource(overlay)
		if err != nil {
			return nil, err
		}
		pending = append(pending, p)
	}
	for _, mount := range contents.Plan.Mounts {
		p := pendingMount{mount, -1}
		switch mount.Kind {
		case plan.Stage:
			continue
		case plan.Pass:
			p.source, err = s.cloneHost(mount.Path, noSuidNoDev)
		case plan.Share, plan.Socket:
			p.source, err = s.cloneHost(mount.Path, readOnly)
		case plan.Device:
			p.source, err = s.cloneHost(mount.Path, deviceAttributes)
		case plan.Protect, plan.Pin, plan.Mask:
		}
		if err != nil {
			return nil, err
		}
		pending = append(pending, p)
	}
	slices.SortStableFunc(pending, func(a, b pendingMount) int { return tree.Compare(a.Path, b.Path) })
	return pending, nil
}

func (s *Sandbox) overlaySource(overlay Overlay) (p pendingMount, err error) {
	p.Mount = plan.Mount{Kind: plan.Stage, Path: overlay.Path, Dir: true}
	if overlay.Upper != "" {
		p.source, err = newOverlay(overlay)
		if err == nil {
			s.overlays[overlay.Path] = p.source
			return p, nil
		}
		if !overlay.Split || errors.Is(err, unix.ENOSPC) {
			return p, OverlayError{fmt.Errorf("staging %s: %w", overlay.Path, err)}
		}
	}
	p.Kind = plan.Share
	p.source, err = s.cloneHost(overlay.Path, readOnly)
	return p, err
}

func newOverlay(overlay Overlay) (int, error) {
	// Unmounting any but a volatile overlay would sync the whole disk.
	options := []string{"userxattr", "volatile", "index=off", "metacopy=off"}
	for _, dir := range [][2]string{{"lowerdir", overlay.Lower}, {"upperdir", overlay.Upper}, {"workdir", overlay.Work}} {
		// By descriptor, since a path may be long or hold commas and colons.
		fd, err := unix.Open(dir[1], unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return -1, mountError("open", dir[1], err)
		}
		defer unix.Close(fd)
		options = append(options, dir[0]+"=/proc/thread-self/fd/"+strconv.Itoa(fd))
	}
	mount, err := newMount("overlay", noSuidNoDev, options...)
	if err != nil {
		return -1, err
	}
	// An overlay that cannot make its work directory is mounted read-only, without an error.
	var fs unix.Statfs_t
	if err := unix.Fstatfs(mount, &fs); err != nil || fs.Flags&unix.ST_RDONLY != 0 {
		return -1, mountError("write to", overlay.Work, errors.Join(err, unix.ENOSPC))
	}
	return mount, nil
}

// grantOwnSockets lets one command connect to the sockets of another in staged directories. No host socket is
// reachable through an overlay. But a Landlock right also covers the mounts below its directory, so an overlay
// with a host mount below it gets no grant.
func (s *Sandbox) grantOwnSockets(pending []pendingMount) {
	for _, staged := range pending {
		showsHost := func(p pendingMount) bool {
			return (p.Kind == plan.Pass || p.Kind == plan.Share) && tree.Within(p.Path, staged.Path)
		}
		if staged.Kind == plan.Stage && !slices.ContainsFunc(pending, showsHost) {
			s.builtinGrants = append(s.builtinGrants, plan.Grant{Path: staged.Path, Access: plan.Connect})
		}
	}
}

// attachOrCover attaches a mount at its path, or covers the path if the mount has no source.
func (s *Sandbox) attachOrCover(p pendingMount) error {
	if p.source < 0 {
		return s.cover(p.Mount)
	}
	if p.Kind != plan.Stage {
		defer unix.Close(p.source)
	}
	// Where the sandbox has removed the path, it sees nothing of the host's anyway.
	if err := s.attach(p.source, p.Path); !tree.Missing(err) {
		return err
	}
	return nil
}

// Cover adds masks, protections and pins to a running sandbox.
func (s *Sandbox) Cover(mounts []plan.Mount) error {
	return s.inMountNamespace(func() error {
		// The overlay may remember that a name did not exist.
		failures := s.refresh()
		for _, mount := range mounts {
			if mount.Kind.Covers() {
				failures = errors.Join(failures, s.cover(mount))
			}
		}
		return failures
	})
}

// cover applies one mask, protection or pin, unless it is already in place.
func (s *Sandbox) cover(mount plan.Mount) error {
	target, err := s.open(mount.Path, unix.O_PATH)
	if tree.Missing(err) {
		return nil // the sandbox has its own entry there, which hides the host's
	} else if err != nil {
		return mountError("open", mount.Path, err)
	}
	defer unix.Close(target)
	var st unix.Statx_t
	if err := unix.Statx(target, "", unix.AT_EMPTY_PATH, unix.STATX_TYPE|unix.STATX_MODE, &st); err != nil {
		return mountError("examine", mount.Path, err)
	}
	isMountPoint := st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
	protectsAfterBuild := mount.Kind == plan.Protect && s.View != nil
	hasMaskMode := st.Mode&0o7777 == 0
	var source int
	switch {
	case isMountPoint && mount.Kind == plan.Pin:
		return nil
	case isMountPoint && isReadOnly(target) && (protectsAfterBuild || hasMaskMode):
		return nil
	case mount.Kind == plan.Pin:
		return mountError("pin", mount.Path, s.pin(target))
	case mount.Kind == plan.Protect:
		source, err = clone(target, "", readOnly)
	case st.Mode&unix.S_IFMT == unix.S_IFDIR:
		source, err = clone(s.run, deniedDir, 0)
	default:
		source, err = clone(s.run, deniedFile, 0)
	}
	if err == nil {
		defer unix.Close(source)
		err = moveMount(source, target)
	}
	if errors.Is(err, unix.ENOENT) {
		return nil // removed meanwhile; the watcher reports what replaces it
	}
	return mountError(string(mount.Kind), mount.Path, err)
}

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
		return mountError("detach", path, unix.Unmount("/proc/self/fd/"+strconv.Itoa(overlay), unix.MNT_DETACH))
	})
}

// Refresh makes the sandbox look up the host's names again.
func (s *Sandbox) Refresh() error { return s.inMountNamespace(s.refresh) }

// refresh reconfigures each overlay. Even with no change, that drops the names that the overlay has cached.
func (s *Sandbox) refresh() error {
	for _, overlay := range s.overlays {
		context, err := unix.Fspick(overlay, "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
		if err == nil {
			err = unix.FsconfigReconfigure(context)
			_ = unix.Close(context)
		}
		if err != nil {
			return mountError("refresh", "an overlay", err)
		}
	}
	return nil
}
