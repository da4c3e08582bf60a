package history

import (
	"errors"
	"slices"
	"sync"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// Outside the project, only what is small is copied; the rest gets a stand-in.
const (
	smallFile    = 1 << 20
	smallEntries = 200     // in one directory and below it
	smallBytes   = 4 << 20 // likewise
	spareEntries = 4000    // newly copied in one Mirror
	spareBytes   = 64 << 20
)

// CopyLayout says what a copy holds.
type CopyLayout struct {
	Staged []string // directories whose writes are held back
	Passed []string // paths that the sandbox writes on the host
	// Granted are paths with a grant of their own, which may lie in a directory that has none.
	Granted []string
	// Afresh says that another policy chose the stand-ins, so that the first Mirror chooses again.
	Afresh bool

	// Progress hears how many files were copied. An error stops the copying.
	Progress func(done, total int) error

	whole  []string        // copied whatever their size
	named  map[string]bool // by a write rule
	ways   map[string]bool // never stand-ins
	unused map[string]bool // not worth copying, however small
}

// Holds reports whether the sandbox's writes to path are meant to go to the copy.
func (l *CopyLayout) Holds(path string) bool {
	return deepest(l.Staged, path) > deepest(l.Passed, path)
}

// deepest is the length of the longest of dirs that path is within, or 0.
func deepest(dirs []string, path string) (length int) {
	for _, dir := range dirs {
		if tree.Within(path, dir) {
			length = max(length, len(dir))
		}
	}
	return length
}

func (l *CopyLayout) addWay(path string) {
	for ; !l.ways[path]; path = tree.Parent(path) {
		l.ways[path] = true
	}
}

// SetLayout prepares for Mirror.
func (r *Recorder) SetLayout(l *CopyLayout) {
	l.named, l.ways, l.unused = map[string]bool{}, map[string]bool{"/": true}, map[string]bool{}
	p := r.Policy
	for _, dir := range l.Staged {
		l.addWay(dir)
	}
	for _, path := range l.Granted {
		if l.Holds(path) {
			l.addWay(tree.Parent(path))
		}
	}
	if l.Holds(p.Root) && !tree.Within(p.Home, p.Root) {
		l.whole = append(l.whole, p.Root)
		l.addWay(p.Root)
	}
	for _, rule := range p.Rules {
		if !rule.Verb.Writes() || rule.Floating() || !l.Holds(rule.Prefix()) {
			continue
		}
		l.named[rule.Prefix()] = true
		l.addWay(rule.Prefix())
		if rule.Verb == policy.VerbReadWrite || rule.Verb == policy.VerbModify {
			l.whole = append(l.whole, rule.Prefix())
		}
	}
	for path, track := range r.Ledger.Tracks {
		if track.Differs() {
			l.addWay(tree.Parent(path))
		}
	}
	r.findConversations(l)
	r.layout = l
}

// Mirror makes a copy show each pending path's latest version, and the host's
// present one everywhere else. It must follow a recording.
func (r *Recorder) Mirror() error { return r.mirrorWhere(func(string) bool { return true }) }

// mirrorWhere is Mirror, but gives only the chosen paths the host's version.
func (r *Recorder) mirrorWhere(chosen func(path string) bool) error {
	if err := r.loadIndex(); err != nil {
		return err
	}
	// Without its index, nothing says what else the copy holds.
	if len(r.index.entries) == 0 && !r.Stage.Live() {
		if err := r.Distrust(); err != nil {
			return err
		}
	}
	r.scans++
	m := &mirror{Recorder: r, entries: spareEntries, bytes: spareBytes, links: map[string]bool{}}
	m.list("/")
	m.lendPackages()
	r.standIns, r.layout.Afresh = m.links, false
	m.behind = slices.DeleteFunc(m.behind, func(path string) bool { return !chosen(path) })
	unwanted := map[string]bool{}
	for path, entry := range r.index.entries {
		if entry.scan != r.scans && !r.Ledger.Tracks[path].Differs() && chosen(path) {
			unwanted[path], m.behind = true, append(m.behind, path)
		}
	}
	err := r.rewriteCopy(append(m.behind, r.outdated(func(*held) bool { return false })...), unwanted)
	if err != nil {
		return err
	}
	for _, dir := range m.listed {
		err = errors.Join(err, r.explain(edit{path: dir}, r.copy.Unlink(dir, func(path string) bool { return m.links[path] })))
	}
	for _, path := range m.linked {
		err = errors.Join(err, r.explain(edit{path: path}, r.copy.Link(path)))
	}
	return errors.Join(err, r.Stage.Finish())
}

// mirrorOnly is Mirror for some paths of a live copy. It makes no stand-ins.
func (r *Recorder) mirrorOnly(paths []string) error {
	m := &mirror{Recorder: r, links: map[string]bool{}}
	for _, path := range paths {
		stat, _ := r.Host.Stat(path)
		entry, whole := r.index.entries[path], deepest(r.layout.whole, path) > 0
		switch {
		case entry != nil && !entry.follows(stat) || r.Ledger.Tracks[path].Differs():
			m.behind = append(m.behind, path)
		case entry == nil && stat.Type != tree.Absent && r.layout.Holds(path) && (whole || r.layout.ways[path]):
			m.visitWhole(path, stat)
		}
		if isNew := entry == nil || entry.Stamp.Inode != stat.Inode; isNew && whole && stat.Type == tree.Dir && r.layout.Holds(path) && !r.hides(path, stat) {
			_ = r.Host.Walk(path, func(path []byte, stat tree.Stat) bool { return m.visitWhole(string(path), stat) })
		}
	}
	return r.rewriteCopy(m.behind, nil)
}

// Expel removes from a copy the scratch files at and below paths that are now
// denied. They may be the host's, and Mirror does not keep track of them.
func (r *Recorder) Expel(denied []string) (err error) {
	var mutex sync.Mutex
	var found []string
	visit := func(name []byte, stat tree.Stat) bool {
		mutex.Lock()
		defer mutex.Unlock()
		if path := string(name); r.index.entries[path] == nil && !r.layout.ways[path] || stat.Type == tree.File && !r.Ledger.Tracks[path].Differs() {
			found = append(found, path)
		}
		return stat.Type == tree.Dir
	}
	for _, path := range denied {
		if stat, _ := r.Stage.Stat(path); stat.Type != tree.Absent && visit([]byte(path), stat) {
			err = errors.Join(err, r.Stage.Walk(path, visit))
		}
	}
	slices.SortFunc(found, tree.Compare)
	for _, path := range slices.Backward(found) {
		if failure := r.Stage.Release(path); failure == nil {
			r.index.remove(path)
		} else if !tree.NotEmpty(failure) {
			err = errors.Join(err, failure)
		}
	}
	return errors.Join(err, r.Stage.Finish())
}

// mirror goes through the host's files, and finds where the copy is behind them.
type mirror struct {
	*Recorder
	entries int
	bytes   int64
	listed  []string // the directories that may hold stand-ins
	linked  []string
	links   map[string]bool

	mutex  sync.Mutex
	behind []string
}

func (m *mirror) link(path string) { m.linked, m.links[path] = append(m.linked, path), true }

// list looks at a directory that is not copied whole.
func (m *mirror) list(dir string) {
	names, _ := m.Host.Names(dir)
	// The way may lead through a directory that cannot be listed.
	for way := range m.layout.ways {
		if parent, name := tree.Split(way); parent == dir && name != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	m.listed = append(m.listed, dir)
	// A temporary directory is large, and its names should be free.
	bare := m.layout.named[dir] && m.isScratch(dir, tree.Stat{Type: tree.Dir})
	for _, name := range slices.Compact(names) {
		path := tree.Join(dir, name)
		if bare && !m.layout.ways[path] {
			continue
		}
		switch stat, _ := m.Host.Stat(path); {
		case stat.Type == tree.Absent:
		case !m.copies(path, stat):
			if !m.Ledger.Tracks[path].Differs() {
				m.link(path)
			}
		case !m.visit(path, stat):
		case deepest(m.layout.whole, path) > 0:
			// What cannot be listed is left out.
			_ = m.Host.Walk(path, func(path []byte, stat tree.Stat) bool { return m.visitWhole(string(path), stat) })
		default:
			m.list(path)
		}
	}
}

// copies chooses between a copy and a stand-in, and keeps to an earlier choice.
func (m *mirror) copies(path string, stat tree.Stat) bool {
	isDir, way := stat.Type == tree.Dir, m.layout.ways[path]
	switch {
	case way && isDir:
		return true
	case !m.layout.Holds(path) || stat.Type == tree.Special || m.hides(path, stat) || isSystemDir(path):
		return false
	case way || m.index.entries[path] != nil:
		return true
	case m.layout.unused[path] || m.copy.StandsIn(path) && !m.layout.Afresh || m.isScratch(path, stat):
		return false
	}
	if staged, _ := m.Stage.Stat(path); staged.Type != tree.Absent {
		return true
	}
	entries, bytes := m.measure(path, stat)
	if entries > min(smallEntries, m.entries) || bytes > min(smallBytes, m.bytes) || !isDir && bytes > smallFile {
		return false
	}
	if m.entries--; !isDir {
		m.bytes -= bytes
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
		more, size := m.measure(child, stat)
		if entries, bytes = entries+more, bytes+size; entries > smallEntries || bytes > smallBytes {
			break
		}
	}
	return entries + 1, bytes
}

// visitWhole may be called from several goroutines.
func (m *mirror) visitWhole(path string, stat tree.Stat) (enter bool) {
	switch {
	case stat.Type == tree.Special || m.hides(path, stat):
		return false
	case slices.Contains(m.layout.Passed, path):
		m.mutex.Lock()
		defer m.mutex.Unlock()
		m.link(path)
		return false
	}
	return m.visit(path, stat)
}

// visit notes a path that the copy should have, and reports whether to look below it.
func (m *mirror) visit(path string, stat tree.Stat) (enter bool) {
	isDir := stat.Type == tree.Dir
	if track := m.Ledger.Tracks[path]; track.Differs() {
		return isDir && track.Head().Type == tree.Dir
	}
	entry := m.index.entries[path]
	if entry != nil {
		if entry.scan = m.scans; !entry.stale && entry.follows(stat) {
			return isDir
		}
	} else if m.isScratch(path, stat) {
		// Scratch files are copied once, and from then on the sandbox's own.
		own := m.Stage.Files().Fork()
		defer own.Forget()
		if staged, _ := own.Stat(path); staged.Type == stat.Type {
			return isDir && !m.Policy.AllScratch(path)
		} else if m.Stage.Live() {
			return false
		}
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.behind = append(m.behind, path)
	return isDir
}

// follows reports whether the entry is the host's present version.
func (h *held) follows(onHost tree.Stat) bool {
	return h.fromHost() && h.Type == onHost.Type && h.Mode == onHost.Mode && (h.Type == tree.Dir || h.Stamp == onHost.Stamp)
}

// hides reports whether the policy keeps a host path out of the copy. Of a link, it judges the target.
func (r *Recorder) hides(path string, stat tree.Stat) bool {
	if stat.Type == tree.Symlink || stat.Type == tree.Dir && r.layout != nil && r.layout.ways[path] {
		return false
	}
	return r.Policy.Decide(policy.OpRead, policy.Target{Path: path, Dir: stat.Type == tree.Dir}).Decision == policy.Denied
}
