package workspace

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// Overlay is a Workspace whose stage is the upper layer of overlay mounts.
type Overlay struct {
	*Workspace
	Layer *stage.Overlay
	// RefreshMounts makes a live overlay look its names up again.
	RefreshMounts func() error

	movedDirs movedDirs
}

// OpenOverlay opens the ledger and the overlay in a session's directory.
func OpenOverlay(dirs ledger.Dirs, rules *policy.Policy) (*Overlay, error) {
	w, err := open(dirs, rules)
	if err != nil {
		return nil, err
	}
	layer, err := stage.OpenOverlay(dirs.Session, w.Host)
	if err != nil {
		w.Close()
		return nil, err
	}
	o := &Overlay{Workspace: w, Layer: layer}
	o.movedDirs = movedDirs{o, map[string]bool{}}
	w.Stage, w.backend = layer, o
	return o, nil
}

func (o *Overlay) materialize() error {
	paths := o.outdated(func(*manifest.Entry) bool { return true })
	if !o.Stage.Live() {
		paths = append(paths, o.exposedBy(paths)...)
	}
	return o.materializePaths(paths)
}

func (o *Overlay) materializePaths(paths []string) error { return overlayWriter{o}.write(paths) }

func (o *Overlay) follow(news *digestedNews) error {
	paths := o.Follower.pathsToCompare(news)
	if len(news.named) == 0 {
		return o.materializePaths(paths)
	}
	// A directory that arrives on the host is one change, and may bring back files whose deletion is pending.
	for path, track := range o.Ledger.Tracks {
		if track.PendingAs(tree.Absent) && news.namesDirAbove(path) && o.exposesDeleted(track) {
			paths = append(paths, path)
		}
	}
	return o.materializePaths(paths)
}

func (*Overlay) showsHost() bool { return true }

// exposesDeleted can be true because a deletion gets no whiteout while the host has nothing there either.
func (o *Overlay) exposesDeleted(track *ledger.Track) bool {
	if track.Head().Type != tree.Absent {
		return false
	}
	if staged, _ := o.Stage.Stat(track.Path); staged.Type != tree.Absent {
		return false
	}
	if o.Stage.Live() {
		seen, _ := o.Layer.Seen(track.Path)
		return seen.Type != tree.Absent
	}
	if dir := tree.Parent(track.Path); o.Ledger.RemovesDir(dir) || o.hidesHostAt(dir) {
		return false
	}
	onHost, _ := o.Host.Stat(track.Path)
	return onHost.Type != tree.Absent
}

func (o *Overlay) bypasses(path string) bool { return o.Stage.Live() && o.Layer.Bypassed(path) }

func (o *Overlay) pendingNode(_ string, version versions.Version) (tree.Node, error) {
	return o.Ledger.Store.Node(version)
}

func (o *Overlay) put(path string, node tree.Node) error {
	err := o.Stage.Put(path, node)
	if errors.Is(err, unix.ESTALE) && node.Type == tree.File {
		// The host has moved a file of which the stage has a copy in use, and the overlay takes both names for that copy.
		return errors.Join(o.Layer.Cover(path, node), o.RefreshMounts())
	}
	return err
}

func (o *Overlay) removeEmptyDir(path string) error {
	if o.Stage.Live() {
		return o.Layer.Remove(path, false)
	}
	return o.Stage.Release(path)
}

func (o *Overlay) dropLiveScratch(paths []string) error {
	return o.materializePaths(slices.Clone(paths))
}

// hidesHostAt reports whether the stage's entry at path, or at a directory above it, hides the host's.
func (o *Overlay) hidesHostAt(path string) bool {
	for ; path != "/"; path = tree.Parent(path) {
		if entry := o.Manifest.Get(path); entry != nil && entry.Hides {
			return true
		}
	}
	return false
}

// exposedBy lists the deletions and directories that an idle stage must write
// again, because writing paths will stop a directory above them from hiding the host's.
func (o *Overlay) exposedBy(paths []string) []string {
	opened := map[string]bool{}
	// In tree order, each look at the host starts from the directory of the last.
	for _, path := range slices.SortedFunc(slices.Values(paths), tree.Compare) {
		for ; path != "/" && !opened[path]; path = tree.Parent(path) {
			if entry := o.Manifest.Get(path); entry != nil && entry.Hides && (entry.Type == tree.Dir || o.wantsDir(path)) {
				opened[path] = true
			}
		}
	}
	if len(opened) == 0 {
		return nil
	}
	var exposed []string
	for path, entry := range o.Manifest.All() {
		if entry.Type != tree.Absent && entry.Type != tree.Dir {
			continue
		}
		for above := path; above != "/"; above = tree.Parent(above) {
			if opened[above] {
				exposed = append(exposed, path)
				break
			}
		}
	}
	return exposed
}

func (o *Overlay) wantsDir(path string) bool {
	if track := o.Ledger.Tracks[path]; track.Pending() {
		return track.Head().Type == tree.Dir
	}
	onHost, _ := o.Host.Stat(path)
	return onHost.Type == tree.Dir
}

func (o *Overlay) followMovedDirs(news News) ([]string, error) {
	return o.movedDirs.follow(news)
}

func (o *Overlay) hasStaleDirs() bool { return o.movedDirs.anyStale() }
