package gitmerge

import (
	"bytes"
	"slices"
	"strings"
	"sync"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/gitrepo/reftable"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/store"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// SeenStacks holds the host's latest stacks, because the host may compact one
// away before the sandbox's change to it is recorded. It is safe for concurrent use.
type SeenStacks struct {
	mutex sync.Mutex
	byDir map[string][][]reftable.File // by git directory, oldest first
}

// Remember reads the host's stack, if path is a list of tables or the lock by which git replaces one.
func (s *SeenStacks) Remember(path string) {
	const maxStacks = 4
	gitDir, isList := GitDirOfList(strings.TrimSuffix(path, ".lock"))
	if !isList {
		return
	}
	files, err := gitrepo.ReadTables(gitDir)
	if err != nil {
		return
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	seen := s.byDir[gitDir]
	if len(seen) > 0 && bytes.Equal(reftable.List(seen[len(seen)-1]), reftable.List(files)) {
		return
	}
	if s.byDir == nil {
		s.byDir = map[string][][]reftable.File{}
	}
	s.byDir[gitDir] = append(seen[max(0, len(seen)-maxStacks+1):], files)
}

func (s *SeenStacks) of(gitDir string) [][]reftable.File {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Clone(s.byDir[gitDir])
}

// TablePinner sees to it that the ledger has each table that a step's lists, or their bases, name.
type TablePinner struct {
	Ledger *ledger.Ledger
	Staged tree.Reader
	Seen   *SeenStacks
	// Checkout is the project's repository at the start of the step, or nil.
	Checkout *gitrepo.State
	// Amends is the step that the changes are added to, or 0 for a new one.
	Amends int

	changes map[string]*ledger.Track
	added   []*ledger.Track
	seen    [][]reftable.File // for the list in hand
}

// Pin returns a step's changes with the tables that they need.
func (p TablePinner) Pin(changed []*ledger.Track) ([]*ledger.Track, error) {
	for _, change := range changed {
		gitDir, isList := GitDirOfList(change.Path)
		if !isList {
			continue
		}
		if p.changes == nil {
			p.changes = map[string]*ledger.Track{}
			for _, change := range changed {
				p.changes[change.Path] = change
			}
		}
		var atStart []reftable.File
		if p.Checkout != nil {
			atStart = p.Checkout.Tables[gitDir]
		}
		p.seen = append(p.Seen.of(gitDir), atStart)
		if err := p.findBase(change, atStart); err != nil {
			return nil, err
		}
		if err := p.pinStack(change); err != nil {
			return nil, err
		}
	}
	return append(changed, p.added...), nil
}

// findBase gives a list whose base is not known the one from the start of the step.
// If the sandbox saw a later one, the reflogs say so: see reftable.Contents.Advance.
func (p *TablePinner) findBase(list *ledger.Track, atStart []reftable.File) error {
	if p.Ledger.Tracks[list.Path] != nil || list.Base.Type != tree.File || !list.Base.Unsure && p.Ledger.Store.Retain(list.Base.Version) {
		return nil
	}
	data := reftable.List(atStart)
	for _, files := range p.seen {
		if seen := reftable.List(files); !list.Base.Unsure && store.DigestOf(seen) == list.Base.Digest {
			data = seen
		}
	}
	if len(data) == 0 {
		return nil
	}
	version, err := p.Ledger.Store.AddFile(list.Path, list.Base.Mode, data)
	list.Base = ledger.Base{Version: version}
	return err
}

func (p *TablePinner) pinStack(list *ledger.Track) error {
	if err := p.Ledger.Store.Flush(); err != nil {
		return err
	}
	inUse := TablePaths(&p.Ledger.History, list.Path, list.Head())
	for _, path := range slices.Concat(inUse, TablePaths(&p.Ledger.History, list.Path, list.Base.Version)) {
		if err := p.pinTable(path, slices.Contains(inUse, path)); err != nil {
			return err
		}
	}
	return nil
}

// pinTable counts a table that the sandbox still uses as added by the sandbox, so that it stays
// in the sandbox's view too. A table that the sandbox has compacted away counts as deleted.
func (p *TablePinner) pinTable(path string, inUse bool) error {
	if p.isPinned(path, inUse) {
		return nil
	}
	data := p.findTable(path)
	if data == nil {
		return nil // a commit will say that the refs cannot be merged
	}
	version, err := p.Ledger.Store.AddFile(path, 0o644, data)
	if staged, _ := p.Staged.Stat(path); staged.Type == tree.File {
		version.Mode = staged.Mode
	}
	if change := p.changes[path]; change != nil {
		change.Base = ledger.Base{Version: version}
		return err
	}
	list := p.changes[tree.Join(tree.Parent(path), reftable.ListName)]
	before, after := version, versions.Version{}
	if inUse {
		before, after = after, before
	}
	change := &ledger.Track{Path: path, Class: list.Class, Base: ledger.Base{Version: before}, Revisions: []ledger.Revision{{Version: after}}}
	p.changes[path] = change
	p.added = append(p.added, change)
	return err
}

// isPinned reports whether the ledger will have a table's contents after the step, as it is.
func (p *TablePinner) isPinned(path string, inUse bool) bool {
	change, track := p.changes[path], p.Ledger.Tracks[path]
	if change == nil {
		_, stored := storedTable(track, p.Ledger.Store.Retain)
		return stored && (!inUse || track.Pending())
	}
	if _, stored := storedTable(change, p.Ledger.Store.Retain); stored {
		return true
	}
	// A change replaces the revision of the step that it amends.
	return track != nil && slices.ContainsFunc(track.Revisions, func(revision ledger.Revision) bool {
		return revision.Type == tree.File && revision.Step != p.Amends
	})
}

func (p *TablePinner) findTable(path string) []byte {
	if data, err := (stacks{&p.Ledger.History}).readTable(path); err == nil {
		return data
	}
	if data, err := tree.ReadFile(p.Staged, path, reftable.MaxSize); err == nil {
		return data
	}
	for _, file := range slices.Concat(p.seen...) {
		if strings.HasSuffix(path, "/"+file.Name) {
			return file.Data
		}
	}
	return nil
}
