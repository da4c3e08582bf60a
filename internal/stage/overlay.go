package stage

import (
	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// Overlay is a stage made of overlayfs upper layers. They form one tree, so
// the mounts may differ from run to run.
//
// While a sandbox is live, the edits go through its view. Neither the kernel nor the keeper that serves
// a view notices edits to the upper layer, and later writes would vanish. Otherwise they go to the upper layer.
type Overlay struct {
	*area
	mounts *tree.Tree             // the view, if the kernel makes it
	stages func(path string) bool // set if the keeper makes it
}

// Attach says that the stage is mounted and seen through view.
func (o *Overlay) Attach(view *tree.Tree) {
	o.view, o.mounts, o.live, o.privileged = view, view, true, true
}

// AttachServed says that the keeper serves a view of the stage. stages reports whether the changes to a path go to the stage.
func (o *Overlay) AttachServed(view tree.View, stages func(path string) bool) {
	o.view, o.stages, o.live = view, stages, true
}

// Seen describes path as a live sandbox sees it.
func (o *Overlay) Seen(path string) (tree.Stat, error) { return o.view.Stat(path) }

// Bypassed reports whether a live sandbox has the host's own entry at path, or else the nearest above it.
// The plan cannot say: a mount is not made on a pending deletion, and goes when the host removes its directory.
func (o *Overlay) Bypassed(path string) bool {
	if o.stages != nil {
		return !o.stages(path)
	}
	for ; path != "/"; path = tree.Parent(path) {
		if seen, ok := identify(o.mounts, path); ok {
			onHost, ok := identify(o.host, path)
			return ok && seen.Dev == onHost.Dev && seen.Ino == onHost.Ino
		}
	}
	return true
}

func identify(files *tree.Tree, path string) (stat unix.Stat_t, ok bool) {
	dir, name, err := files.At(path)
	if err == nil {
		err = unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	}
	return stat, err == nil
}
