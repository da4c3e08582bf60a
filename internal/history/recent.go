package history

import (
	"errors"
	"io"
	"os"
	"sync"

	"github.com/escrow/escrow/internal/tree"
)

// The limits of recentContents. A base that does not fit makes a conflict of what might have merged.
const (
	largestRecent = 2 << 20
	allRecent     = 8 << 20
)

// recentContents remembers host versions that may turn out to be the base of a write, since the host
// can overwrite its file before the write is recorded. Most are never needed, so they stay out of the Store.
type recentContents struct {
	mutex    sync.Mutex
	contents map[Digest][]byte
	order    []Digest // oldest first
	size     int
}

func (c *recentContents) add(digest Digest, data []byte) {
	const overhead = 200
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if _, known := c.contents[digest]; known || len(data) > largestRecent {
		return
	} else if c.contents == nil {
		c.contents = map[Digest][]byte{}
	}
	c.contents[digest], c.order, c.size = data, append(c.order, digest), c.size+len(data)+overhead
	for c.size > allRecent {
		c.size -= len(c.contents[c.order[0]]) + overhead
		delete(c.contents, c.order[0])
		c.order = c.order[1:]
	}
}

func (c *recentContents) get(digest Digest) ([]byte, bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	data, ok := c.contents[digest]
	return data, ok
}

// remember reads what files has at path, if it is small, and returns its version.
func (c *recentContents) remember(files *tree.Tree, path string, stat tree.Stat) Version {
	if stat.Type == tree.Symlink {
		version, _ := Read(files, path, stat)
		return version
	} else if stat.Type != tree.File || stat.Size > largestRecent {
		return Outline(stat)
	}
	data, err := readSmall(files, path, largestRecent)
	if err != nil {
		return Outline(stat)
	}
	data = wholeIndex(files, path, data)
	version := versionOf(Outline(stat), path, data)
	c.add(version.Digest, data)
	return version
}

var errTooLarge = errors.New("it has grown too large")

// readSmall returns a file's contents as they were at one moment.
func readSmall(files *tree.Tree, path string, limit int64) ([]byte, error) {
	file, _, err := files.OpenFile(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readInto(nil, file, limit)
}

// readInto is readSmall for an open file, in buffer if that is large enough.
func readInto(buffer []byte, file *os.File, limit int64) ([]byte, error) {
	err := tree.ReadSteadily(file, func(stat tree.Stat) error {
		if stat.Size > limit {
			return errTooLarge
		} else if int64(cap(buffer)) < stat.Size {
			buffer = make([]byte, stat.Size)
		}
		n, err := file.ReadAt(buffer[:stat.Size], 0)
		if buffer = buffer[:n]; errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	return buffer, err
}

// Peek is called just before the sandbox writes to path, and may overlap any other method. It remembers
// the host's version that the sandbox sees there, and returns what Write.Found is to hold.
func (r *Recorder) Peek(path string, fresh int64) *Base {
	r.seenStacks.remember(path)
	host, view, upper := r.Host.Fork(), r.Stage.View().Fork(), r.Stage.Files().Fork()
	defer host.Forget()
	defer view.Forget()
	defer upper.Forget()
	onHost, _ := host.Stat(path)
	staged, _ := upper.Stat(path)
	if staged.Type == tree.Dir && Outline(staged) == Outline(onHost) {
		return &Base{Version: Outline(onHost), Stamp: onHost.Stamp} // it was copied up for what is in it
	} else if staged.Type != tree.Absent {
		// It may be a copy of the host's present file, or of the one that the host has only just replaced.
		if onHost.Type == tree.File && (Outline(staged) == Outline(onHost) || onHost.StatusChange >= fresh) {
			r.recent.remember(upper, path, staged)
		}
		return nil
	}
	seen, _ := view.Stat(path)
	if Outline(seen).Type == tree.Absent {
		return nil
	} else if Outline(seen) == Outline(onHost) {
		seen = onHost // an overlay may number its inodes otherwise
	}
	return &Base{Version: r.recent.remember(view, path, seen), Stamp: seen.Stamp}
}

// RememberIndex is called before the view moves on from a git index, which is open as file. A git that is running may have read it.
func (r *Recorder) RememberIndex(file *os.File) {
	stat, err := tree.StatOpen(int(file.Fd()))
	onHost, _ := r.Host.Stat(file.Name())
	if err != nil || stat.Inode == onHost.Inode || r.index.entries[file.Name()] != nil {
		return
	}
	if data, err := readInto(nil, file, LargestIndex); err == nil {
		version := versionOf(Outline(stat), file.Name(), data)
		r.recent.add(version.Digest, data)
		r.addFormerBase(file.Name(), formerBase{Base: Base{Version: version}})
	}
}
