package workspace

import (
	"errors"
	"os"
	"slices"
	"sync"

	"github.com/escrow/escrow/internal/copypaths"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// Copy is a Workspace whose stage is a copy of what the sandbox may change. What is too large to
// be worth copying, and what the sandbox may only read, gets a host link: see stage.Copy.
type Copy struct {
	*Workspace
	Files *stage.Copy

	layout    *copyLayout     // nil until SetLayout
	hostLinks map[string]bool // as of the last Mirror
}

// OpenCopy opens the ledger and the copy in a session's directory.
func OpenCopy(dirs ledger.Dirs, rules *policy.Policy) (*Copy, error) {
	w, err := open(dirs, rules)
	if err != nil {
		return nil, err
	}
	files, err := stage.OpenCopy(dirs.Session, w.Host)
	if err != nil {
		w.Close()
		return nil, err
	}
	c := &Copy{Workspace: w, Files: files}
	w.Stage, w.backend = files, c
	return c, nil
}

// Paths translates the files that name other files.
func (c *Copy) Paths() copypaths.Translator {
	return copypaths.Translator{Prefix: c.Files.Prefix(), Root: c.Policy.Root, Ledger: &c.Ledger.History}
}

// HasHostLink reports whether the last Mirror gave path a host link.
func (c *Copy) HasHostLink(path string) bool { return c.hostLinks[path] }

// SetLayout prepares for Mirror.
func (c *Copy) SetLayout(layout *Layout) { c.layout = newCopyLayout(c, layout) }

// Mirror is Materialize that also gives the copy the host's present version of everything that is not pending.
func (c *Copy) Mirror() error { return newMirror(c).all(func(string) bool { return true }) }

// materialize leaves the host's files as they are. They follow the host when a sandbox is there to see them: see Mirror.
func (c *Copy) materialize() error {
	return c.materializePaths(c.outdated(func(entry *manifest.Entry) bool { return !entry.FromHost() || entry.Stale }))
}

func (c *Copy) materializePaths(paths []string) error { return copyWriter{Copy: c}.write(paths) }

func (c *Copy) follow(news *digestedNews) error {
	if news.Everything {
		return newMirror(c).all(func(path string) bool { return news.named[path] || news.mayHaveChanged(path) })
	}
	return newMirror(c).only(c.Follower.pathsToCompare(news))
}

func (*Copy) followMovedDirs(News) ([]string, error) { return nil, nil }

func (*Copy) hasStaleDirs() bool { return false }

func (*Copy) showsHost() bool { return false }

func (*Copy) exposesDeleted(*ledger.Track) bool { return false }

func (*Copy) bypasses(string) bool { return false }

// showInCopy is show, but lets through a denied directory that leads to something which the copy must have.
func (c *Copy) showInCopy(path string, onHost tree.Stat) mask.Shown {
	if onHost.Type == tree.Dir && c.layout != nil && c.layout.required[path] {
		return mask.Shown{}
	}
	return c.show(path, onHost)
}

// withholds reports whether the policy keeps one of the host's paths out of the copy.
func (c *Copy) withholds(path string, onHost tree.Stat) bool {
	return c.showInCopy(path, onHost).Kind == mask.Refused
}

func (c *Copy) pendingNode(path string, version versions.Version) (tree.Node, error) {
	node, err := c.Ledger.Store.Node(version)
	if err != nil || !c.Paths().Applies(path, version) {
		return node, err
	}
	data, err := c.Ledger.Store.Bytes(version)
	data = c.Paths().ForCopy(path, data)
	node.Target = string(data)
	node.Fill = func(file *os.File) error {
		_, err := file.Write(data)
		return err
	}
	return node, err
}

func (c *Copy) put(path string, node tree.Node) error { return c.Stage.Put(path, node) }

func (c *Copy) removeEmptyDir(path string) error { return c.Stage.Release(path) }

// dropLiveScratch leaves the topmost directories, because the sandbox's rules of access name them.
func (c *Copy) dropLiveScratch(paths []string) (err error) {
	for _, path := range slices.Backward(paths) {
		stat, _ := c.Stage.Stat(path)
		if stat.Type != tree.Dir || c.Scratch.coversDir(tree.Parent(path)) && !c.layout.required[path] {
			err = errors.Join(err, c.Editor.explain(path, c.Stage.Release(path)))
		}
	}
	return err
}

// RemoveDenied removes from the copy what is not pending at and below paths that are now
// denied. Scratch files there may be the host's, and Mirror does not keep track of those.
func (c *Copy) RemoveDenied(denied []string) (err error) {
	defer c.finish(&err)
	var mutex sync.Mutex
	var found []string
	for _, top := range denied {
		err = errors.Join(err, c.walkFrom(top, func(path string, stat tree.Stat) bool {
			isScratch := c.Manifest.Get(path) == nil && !c.layout.required[path]
			if isScratch || stat.Type == tree.File && !c.isPending(path) {
				mutex.Lock()
				defer mutex.Unlock()
				found = append(found, path)
			}
			return stat.Type == tree.Dir
		}))
	}
	slices.SortFunc(found, tree.Compare)
	for _, path := range slices.Backward(found) {
		switch failure := c.Stage.Release(path); {
		case failure == nil:
			c.Manifest.Remove(path)
		case !tree.NotEmpty(failure):
			err = errors.Join(err, failure)
		}
	}
	return err
}
