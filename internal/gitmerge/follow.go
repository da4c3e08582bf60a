package gitmerge

import (
	"errors"
	"maps"
	"slices"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/gitrepo/reftable"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/store"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// RebaseStack makes each pending version of a stack the host's present one, with one more table for the sandbox's
// changes. It returns the new track of the list, and those of its tables. If there is nothing
// to do, or both sides have moved one ref, the list is nil and the sandbox keeps the stack that it has.
func RebaseStack(l *ledger.Ledger, gitDir string, old *ledger.Track, onHost tree.Stat) (list *ledger.Track, tables []*ledger.Track, err error) {
	host, err := gitrepo.ReadStack(gitDir)
	if err != nil || len(host.Files) == 0 || old.Head().Type != tree.File || store.DigestOf(reftable.List(host.Files)) == old.Base.Digest {
		return nil, nil, err
	}
	merged := make([][]reftable.File, len(old.Revisions))
	for i, revision := range slices.Backward(old.Revisions) {
		merged[i] = stacks{&l.History}.merge(host, old, revision.Step)
		if merged[len(merged)-1] == nil {
			return nil, nil, nil
		}
	}
	if list, tables, err = storeStacks(l, old, host.Files, merged); err != nil {
		return nil, nil, err
	}
	list.Base.Mode, list.Base.Stamp = onHost.Mode, onHost.Stamp
	return list, tables, nil
}

// merge gives the host's tables with the sandbox's changes up to a step, or nil if they conflict.
func (s stacks) merge(host *reftable.Stack, list *ledger.Track, step int) []reftable.File {
	edit, err := s.readEdit(host, list, step)
	if err != nil || edit.Unsure || list.At(step).Type != tree.File {
		return nil
	}
	contents, conflict := reftable.Merge(edit.Started, edit.Now, edit.Staged)
	if conflict != "" {
		return nil
	}
	files, err := host.Extend(contents, host.IDSize())
	if err != nil {
		return nil
	}
	return files
}

// storeStacks stores a base and a stack for each revision of a list, and gives the tracks that refer to them.
// A revision without a stack stays as it is, and Clashes.
func storeStacks(l *ledger.Ledger, old *ledger.Track, base []reftable.File, merged [][]reftable.File) (list *ledger.Track, tables []*ledger.Track, err error) {
	add := func(path string, data []byte) versions.Version {
		version, failure := l.Store.AddFile(path, old.Head().Mode, data)
		err = errors.Join(err, failure)
		return version
	}
	list = old.With(old.Revisions...)
	list.Base = ledger.Base{Version: add(old.Path, reftable.List(base))}
	byPath := map[string]*ledger.Track{}
	for i, files := range merged {
		revision := &list.Revisions[i]
		revision.Clashes = files == nil
		if files != nil {
			revision.Version = add(list.Path, reftable.List(files))
		}
		for _, file := range slices.Concat(base, files) {
			path := tree.Join(tree.Parent(list.Path), file.Name)
			known := l.Tracks[path]
			isPinned := known.PendingAs(tree.File) && len(known.Revisions) == 1 && known.At(revision.Step).Type == tree.File
			if !isPinned && byPath[path] == nil {
				byPath[path] = &ledger.Track{Path: path, Class: list.Class, Revisions: []ledger.Revision{{Step: revision.Step, Version: add(path, file.Data)}}}
			}
		}
	}
	return list, slices.Collect(maps.Values(byPath)), errors.Join(err, l.Store.Flush())
}
