package view

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/overlaymark"
	"github.com/escrow/escrow/internal/tree"
)

// errNotPlain says that a path has something other than a directory on its way, and must be followed name by name.
var errNotPlain = errors.New("a name on the way is no directory")

// layers says which layers have the entries of a directory.
type layers struct {
	inStage   bool // the stage has the directory
	hidesHost bool
	// device is that of the host's directory, or of the nearest one above it. It is set if inStage is.
	device uint64
}

// stagedDirs remembers what the stage has at the paths that were used as directories.
type stagedDirs struct {
	root  *stagedDir
	count int
	// device is the stage's, and spansDevices says that some staged entry is shown on another.
	device       uint64
	spansDevices bool
	// merged has the host's directories to which the stage has added.
	merged map[fileID]bool
}

type stagedDir struct {
	kind       tree.Type
	isWhiteout bool
	isOpaque   bool
	searchable bool
	device     uint64 // of the host's directory, or 0
	children   map[string]*stagedDir
}

// forget follows a change to the stage's entry at path, or to its mode.
func (s *stagedDirs) forget(path string) {
	dir := s.root
	for rest := path[1:]; dir != nil; {
		name, below, more := strings.Cut(rest, "/")
		if !more {
			delete(dir.children, name)
			return
		}
		dir, rest = dir.children[name], below
	}
}

// layersOf fails if the stage has something else than a directory at or above dir.
func (v *View) layersOf(dir string) (found layers, err error) {
	const mostRemembered = 200_000
	cache := &v.stagedDirs
	if cache.root == nil || cache.count > mostRemembered {
		root, err := v.readStagedDir("/")
		if err != nil {
			return found, err
		}
		cache.root, cache.count = root, 0
	}
	here := cache.root
	found.device = here.device
	for end := 0; end < len(dir) && dir != "/"; {
		start := end + 1
		if end = start + strings.IndexByte(dir[start:], '/'); end < start {
			end = len(dir)
		}
		if !here.searchable {
			return found, unix.EACCES
		}
		next := here.children[dir[start:end]]
		if next == nil {
			if next, err = v.readStagedDir(dir[:end]); err != nil {
				return found, err
			}
			here.children[strings.Clone(dir[start:end])] = next
			cache.count++
		}
		switch here = next; {
		case here.isWhiteout:
			return found, unix.ENOENT
		case here.kind == tree.Absent:
			return found, nil
		case here.kind != tree.Dir:
			return found, errNotPlain
		}
		if found.hidesHost = found.hidesHost || here.isOpaque; !found.hidesHost && here.device != 0 {
			found.device = here.device
		}
	}
	found.inStage = true
	cache.spansDevices = cache.spansDevices || found.device != cache.device && v.mountIsStaged(dir)
	return found, nil
}

func (v *View) readStagedDir(path string) (*stagedDir, error) {
	fd, err := openHandle(v.upper, "."+path)
	if tree.Missing(err) {
		return &stagedDir{}, nil
	} else if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	stat, err := tree.StatOpen(fd)
	dir := &stagedDir{kind: stat.Type, isWhiteout: stat.Whiteout, searchable: stat.Mode&0o100 != 0}
	if err != nil || stat.Type != tree.Dir {
		return dir, err
	}
	dir.children = map[string]*stagedDir{}
	var onHost unix.Stat_t
	if unix.Lstat(path, &onHost) == nil && onHost.Mode&unix.S_IFMT == unix.S_IFDIR {
		dir.device, v.stagedDirs.merged[idOf(&onHost)] = onHost.Dev, true
	}
	return dir, withOwnersRights(fd, func() (err error) {
		dir.isOpaque, err = overlaymark.IsOpaque(fd, ".")
		return err
	})
}

// withOwnersRights runs work on a directory of the stage. If its mode refuses that, the mode is widened for a second try.
// The kernel's overlay does such work with capabilities.
func withOwnersRights(dir int, work func() error) error {
	err := work()
	if !errors.Is(err, unix.EACCES) {
		return err
	}
	stat, _ := tree.StatOpen(dir)
	if stat.Mode&0o700 == 0o700 || unix.Chmod(tree.PathOfHandle(dir), uint32(stat.Mode)|0o700) != nil {
		return err
	}
	defer unix.Chmod(tree.PathOfHandle(dir), uint32(stat.Mode)) //nolint:errcheck // the same call has just worked
	return work()
}
