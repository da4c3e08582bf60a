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
	// MayHideBelow says which overlays need the mask layer, if the sandbox has one.
	MayHideBelow func(dir string) bool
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
		p, err := s.overlaySource(overlay, s.masks.layer != nil && contents.MayHideBelow(overlay.Path))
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

func (s *Sandbox) overlaySource(overlay Overlay, masked bool) (p pendingMount, err error) {
	p.Mount = plan.Mount{Kind: plan.Stage, Path: overlay.Path, Dir: true}
	if overlay.Upper != "" {
		if p.source, err = s.newOverlay(overlay, masked); err == nil {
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

func (s *Sandbox) newOverlay(overlay Overlay, masked bool) (int, error) {
	// Layers go by descriptor, since a path may be long or hold commas and colons.
	var dirs [3]string
	for i, dir := range []string{overlay.Lower, overlay.Upper, overlay.Work} {
		fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return -1, mountError("open", dir, err)
		}
		defer unix.Close(fd)
		dirs[i] = descriptorPath(fd)
	}
	// Unmounting any but a volatile overlay would sync the whole disk.
	options := []string{"userxattr", "volatile", "index=off", "metacopy=off", "upperdir=" + dirs[1], "workdir=" + dirs[2]}
	if masked {
		masks, err := s.masks.open(overlay.Path)
		if err != nil {
			return -1, mountError("open the masks of", overlay.Path, err)
		}
		defer unix.Close(masks)
		// With a layer on another file system, a file would have another device than its directory.
		if isSameFileSystem(dirs[0], dirs[1]) {
			options = append(options, "xino=on")
		}
		dirs[0] = descriptorPath(masks) + ":" + dirs[0]
	}
	options = append(options, "lowerdir="+dirs[0])
	mount, err := newMount("overlay", noSuidNoDev, options...)
	if err != nil {
		return -1, err
	}
	// An overlay that cannot make its work directory is mounted read-only, without an error.
	var fs unix.Statfs_t
	if err := unix.Fstatfs(mount, &fs); err != nil || fs.Flags&unix.ST_RDONLY != 0 {
		return -1, mountError("write to", overlay.Work, errors.Join(err, unix.ENOSPC))
	}
	if masked {
		s.masks.layered[mountID(mount)] = true
	}
	return mount, nil
}

func descriptorPath(fd int) string { return "/proc/thread-self/fd/" + strconv.Itoa(fd) }

func isSameFileSystem(a, b string) bool {
	var first, second unix.Stat_t
	return unix.Stat(a, &first) == nil && unix.Stat(b, &second) == nil && first.Dev == second.Dev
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
	if p.source < 0 && p.Kind == plan.Mask {
		return s.hide(p.Mount)
	} else if p.source < 0 {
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
