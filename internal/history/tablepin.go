package history

import (
	"bytes"
	"slices"
	"strings"
	"sync"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/gitrepo/reftable"
	"github.com/escrow/escrow/internal/tree"
)

// seenStacks holds by git directory the host's latest stacks, oldest first. The
// host may compact one away before the sandbox's change to it is recorded.
type seenStacks struct {
	mutex sync.Mutex
	byDir map[string][][]reftable.File
}

// remember reads the host's stack, if path is a list or the lock by which git replaces one.
func (s *seenStacks) remember(path string) {
	const most = 4
	gitDir, isList := gitDirOfList(strings.TrimSuffix(path, ".lock"))
	if !isList {
		return
	}
	files, err := gitrepo.ReadTables(gitDir)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	seen, list := s.byDir[gitDir], reftable.List(files)
	if err != nil || len(seen) > 0 && bytes.Equal(reftable.List(seen[len(seen)-1]), list) {
		return
	} else if s.byDir == nil {
		s.byDir = map[string][][]reftable.File{}
	}
	s.byDir[gitDir] = append(seen[max(0, len(seen)-most+1):], files)
}

func (s *seenStacks) of(gitDir string) [][]reftable.File {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Clone(s.byDir[gitDir])
}

// pinTables completes a recording's changes with the tables that each changed list and its base name.
func (r *Recorder) pinTables(how Recording, changed []*Track) ([]*Track, error) {
	var pins *tablePins
	for _, change := range changed {
		gitDir, isList := gitDirOfList(change.Path)
		if !isList {
			continue
		} else if pins == nil {
			pins = &tablePins{Recorder: r, amends: how.Step.Number, changes: map[string]*Track{}}
			for _, change := range changed {
				pins.changes[change.Path] = change
			}
		}
		var atStart []reftable.File
		if how.Checkout != nil {
			atStart = how.Checkout.Tables[gitDir]
		}
		pins.seen = append(r.seenStacks.of(gitDir), atStart)
		if err := pins.findBase(change, atStart); err != nil {
			return nil, err
		}
		if err := pins.pinStack(change); err != nil {
			return nil, err
		}
	}
	if pins == nil {
		return changed, nil
	}
	return append(changed, pins.added...), r.Ledger.Store.Flush()
}

type tablePins struct {
	*Recorder
	amends  int // the step, or 0
	changes map[string]*Track
	added   []*Track
	seen    [][]reftable.File // for the list in hand
}

// findBase gives a list whose base is not known the one from the start of the step.
// If the sandbox saw a later one, the logs say so: see Contents.Advance.
func (p *tablePins) findBase(list *Track, atStart []reftable.File) (err error) {
	if p.Ledger.Tracks[list.Path] != nil || list.Base.Type != tree.File || !list.Base.Unsure && list.Base.Kept() {
		return nil
	}
	data := reftable.List(atStart)
	for _, files := range p.seen {
		if seen := reftable.List(files); !list.Base.Unsure && digestOf(seen) == list.Base.Digest {
			data = seen
		}
	}
	if len(data) == 0 {
		return nil
	}
	version, err := p.Ledger.Store.KeepBytes(list.Path, list.Base.Mode, data)
	list.Base = Base{Version: version}
	return err
}

func (p *tablePins) pinStack(list *Track) error {
	if err := p.Ledger.Store.Flush(); err != nil {
		return err
	}
	staged := p.Ledger.tablePaths(list.Path, list.Head())
	for _, path := range slices.Concat(staged, p.Ledger.tablePaths(list.Path, list.Base.Version)) {
		if err := p.pin(path, slices.Contains(staged, path)); err != nil {
			return err
		}
	}
	return nil
}

// tablePaths lists the tables of a version of the list at path. One that cannot be read has none.
func (l *Ledger) tablePaths(path string, version Version) []string {
	list, _ := l.readList(path, version)
	names, _ := reftable.Names(list)
	for i, name := range names {
		names[i] = tree.Join(tree.Parent(path), name)
	}
	return names
}

// pin sees to it that the ledger holds a table. One that the sandbox still uses counts as added by
// it, so that it stays in its view too. One that it has compacted away counts as deleted.
func (p *tablePins) pin(path string, inUse bool) error {
	change, track := p.changes[path], p.Ledger.Tracks[path]
	_, inChange := change.keptTable()
	_, inTrack := track.keptTable()
	// A change replaces the links of the step that it amends.
	outlastsChange := track != nil && slices.ContainsFunc(track.Links, func(link Link) bool { return link.Type == tree.File && link.Step != p.amends })
	if inChange || change != nil && outlastsChange || change == nil && inTrack && (!inUse || track.Differs()) {
		return nil
	}
	data := p.findTable(path)
	if data == nil {
		return nil // a commit will say that the refs cannot be merged
	}
	version, err := p.Ledger.Store.KeepBytes(path, 0o644, data)
	if staged, _ := p.Stage.Stat(path); staged.Type == tree.File {
		version.Mode = staged.Mode
	}
	if change != nil {
		change.Base = Base{Version: version}
		return err
	}
	list := p.changes[tree.Join(tree.Parent(path), reftable.ListName)]
	change = &Track{Path: path, Class: list.Class, Base: Base{Version: version}, Links: []Link{{}}}
	if inUse {
		change.Base, change.Links = Base{}, []Link{{Version: version}}
	}
	p.changes[path], p.added = change, append(p.added, change)
	return err
}

func (p *tablePins) findTable(path string) []byte {
	if data, err := p.Ledger.readTable(path); err == nil {
		return data
	}
	if data, err := readSmall(p.Stage.Files(), path, reftable.MaxSize); err == nil {
		return data
	}
	for _, file := range slices.Concat(p.seen...) {
		if strings.HasSuffix(path, "/"+file.Name) {
			return file.Data
		}
	}
	return nil
}

// holdsRefs reports whether path is a file that says where a repository's refs stand.
func holdsRefs(path string) bool { return gitrepo.PartAt(path).HoldsRefs() }
