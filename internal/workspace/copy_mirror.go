package workspace

import (
	"errors"
	"slices"
	"sync"

	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/registry"
	"github.com/escrow/escrow/internal/tree"
)

// Outside the project, only what is small is copied. The rest gets a host link.
const (
	smallFile     = 1 << 20
	smallEntries  = 200     // in one directory and below it
	smallBytes    = 4 << 20 // likewise
	budgetEntries = 4000    // newly copied in one Mirror
	budgetBytes   = 64 << 20
)

// mirror goes through the host's files once, finds where the copy is behind them, and has that written.
type mirror struct {
	*Copy
	entriesLeft int
	bytesLeft   int64
	listed      []string // the directories that may have host links

	mutex    sync.Mutex
	behind   []string
	toLink   []string
	isLinked map[string]bool
}

func newMirror(c *Copy) *mirror {
	return &mirror{Copy: c, entriesLeft: budgetEntries, bytesLeft: budgetBytes, isLinked: map[string]bool{}}
}

// all looks at everything, but gives only the chosen paths the host's version.
func (m *mirror) all(chosen func(path string) bool) error {
	// Without a manifest, nothing says what else the copy holds.
	if m.Manifest.Len() == 0 && !m.Stage.Live() {
		if err := m.Repair.MarkAllStale(); err != nil {
			return err
		}
	}
	m.Manifest.BeginScan()
	m.list("/")
	m.linkPackages()
	m.hostLinks = m.isLinked
	m.layout.Afresh = false
	paths := slices.DeleteFunc(m.behind, func(path string) bool { return !chosen(path) })
	unwanted := map[string]bool{}
	for path, entry := range m.Manifest.All() {
		if !m.Manifest.WasSeen(entry) && !m.isPending(path) && chosen(path) {
			unwanted[path] = true
			paths = append(paths, path)
		}
	}
	paths = append(paths, m.outdated(func(*manifest.Entry) bool { return false })...)
	if err := (copyWriter{m.Copy, unwanted}).write(paths); err != nil {
		return err
	}
	return m.writeHostLinks()
}

func (m *mirror) writeHostLinks() (err error) {
	defer m.finish(&err)
	for _, dir := range m.listed {
		err = errors.Join(err, m.Editor.explain(dir, m.Files.RemoveHostLinks(dir, m.HasHostLink)))
	}
	for _, path := range m.toLink {
		err = errors.Join(err, m.Editor.explain(path, m.Files.AddHostLink(path)))
	}
	return err
}

// only looks at some paths of a live copy. It makes no host links.
func (m *mirror) only(paths []string) error {
	for _, path := range paths {
		onHost, _ := m.Host.Stat(path)
		entry := m.Manifest.Get(path)
		staged, whole := m.layout.stages(path), m.layout.isInWhole(path)
		switch {
		case entry != nil && (!entry.MatchesHost(onHost) || entry.IsStandIn()) || m.isPending(path):
			m.addBehind(path)
		case entry == nil && onHost.Type != tree.Absent && staged && (whole || m.layout.required[path]):
			m.visitInWhole(path, onHost)
		}
		isNewDir := onHost.Type == tree.Dir && (entry == nil || entry.Stamp.Inode != onHost.Inode)
		if isNewDir && whole && staged && !m.withholds(path, onHost) {
			m.walkWhole(path)
		}
	}
	return m.materializePaths(m.behind)
}

func (m *mirror) addBehind(path string) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.behind = append(m.behind, path)
}

func (m *mirror) addHostLink(path string) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.toLink = append(m.toLink, path)
	m.isLinked[path] = true
}

