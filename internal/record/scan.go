package record

import (
	"slices"
	"sync"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/tree"
)

// scanEntry is a path that may have changed since the last recording, and what the recording finds out about it.
type scanEntry struct {
	path string
	stat tree.Stat // of the stage's entry; absent if the stage has none

	route  route
	entry  manifest.Entry // what the manifest is to have
	change *ledger.Track  // nil if nothing has really changed

	guarded     bool // the host has the path, and a rule keeps it from being changed
	vanished    bool // it was gone by the time that it was read
	newlyHides  bool // it has come to hide the host's directory
	contested   bool // the host has edited the file too
	sawHostEdit bool // and did so before the writer began
	hasNewBase  bool // the change has another base than the path's track so far
	// hostChanged, unless zero, is when the host changed the version that the running sandbox has newly taken.
	hostChanged int64
	// missedEditTo is the file's name on the host, if the sandbox has moved it and the writer may have missed an edit made there.
	missedEditTo string

	// asShown, unless nil, is a staged file of logins with the stand-in's own placeholders for what the host has too.
	asShown []byte
	// hostBeforeLogin, unless nil, is the host's file before this recording saved a login in it.
	hostBeforeLogin *tree.Stat
}

func inTreeOrder(a, b *scanEntry) int { return tree.Compare(a.path, b.path) }

// scanner compares the stage with the manifest.
type scanner struct {
	*recording
	isWholeScratch func(dir string) bool

	mutex   sync.Mutex
	found   []*scanEntry
	skipped map[string]bool // directories in which nothing has happened
}

// scan lists, parents first, the entries of the stage that are new, changed or gone, and the host's entries that they newly hide.
func scan(r *recording) ([]*scanEntry, error) {
	s := &scanner{recording: r, isWholeScratch: r.Scratch.WholeDirs(), skipped: map[string]bool{}}
	r.Manifest.BeginScan()
	if r.Only != nil {
		r.reader.widenScope(r.Only)
	}
	if err := r.Stage.Walk("/", s.visit); err != nil {
		return nil, err
	}
	slices.SortFunc(s.found, inTreeOrder)
	deleted := map[string]bool{}
	if err := r.reader.findDeletions(s, deleted); err != nil {
		return nil, err
	}
	entries := s.found
	for path := range deleted {
		entries = append(entries, &scanEntry{path: path})
	}
	entries = append(entries, otherNames(r.Workspace, entries)...)
	if len(entries) > len(s.found) {
		slices.SortFunc(entries, inTreeOrder)
	}
	return entries, nil
}

// visit runs for every staged file at every step, so it makes a string of path only where it has to.
func (s *scanner) visit(path []byte, stat tree.Stat) (enter bool) {
	if s.Only != nil && !s.Only.Reaches(string(path)) {
		return false
	}
	isDir, entry := stat.Type == tree.Dir, s.Manifest.GetBytes(path)
	if entry == nil && isDir && s.isWholeScratch(string(path)) {
		return false
	}
	quiet := isDir && s.Activity != nil && s.Activity.Quiet(string(path), stat.Inode)
	if entry != nil {
		s.Manifest.MarkSeen(entry)
		if quiet && entry.Staged == stat.Stamp {
			s.mutex.Lock()
			defer s.mutex.Unlock()
			s.skipped[string(path)] = true
			return false
		}
		if s.isUnchanged(path, stat, entry) {
			return isDir
		}
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.found = append(s.found, &scanEntry{path: string(path), stat: stat})
	return true
}

func (s *scanner) isUnchanged(path []byte, stat tree.Stat, entry *manifest.Entry) bool {
	if stat.Whiteout && entry.Type == tree.Absent && entry.Hides {
		return true
	}
	sameStamp := entry.Staged == stat.Stamp
	mayBeMapped := s.Final && entry.ReadEarly
	trusted := !entry.Racy && !entry.Stale && !s.Recovering && !mayBeMapped
	if trusted || !s.reader.isPlainHostCopy(string(path), entry) {
		return sameStamp && trusted
	}
	// A restart of the machine can cut a copied file short, which is not the sandbox's doing.
	return sameStamp || entry.Stale && stat.StatusChange <= entry.Staged.StatusChange
}

// addUnseen adds to deleted the chosen entries of the manifest that the walk should have met, and has not.
func (s *scanner) addUnseen(deleted map[string]bool, chosen func(*manifest.Entry) bool) {
	for path, entry := range s.Manifest.All() {
		if !s.Manifest.WasSeen(entry) && entry.Type != tree.Absent && s.Only.Reaches(path) && !s.wasSkipped(path) && chosen(entry) {
			deleted[path] = true
		}
	}
}

// wasSkipped reports whether path lies in a skipped directory. If so, it notes that of the path's own directory, for its siblings.
func (s *scanner) wasSkipped(path string) bool {
	for dir := tree.Parent(path); dir != "/"; dir = tree.Parent(dir) {
		if s.skipped[dir] {
			if parent := tree.Parent(path); parent != dir {
				s.skipped[parent] = true
			}
			return true
		}
	}
	return false
}
