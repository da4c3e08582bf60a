package viewlog

import (
	"sync"

	"github.com/escrow/escrow/internal/store"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// The limits of a Cache. A base that does not fit makes a conflict of what might have merged.
const (
	maxCachedFile = 2 << 20
	maxCache      = 8 << 20
	entryOverhead = 200
)

// Cache holds host versions that may turn out to be the base of a write, since the host can overwrite its
// file before the write is recorded. Most are never needed, so they stay out of the store. It is safe for concurrent use.
type Cache struct {
	mutex    sync.Mutex
	contents map[store.Digest][]byte
	order    []store.Digest // oldest first
	size     int
}

// Add keeps data, and drops the oldest contents to make room.
func (c *Cache) Add(digest store.Digest, data []byte) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if _, known := c.contents[digest]; known || len(data) > maxCachedFile {
		return
	}
	if c.contents == nil {
		c.contents = map[store.Digest][]byte{}
	}
	c.contents[digest] = data
	c.order = append(c.order, digest)
	c.size += len(data) + entryOverhead
	for c.size > maxCache {
		c.size -= len(c.contents[c.order[0]]) + entryOverhead
		delete(c.contents, c.order[0])
		c.order = c.order[1:]
	}
}

// Get returns the contents that have a digest, if they are still there.
func (c *Cache) Get(digest store.Digest) ([]byte, bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	data, ok := c.contents[digest]
	return data, ok
}

// Read returns the version that files has at path, and keeps its contents. Of a large file it returns only the outline.
func (c *Cache) Read(files tree.Contents, path string, stat tree.Stat) versions.Version {
	outline := versions.Outline(stat)
	if stat.Type == tree.Symlink {
		version, _ := versions.Read(files, path, stat)
		return version
	}
	if stat.Type != tree.File || stat.Size > maxCachedFile {
		return outline
	}
	data, err := tree.ReadFile(files, path, maxCachedFile)
	if err != nil {
		return outline
	}
	data = versions.WholeGitIndex(files, path, data)
	version := outline.WithContents(path, data)
	c.Add(version.Digest, data)
	return version
}
