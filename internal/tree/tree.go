// Package tree reaches files through directory handles,
// and never follows a symbolic link. Whoever swaps a directory for a link
// while escrow works gains nothing, and no path is too long.
package tree

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Tree is a directory whose contents are named by absolute paths, as if it
// were the root. It remembers the way to the last directory it visited, so
// sorted access is cheap. It serves one goroutine; Fork makes another.
type Tree struct {
	root handle
	way  []handle // from the root
}

type handle struct {
	path string
	fd   int
}

// Open opens dir, a trusted path, as a Tree.
func Open(dir string) (*Tree, error) {
	fd, err := unix.Open(dir, searchOnly|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, failed("open", dir, err)
	}
	return (&Tree{root: handle{"/", fd}}).Fork(), nil
}

// Fork returns a second Tree on the same root. It ends with Forget, and before t is closed.
func (t *Tree) Fork() *Tree { return &Tree{t.root, []handle{t.root}} }

// Forget drops the remembered directories, which may have been moved since.
func (t *Tree) Forget() { t.keep(1) }

// Close releases the Tree.
func (t *Tree) Close() { t.keep(0) }

func (t *Tree) keep(depth int) {
	for _, dir := range t.way[depth:] {
		_ = unix.Close(dir.fd)
	}
	t.way = t.way[:depth]
}

// Dir returns a handle on a directory, good until the next call on t.
func (t *Tree) Dir(path string) (int, error) {
	depth := len(t.way)
	for !Within(path, t.way[depth-1].path) {
		depth--
	}
	t.keep(depth)
	nearest := t.way[depth-1]
	if rest := strings.TrimPrefix(path[len(nearest.path):], "/"); strings.Contains(rest, "/") && fs.ValidPath(rest) {
		switch fd, err := openDirBelow(nearest.fd, rest); {
		case err == nil:
			t.way = append(t.way, handle{path, fd})
		case errors.Is(err, unix.ENOENT):
			return -1, failed("open", path, err)
		}
	}
	// One name at a time works on any system and at any length, and tells which name is at fault.
	for {
		last := t.way[len(t.way)-1]
		if last.path == path {
			return last.fd, nil
		}
		name, _, _ := strings.Cut(strings.TrimPrefix(path[len(last.path):], "/"), "/")
		if name == ".." || name == "" {
			return -1, failed("open", path, unix.EINVAL)
		}
		next := Join(last.path, name)
		if spelledOtherwise(last.fd, name) {
			return -1, failed("open", next, unix.ENOENT)
		}
		fd, err := unix.Openat(last.fd, name, searchOnly|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return -1, failed("open", next, err)
		}
		t.way = append(t.way, handle{next, fd})
	}
}

// At returns a handle on the directory that holds path, and path's last name.
func (t *Tree) At(path string) (dir int, name string, err error) {
	parent, name := Split(path)
	if name == "" {
		name = "."
	}
	dir, err = t.Dir(parent)
	return dir, name, err
}

// do runs one system call on path's directory and name.
func (t *Tree) do(op, path string, call func(dir int, name string) error) error {
	dir, name, err := t.At(path)
	if err != nil {
		return err
	}
	return failed(op, path, call(dir, name))
}

// Stat describes path. One that lies behind a link or a file is absent.
func (t *Tree) Stat(path string) (stat Stat, err error) {
	err = t.do("stat", path, func(dir int, name string) (err error) {
		if stat, err = StatAt(dir, name); err == nil && spelledOtherwise(dir, name) {
			return unix.ENOENT
		}
		return err
	})
	if Missing(err) {
		return Stat{}, nil
	}
	return stat, err
}

// ErrNotRegular reports that something else stands where a file was expected.
var ErrNotRegular = errors.New("not a regular file")

// OpenFile opens a regular file for reading. A FIFO in its place does not block.
func (t *Tree) OpenFile(path string) (file *os.File, stat Stat, err error) {
	err = t.do("open", path, func(dir int, name string) error {
		fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		if errors.Is(err, unix.ENXIO) {
			return ErrNotRegular
		} else if err != nil {
			return err
		}
		if stat, err = StatOpen(fd); err == nil && stat.Type != File {
			err = ErrNotRegular
		}
		if err != nil {
			_ = unix.Close(fd)
			return err
		}
		file = os.NewFile(uintptr(fd), path)
		return nil
	})
	return file, stat, err
}

// Readlink returns a link's target.
func (t *Tree) Readlink(path string) (target string, err error) {
	err = t.do("read link", path, func(dir int, name string) error {
		target, err = ReadlinkAt(dir, name)
		if errors.Is(err, unix.EINVAL) {
			return ErrNotRegular
		}
		return err
	})
	return target, err
}

// ReadlinkAt returns the target of a link in an open directory.
func ReadlinkAt(dir int, name string) (string, error) {
	var buffer [unix.PathMax]byte
	n, err := unix.Readlinkat(dir, name, buffer[:])
	return string(buffer[:max(n, 0)]), err
}

// Names lists a directory, in no order.
func (t *Tree) Names(path string) (names []string, err error) {
	err = t.do("list", path, func(dir int, name string) error {
		fd, err := OpenDirAt(dir, name)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		names, err = readNames(fd)
		return err
	})
	return names, err
}

// OpenDirAt opens one entry of a directory for listing.
func OpenDirAt(dir int, name string) (int, error) {
	return unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

func readNames(dir int) ([]string, error) {
	var names []string
	var buffer [8 << 10]byte
	for {
		n, err := unix.ReadDirent(dir, buffer[:])
		if n <= 0 {
			return names, err
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names)
	}
}

// Missing reports whether err says that nothing of the expected type is at a path.
func Missing(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) ||
		errors.Is(err, unix.ELOOP) || errors.Is(err, ErrNotRegular)
}

func failed(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}
