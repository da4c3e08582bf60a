package stage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/escrow/escrow/internal/tree"
)

// Layer is one mount of a stage. With no Upper it shows the host's Path read-only.
type Layer struct {
	Path               string
	Lower, Upper, Work string

	// Split marks a layer that exists only because of a mount nearby. If its file
	// system cannot be overlaid, it is shown read-only.
	Split bool
}

// unmark removes the mark by which a volatile mount refuses the next one, which
// is safe at any time: the session keeps its own record of a crash. It needs
// the capabilities of the process that mounts.
func (l Layer) unmark() {
	marks := filepath.Join(l.Work, "work", "incompat")
	if l.Work != "" && errors.Is(syscall.Rmdir(marks), syscall.ENOTEMPTY) {
		_ = syscall.Unlink(marks + "/volatile/dirty") // the mount reports what is left
		_ = syscall.Rmdir(marks + "/volatile")
		_ = syscall.Rmdir(marks)
	}
}

// Tidy follows the mount. The kernel closes its work directory and leaves a
// file in it, which would stop the user's `rm -rf` of the state directory.
func (l Layer) Tidy() {
	if l.unmark(); l.Work != "" {
		_ = syscall.Chmod(filepath.Join(l.Work, "work"), 0o700)
	}
}

// Removable lists the layers that are directories of another layer, with nothing of
// the host's mounted on or below them. The sandbox must be able to remove and rename those.
func Removable(layers []Layer, mountPoints []string) map[string]bool {
	removable := map[string]bool{}
	for _, layer := range layers {
		if layer.Split && layer.Lower == layer.Path && tree.Parent(layer.Path) != "/" && !slices.Contains(mountPoints, layer.Path) {
			removable[layer.Path] = true
		}
	}
	return removable
}

// Layout is what Layers needs to know.
type Layout struct {
	Dirs        []string               // to stage
	MountPoints []string               // the host's
	Covered     func(path string) bool // by a mask or another mount of the sandbox
	ForeignDirs []string
}

// Beside a mount, larger files are shown read-only instead of being copied.
const largestCopied = 16 << 20

// Layers prepares an idle stage to be mounted, and returns its mounts, parents first.
//
// The kernel refuses an unprivileged overlay on a directory with mounts below
// it. Such a directory gets a skeleton as its lower layer, with copies of its
// files, and each of its subdirectories gets a layer of its own.
func (o *Overlay) Layers(layout Layout) (layers []Layer, err error) {
	defer func() { err = errors.Join(err, o.Finish()) }()
	builder := layerBuilder{Overlay: o, Layout: layout}
	for _, dir := range layout.Dirs {
		if dir == "/" {
			err = builder.addTopLevel()
		} else {
			err = builder.add(dir, false)
		}
		if err != nil {
			return nil, err
		}
	}
	// The kernel cannot copy up a directory whose owner or group it cannot map.
	for _, dir := range layout.ForeignDirs {
		if replaced, _ := o.replaced(dir); !replaced {
			if err := o.MakeDirs(dir); err != nil {
				return nil, err
			}
		}
	}
	return builder.layers, nil
}

type layerBuilder struct {
	*Overlay
	Layout
	layers []Layer
}

func (b *layerBuilder) addTopLevel() error {
	names, err := b.host.Names("/")
	for _, name := range names {
		path := "/" + name
		if stat, _ := b.host.Stat(path); err == nil && stat.Type == tree.Dir && !b.Covered(path) {
			err = b.add(path, true)
		}
	}
	return err
}

func (b *layerBuilder) add(dir string, split bool) error {
	replaced, isDir := b.replaced(dir)
	if replaced && (split || !isDir) {
		return nil // the layer above shows what the sandbox put there
	}
	if err := b.MakeDirs(dir); err != nil {
		return err
	}
	own := filepath.Join(b.dir, "mounts", strconv.Itoa(len(b.layers)))
	layer := Layer{Path: dir, Lower: dir, Upper: filepath.Join(b.root(), dir), Work: own, Split: split}
	layer.unmark()
	if err := os.MkdirAll(own, 0o700); err != nil {
		return err
	}
	if !slices.ContainsFunc(b.MountPoints, func(point string) bool { return point != dir && tree.Within(point, dir) }) {
		b.layers = append(b.layers, layer)
		return nil
	}
	names, err := b.host.Names(dir)
	if err != nil {
		b.layers = append(b.layers, Layer{Path: dir})
		return nil //nolint:nilerr // what cannot be listed is shown read-only
	}
	layer.Lower = own + ".lower"
	b.layers = append(b.layers, layer)
	return b.standIn(layer, names)
}

func (b *layerBuilder) standIn(layer Layer, names []string) error {
	if err := errors.Join(RemoveAll(layer.Lower), os.Mkdir(layer.Lower, 0o700)); err != nil {
		return err
	}
	lower, err := tree.Open(layer.Lower)
	if err != nil {
		return err
	}
	defer lower.Close()
	slices.Sort(names)
	for _, name := range names {
		if err := b.addEntry(lower, tree.Join(layer.Path, name), "/"+name); err != nil {
			return err
		}
	}
	return nil
}

func (b *layerBuilder) addEntry(lower *tree.Tree, path, inLower string) error {
	stat, err := b.host.Stat(path)
	if err != nil || stat.Type == tree.Absent {
		return nil //nolint:nilerr // another user's FUSE mount cannot even be looked at
	}
	empty := tree.Node{Type: tree.File, Mode: stat.Mode, Fill: func(*os.File) error { return nil }}
	switch {
	case stat.Type == tree.Dir:
		if err := lower.Create(inLower, tree.Node{Type: tree.Dir, Mode: stat.Mode}); err != nil || b.Covered(path) {
			return err
		}
		return b.add(path, true)
	case b.Covered(path):
		return lower.Create(inLower, empty)
	case stat.Type == tree.Special:
		return nil
	}
	node, err := b.host.CopyOf(path, stat)
	if err == nil && stat.Size <= largestCopied {
		if err = lower.Create(inLower, node); !errors.Is(err, fs.ErrPermission) && !tree.Missing(err) {
			return err
		}
	}
	if staged, _ := b.Stat(path); staged.Type == tree.Absent {
		b.layers = append(b.layers, Layer{Path: path})
	}
	return errors.Join(lower.Remove(inLower), lower.Create(inLower, empty))
}

// replaced reports whether the stage hides the host's directory at path, and
// whether it has a directory of its own there.
func (o *Overlay) replaced(path string) (replaced, isDir bool) {
	for above := path; above != "/"; above = tree.Parent(above) {
		stat, _ := o.Stat(above)
		isDir = isDir || above == path && stat.Type == tree.Dir
		if stat.Type != tree.Absent && (stat.Type != tree.Dir || Opaque(o.upper, above)) {
			return true, isDir
		}
	}
	return false, isDir
}
