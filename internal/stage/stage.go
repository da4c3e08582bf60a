// Package stage holds the files that a sandbox changed, and edits what the
// sandbox sees of them.
package stage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/tree"
)

// Stage is an Overlay or a Copy. Either is one tree that mirrors the host's
// paths, and every path given or returned is the host's.
type Stage interface {
	Files() *tree.Tree
	View() tree.View
	Walk(dir string, visit tree.Visitor) error
	Stat(path string) (tree.Stat, error)
	WatchActivity() *Activity

	Put(path string, node tree.Node) error
	Overwrite(path string, node tree.Node) error
	AddName(existing, path string) error
	MakeDirs(path string) error
	Release(path string) error
	SetAside(operation int, paths []string) error
	BringBack(operations int, isScratch func(dir string) bool) ([]string, error)
	Empty() error
	RollBackInterruptedRenames(recorded func(path string) bool) error
	Finish() error

	Live() bool
	LeaveAlone()
	Detach()
	Close()
}

// Kind tells the two stages apart. It is the name of the stage's directory in a session's.
type Kind string

// The kinds of stage.
const (
	OverlayKind Kind = "upper"
	CopyKind    Kind = "copy"
)

// KindIn returns the kind of stage that a session's directory has, or would get.
func KindIn(dir string) Kind {
	if CopyKind.IsIn(dir) {
		return CopyKind
	}
	return OverlayKind
}

// IsIn reports whether a session's directory has a stage of this kind.
func (k Kind) IsIn(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, string(k)))
	return err == nil
}

// OpenOverlay opens the overlay in a session's directory, creating it if need be.
func OpenOverlay(dir string, host *tree.Tree) (*Overlay, error) {
	a, err := openArea(dir, OverlayKind, host)
	if err != nil {
		return nil, err
	}
	return &Overlay{area: a}, nil
}

// OpenCopy opens the copy in a session's directory, creating it if need be.
func OpenCopy(dir string, host *tree.Tree) (*Copy, error) {
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	a, err := openArea(dir, CopyKind, host)
	if err != nil {
		return nil, err
	}
	return &Copy{a, PrefixIn(resolved)}, nil
}

func openArea(dir string, kind Kind, host *tree.Tree) (*area, error) {
	own := filepath.Join(dir, string(kind))
	upper, err := tree.Open(own)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.Mkdir(own, 0o700); err == nil {
			upper, err = tree.Open(own)
		}
	}
	if err != nil {
		return nil, err
	}
	return &area{dir: dir, kind: kind, upper: upper, host: host, unlocked: map[string]uint16{}}, nil
}

// Remove removes an idle stage from a session's directory.
func Remove(dir string, kind Kind) error {
	// The rename makes it vanish at once, however the removal ends.
	removed := filepath.Join(dir, "removed")
	if err := errors.Join(RemoveAll(removed), os.Rename(filepath.Join(dir, string(kind)), removed)); err != nil {
		return err
	}
	return RemoveAll(removed)
}

// Unsuitable explains that dir cannot hold a stage.
func Unsuitable(dir string, cause error) error {
	return hint.Wrap(fmt.Errorf("%s cannot hold staged files: %w", dir, cause),
		"set ESCROW_STATE_DIR to a directory on a local file system with free space, such as ext4, xfs or btrfs")
}

// Holds reports whether the stage in a session's directory has an entry at path.
func Holds(dir, path string) bool {
	upper, err := tree.Open(filepath.Join(dir, string(KindIn(dir))))
	if err != nil {
		return false
	}
	defer upper.Close()
	stat, _ := upper.Stat(path)
	if KindIn(dir) == CopyKind && stat.Type == tree.Symlink {
		// A copy has the host's links too.
		staged, _ := upper.Readlink(path)
		onHost, _ := os.Readlink(path)
		return staged != onHost && staged != path
	}
	return stat.Type != tree.Absent
}

// area is what the two stages share.
type area struct {
	dir   string
	kind  Kind
	upper *tree.Tree
	host  *tree.Tree
	view  tree.View // nil unless an overlay is live
	// privileged says that this process has the stage mounted, and so holds capabilities.
	privileged bool

	live      bool
	elsewhere bool // live in another process

	unlocking sync.Mutex
	unlocked  map[string]uint16 // modes to put back
}

func (o *area) root() string { return filepath.Join(o.dir, string(o.kind)) }

func (o *area) mounted() bool { return o.view != nil }

// Close releases the stage.
func (o *area) Close() { o.upper.Close() }

// Detach says that the sandbox has ended.
func (o *area) Detach() { o.view, o.live, o.privileged = nil, false, false }

// LeaveAlone says that another process has a sandbox on the stage, so that it may only be read.
func (o *area) LeaveAlone() { o.elsewhere = true }

// Live reports whether a sandbox is looking at the stage.
func (o *area) Live() bool { return o.live }

// Files is the tree of staged files, for reading.
func (o *area) Files() *tree.Tree { return o.upper }

// Walk visits what is staged below dir. A deletion is a Whiteout. Finish must follow.
func (o *area) Walk(dir string, visit tree.Visitor) error {
	if dir != "/" {
		_, _ = o.openUp(dir) // or else the walk says why not
	}
	return o.upper.Walk(dir, func(path []byte, stat tree.Stat) bool {
		enter := visit(path, stat)
		if o.elsewhere {
			return enter && stat.Mode&0o500 == 0o500
		}
		if enter && (stat.Type == tree.Dir && stat.Mode&0o500 != 0o500 || stat.Type == tree.File && stat.Mode&0o400 == 0) {
			own := o.upper.Fork()
			defer own.Forget()
			o.unlock(own, string(path), stat)
		}
		return enter
	})
}

// unlock lets the owner into what the sandbox closed to itself. A privileged process needs no such help.
func (o *area) unlock(upper *tree.Tree, path string, stat tree.Stat) {
	if o.privileged || o.elsewhere || stat.Mode&0o700 == 0o700 || upper.Chmod(path, stat.Mode|0o700) != nil {
		return
	}
	o.unlocking.Lock()
	defer o.unlocking.Unlock()
	o.unlocked[path] = stat.Mode
}

// Finish ends a series of walks and edits: it puts back the modes that they
// opened up, and lets go of directories, which would otherwise stay stale.
func (o *area) Finish() error {
	var paths []string
	for path := range o.unlocked {
		paths = append(paths, path)
	}
	slices.SortFunc(paths, tree.Compare)
	var failures error
	for _, path := range slices.Backward(paths) {
		if err := o.upper.Chmod(path, o.unlocked[path]); !tree.Missing(err) {
			failures = errors.Join(failures, err)
		}
	}
	clear(o.unlocked)
	o.upper.Forget()
	o.host.Forget()
	if o.mounted() {
		o.view.Forget()
	}
	return failures
}

// Stat describes what the stage holds at path.
func (o *area) Stat(path string) (tree.Stat, error) {
	stat, err := o.upper.Stat(path)
	if errors.Is(err, fs.ErrPermission) && path != "/" {
		if _, err = o.openUp(tree.Parent(path)); err == nil {
			stat, err = o.upper.Stat(path)
		}
	}
	if mode, ok := o.unlocked[path]; ok {
		stat.Mode = mode
	}
	return stat, err
}

// openUp makes a directory of the stage writable, if there is one at path.
func (o *area) openUp(path string) (tree.Stat, error) {
	stat, err := o.Stat(path)
	if _, done := o.unlocked[path]; err == nil && !done && stat.Type == tree.Dir {
		o.unlock(o.upper, path, stat)
	}
	return stat, err
}
