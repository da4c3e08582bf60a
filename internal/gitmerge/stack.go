// Package gitmerge merges git's refs by their values, where merging the files that hold them would be wrong.
//
// A ref that has a file of its own needs nothing from here: it follows the host
// like any other file. This package is for the two formats that keep many refs together.
//
// In packed-refs, `git gc` moves refs between files without changing them.
//
// In the reftable format, refs are in a stack: a list, and the tables that it
// names. A version of the list means nothing without those tables, and git on
// either side deletes tables as it compacts them. So the ledger has a track for
// each table that a pending list or its base names, even for one of the host's.
//
// The functions here read the ledger and return tracks. The caller puts those into force.
package gitmerge

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/gitrepo/reftable"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/store"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// StackEdit is what the sandbox did to the stack of one git directory.
type StackEdit struct {
	Host                 *reftable.Stack
	Now, Started, Staged reftable.Contents // the host's; the sandbox's before, and after
	// Unsure says that what the sandbox started from is not known, so that Started is only a guess.
	Unsure bool
}

// ReadStackEdit reads what the steps up to one did to the stack in gitDir. It fails with gitrepo.ErrLayout or versions.ErrDamaged.
func ReadStackEdit(history *ledger.History, gitDir string, step int) (StackEdit, error) {
	host, err := gitrepo.ReadStack(gitDir)
	if err != nil {
		return StackEdit{}, err
	}
	edit, err := stacks{history}.readEdit(host, history.Tracks[tree.Join(gitDir, gitrepo.TableListFile)], step)
	if err != nil && !errors.Is(err, versions.ErrDamaged) {
		err = fmt.Errorf("%w: %w", gitrepo.ErrLayout, err)
	}
	return edit, err
}

// GitDirOfList gives the git directory whose stack has its list at path, if path is such a list.
func GitDirOfList(path string) (gitDir string, isList bool) {
	gitDir, isList = strings.CutSuffix(path, "/"+gitrepo.TableListFile)
	return gitDir, isList && gitrepo.PartAt(path) == gitrepo.TableList
}

// TablePaths lists the tables of a version of the list at path. A list that cannot be read has none.
func TablePaths(history *ledger.History, path string, version versions.Version) []string {
	list, _ := stacks{history}.readList(path, version)
	names, _ := reftable.Names(list)
	for i, name := range names {
		names[i] = tree.Join(tree.Parent(path), name)
	}
	return names
}

// stacks reads lists and tables from the ledger, or from the host where the ledger lacks them.
type stacks struct{ *ledger.History }

// readEdit takes a nil list for one that the sandbox has not changed.
func (s stacks) readEdit(host *reftable.Stack, list *ledger.Track, step int) (StackEdit, error) {
	now, err := host.Contents()
	edit := StackEdit{Host: host, Now: now}
	if err != nil || list == nil || list.At(step).Equal(list.Base.Version) {
		edit.Started, edit.Staged = now, now
		return edit, err
	}
	started, startedWhole, err := s.readStack(list.Path, list.Base.Version, now)
	if err != nil {
		return edit, err
	}
	staged, stagedWhole, err := s.readStack(list.Path, list.At(step), now)
	if err != nil {
		return edit, fmt.Errorf("in the session, %w", err)
	}
	started.Advance(now, staged)
	edit.Started, edit.Staged = started, staged
	edit.Unsure = !startedWhole || !stagedWhole || list.BaseAt(step).Unsure
	return edit, nil
}

// readStack reads a version of the list at path. If some of it is lost, the rest is laid over fallback.
func (s stacks) readStack(path string, version versions.Version, fallback reftable.Contents) (_ reftable.Contents, whole bool, err error) {
	list, err := s.readList(path, version)
	whole = !errors.Is(err, fs.ErrNotExist)
	if err != nil && whole {
		return reftable.Contents{}, false, err
	}
	files, err := reftable.Load(list, func(name string) ([]byte, error) {
		data, err := s.readTable(tree.Join(tree.Parent(path), name))
		if errors.Is(err, fs.ErrNotExist) {
			whole = false
			return data, nil
		}
		return data, err
	})
	if err != nil {
		return reftable.Contents{}, false, err
	}
	if whole {
		fallback = reftable.Contents{}
	}
	contents, err := reftable.Over(fallback, slices.DeleteFunc(files, func(file reftable.File) bool { return file.Data == nil }))
	return contents, whole, err
}

func (s stacks) readList(path string, version versions.Version) ([]byte, error) {
	switch {
	case version.Type == tree.Absent:
		return nil, nil
	case version.Type != tree.File || version.Size > reftable.MaxSize:
		return nil, errors.New(reftable.ListName + " is not a list of tables")
	case version.IsStored():
		return s.Contents.Bytes(version)
	}
	list, err := gitrepo.ReadTable(path)
	if err == nil && store.DigestOf(list) != version.Digest {
		return nil, fs.ErrNotExist
	}
	return list, err
}

func (s stacks) readTable(path string) ([]byte, error) {
	version, stored := storedTable(s.Tracks[path], versions.Version.IsStored)
	if !stored {
		return gitrepo.ReadTable(path)
	}
	if version.Size > reftable.MaxSize {
		return nil, errors.New("a table is larger than escrow reads")
	}
	return s.Contents.Bytes(version)
}

// storedTable gives a version of a table whose contents are stored. Git never changes a table, so any version will do.
func storedTable(table *ledger.Track, isStored func(versions.Version) bool) (versions.Version, bool) {
	if table == nil {
		return versions.Version{}, false
	}
	for _, revision := range slices.Backward(table.Revisions) {
		if revision.Type == tree.File {
			return revision.Version, true
		}
	}
	return table.Base.Version, table.Base.Type == tree.File && isStored(table.Base.Version)
}