// list looks at a directory that is not copied whole.
func (m *mirror) list(dir string) {
	names, _ := m.Host.Names(dir)
	// A required path may lie in a directory that cannot be listed.
	for required := range m.layout.required {
		if parent, name := tree.Split(required); parent == dir && name != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	m.listed = append(m.listed, dir)
	// A temporary directory is large, and its names should be free for the sandbox.
	startsEmpty := m.layout.named[dir] && m.Scratch.coversDir(dir)
	for _, name := range slices.Compact(names) {
		path := tree.Join(dir, name)
		if startsEmpty && !m.layout.required[path] {
			continue
		}
		switch onHost, _ := m.Host.Stat(path); {
		case onHost.Type == tree.Absent:
		case !m.copies(path, onHost):
			if !m.isPending(path) {
				m.addHostLink(path)
			}
		case !m.visit(path, onHost, m.showInCopy(path, onHost).Kind):
		case m.layout.isInWhole(path):
			m.walkWhole(path)
		default:
			m.list(path)
		}
	}
}

// copies chooses between a copy and a host link, and keeps to an earlier choice.
func (m *mirror) copies(path string, onHost tree.Stat) bool {
	isDir, required := onHost.Type == tree.Dir, m.layout.required[path]
	switch {
	case required && isDir:
		return true
	case !m.layout.stages(path) || onHost.Type == tree.Special || m.withholds(path, onHost) || isSystemDir(path):
		return false
	case required || m.Manifest.Get(path) != nil:
		return true
	case m.layout.unused[path] || m.Files.IsHostLink(path) && !m.layout.Afresh || m.Scratch.Covers(path, onHost):
		return false
	}
	if staged, _ := m.Stage.Stat(path); staged.Type != tree.Absent {
		return true
	}
	entries, bytes := m.measure(path, onHost)
	if entries > min(smallEntries, m.entriesLeft) || bytes > min(smallBytes, m.bytesLeft) || !isDir && bytes > smallFile {
		return false
	}
	// What is in a directory is paid for when that is listed.
	m.entriesLeft--
	if !isDir {
		m.bytesLeft -= bytes
	}
	return true
}

func isSystemDir(path string) bool {
	return path == "/dev" || path == "/proc" || path == "/run" || path == "/sys"
}

// measure counts what is at and below path, until that is no longer small.
func (m *mirror) measure(path string, stat tree.Stat) (entries int, bytes int64) {
	if stat.Type != tree.Dir {
		return 1, stat.Size
	}
	names, err := m.Host.Names(path)
	if err != nil || len(names) > smallEntries {
		return smallEntries + 1, 0
	}
	for _, name := range names {
		child := tree.Join(path, name)
		stat, _ := m.Host.Stat(child)
		childEntries, childBytes := m.measure(child, stat)
		entries += childEntries
		bytes += childBytes
		if entries > smallEntries || bytes > smallBytes {
			break
		}
	}
	return entries + 1, bytes
}

// walkWhole looks at everything below a directory that is copied whole. What cannot be listed is left out.
func (m *mirror) walkWhole(dir string) {
	_ = m.Host.Walk(dir, func(path []byte, onHost tree.Stat) bool { return m.visitInWhole(string(path), onHost) })
}

// visitInWhole may be called from several goroutines.
func (m *mirror) visitInWhole(path string, onHost tree.Stat) (enter bool) {
	kind := m.showInCopy(path, onHost).Kind
	switch {
	case onHost.Type == tree.Special || kind == mask.Refused:
		return false
	case slices.Contains(m.layout.Passed, path):
		m.addHostLink(path)
		return false
	}
	return m.visit(path, onHost, kind)
}

// visit notes a path that the copy should have, and reports whether to look below it.
func (m *mirror) visit(path string, onHost tree.Stat, kind mask.Kind) (enter bool) {
	isDir := onHost.Type == tree.Dir
	if track := m.Ledger.Tracks[path]; track.Pending() {
		return isDir && track.Head().Type == tree.Dir
	}
	entry := m.Manifest.Get(path)
	switch {
	case entry != nil:
		m.Manifest.MarkSeen(entry)
		// What is shown of a secret also depends on the policy and on git, so the host's stamp does not vouch for it.
		if !entry.Stale && entry.MatchesHost(onHost) && !kind.HasData() && !entry.IsStandIn() {
			return isDir
		}
	case m.Scratch.Covers(path, onHost):
		// Scratch files are copied once, and from then on are the sandbox's own.
		files := m.Stage.Files().Fork()
		defer files.Forget()
		if staged, _ := files.Stat(path); staged.Type == onHost.Type {
			return isDir && !m.Policy.AllScratch(path)
		}
		if m.Stage.Live() {
			return false
		}
	}
	m.addBehind(path)
	return isDir
}

// linkPackages gives the host's downloaded packages host links. A cache starts empty in a copy, but without a network
// a build needs those packages. A store is looked at if the copy lacks it, or the project's lock file has changed.
func (m *mirror) linkPackages() {
	for _, packages := range registry.PackageStores(m.Policy) {
		if !m.layout.stages(packages.Dir) || !m.Policy.AllScratch(packages.Dir) {
			continue
		}
		for _, project := range []string{m.Policy.Root, m.Policy.Cwd} {
			lockFile := tree.Join(project, packages.LockFile)
			if stat, _ := m.Host.Stat(lockFile); stat.Type != tree.File {
				continue
			}
			if names, _ := m.Stage.Files().Names(packages.Dir); len(names) == 0 || slices.Contains(m.behind, lockFile) {
				_ = m.Host.Walk(packages.Dir, m.linkPackage) // what cannot be listed is fetched again
			}
			break
		}
	}
}

func (m *mirror) linkPackage(path []byte, onHost tree.Stat) (enter bool) {
	_, name := tree.Split(string(path))
	if onHost.Type == tree.Dir && !registry.IsPackageDir(name) {
		return true
	}
	if !registry.IsWrittenInPlace(name) {
		m.addHostLink(string(path))
	}
	return false
}
