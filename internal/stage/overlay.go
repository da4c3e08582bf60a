package stage

import (
	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// Overlay is a stage made of overlayfs upper layers. They form one tree, so
// the mounts may differ from run to run.
//
// While the overlay is mounted, its edits go through the merged view: the
// kernel does not notice edits to a mounted upper layer, and later writes
// would vanish. Otherwise they go to the upper layer.
type Overlay struct{ *area }

// Attach says that the stage is mounted and seen through view.
func (o *Overlay) Attach(view *tree.Tree) { o.view, o.live = view, true }

// Seen describes path as a live sandbox sees it.
func (o *Overlay) Seen(path string) (tree.Stat, error) { return o.view.Stat(path) }

// Bypassed reports whether a live sandbox has the host's own entry at path, or else the nearest above it.
// The plan cannot say: a mount is not made on a pending deletion, and goes when the host removes its directory.
func (o *Overlay) Bypassed(path string) bool {
	for ; path != "/"; path = tree.Parent(path) {
		if seen, ok := identify(o.view, path); ok {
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
