package masklayer

import (
	"maps"
	"slices"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/escrow/escrow/internal/tree"
)

// A role is the way in which the layer answers for a path.
type role uint8

const (
	passed    role = iota // the overlay goes on to the host's
	whiteout              // the host has nothing
	openDir               // the overlay asks about the names in it too
	closedDir             // nothing in it can be named
	judged                // a file whose contents the Judge gives, or refuses, whenever it is opened
)

// identity is what a node was made for. A path that has another one by now needs a new node.
type identity struct {
	role  role
	inode uint64 // of an openDir. A file stays the same node when the host replaces it.
}

// A node is a file or directory that the kernel knows by a number.
type node struct {
	identity
	id      uint64
	path    string
	lookups uint64
	// attributes are those that the kernel was last given.
	attributes fuse.Attr
}

// whiteoutID is the one node that all whiteouts share.
const whiteoutID = fuse.FUSE_ROOT_ID + 1

// nodeTable has the nodes that the kernel knows. It hands out copies, so it is safe for concurrent use.
type nodeTable struct {
	mutex  sync.Mutex
	byID   map[uint64]*node
	byPath map[string]*node // the latest for each path
	lastID uint64
}

func newNodeTable() *nodeTable {
	root := &node{identity: identity{role: openDir}, id: fuse.FUSE_ROOT_ID, path: "/", lookups: 1}
	return &nodeTable{byID: map[uint64]*node{root.id: root}, byPath: map[string]*node{}, lastID: whiteoutID}
}

// get returns a node with no path for a number that it does not know.
func (t *nodeTable) get(id uint64) node {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if n := t.byID[id]; n != nil {
		return *n
	}
	return node{}
}

// lookedUp counts a lookup of path, and returns the number of its node.
func (t *nodeTable) lookedUp(path string, what identity, attributes fuse.Attr) uint64 {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	n := t.byPath[path]
	if n == nil || n.identity != what {
		t.lastID++
		n = &node{identity: what, id: t.lastID, path: path}
		t.byID[n.id], t.byPath[path] = n, n
	}
	n.lookups++
	n.attributes = attributes
	return n.id
}

func (t *nodeTable) setAttributes(id uint64, attributes fuse.Attr) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if n := t.byID[id]; n != nil {
		n.attributes = attributes
	}
}

func (t *nodeTable) forget(id, lookups uint64) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	n := t.byID[id]
	if n == nil || id == fuse.FUSE_ROOT_ID {
		return
	}
	if n.lookups -= min(lookups, n.lookups); n.lookups == 0 {
		delete(t.byID, id)
		t.unname(n)
	}
}

// retire says that a node's path no longer leads to it. Whoever holds the node can go on using it.
func (t *nodeTable) retire(id uint64) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if n := t.byID[id]; n != nil {
		t.unname(n)
	}
}

func (t *nodeTable) unname(n *node) {
	if t.byPath[n.path] == n {
		delete(t.byPath, n.path)
	}
}

// named returns the nodes that have a path, parents first.
func (t *nodeTable) named() []node {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	nodes := make([]node, 0, len(t.byPath))
	for _, path := range slices.SortedFunc(maps.Keys(t.byPath), tree.Compare) {
		nodes = append(nodes, *t.byPath[path])
	}
	return nodes
}

func (t *nodeTable) count() int {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return len(t.byPath)
}
