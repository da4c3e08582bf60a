package history

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/gitrepo/reftable"
	"github.com/escrow/escrow/internal/tree"
)

// A repository in the reftable format has its refs in a stack: a list, and the tables that it names.
// A version of the list means nothing without those, and git on either side deletes them as it compacts.
// So the ledger has a track for each table that a pending list or its base names, even one of the host's.

// StackEdit is what the sandbox did to the stack of one git directory.
type StackEdit struct {
	Host                 *reftable.Stack
	Now, Started, Staged reftable.Contents // the host's; the sandbox's, before and after
	// Unsure says that what the sandbox started from is not known, so that Started is only a guess.
	Unsure bool
}

// StackEdit reads what the steps up to one did to the stack in gitDir. It fails with gitrepo.ErrLayout or ErrDamaged.
func (l *Ledger) StackEdit(gitDir string, step int) (edit StackEdit, err error) {
	if edit.Host, err = gitrepo.ReadStack(gitDir); err != nil {
		return StackEdit{}, err
	}
	if err = l.readSides(&edit, l.Tracks[tree.Join(gitDir, gitrepo.TableListFile)], step); err != nil && !errors.Is(err, ErrDamaged) {
		err = fmt.Errorf("%w: %w", gitrepo.ErrLayout, err)
	}
	return edit, err
}

func (l *Ledger) readSides(edit *StackEdit, list *Track, step int) (err error) {
	if edit.Now, err = edit.Host.Contents(); err != nil || list == nil || list.At(step).Equal(list.Base.Version) {
		edit.Started, edit.Staged = edit.Now, edit.Now
		return err
	}
	started, startedWhole, err := l.readStack(list.Path, list.Base.Version, edit.Now)
	if err != nil {
		return err
	}
	staged, stagedWhole, err := l.readStack(list.Path, list.At(step), edit.Now)
	if err != nil {
		return fmt.Errorf("in the session, %w", err)
	}
	started.Advance(edit.Now, staged)
	edit.Started, edit.Staged, edit.Unsure = started, staged, !startedWhole || !stagedWhole || list.BaseAt(step).Unsure
	return nil
}

// readStack reads a version of the list at path. If some of it is lost, standIn takes the place of that.
func (l *Ledger) readStack(path string, version Version, standIn reftable.Contents) (_ reftable.Contents, whole bool, err error) {
	list, err := l.readList(path, version)
	whole = !errors.Is(err, fs.ErrNotExist)
	if err != nil && whole {
		return reftable.Contents{}, false, err
	}
	files, err := reftable.Load(list, func(name string) ([]byte, error) {
		data, err := l.readTable(tree.Join(tree.Parent(path), name))
		if errors.Is(err, fs.ErrNotExist) {
			whole, err = false, nil
		}
		return data, err
	})
	if err != nil {
		return reftable.Contents{}, false, err
	} else if whole {
		standIn = reftable.Contents{}
	}
	contents, err := reftable.Over(standIn, slices.DeleteFunc(files, func(file reftable.File) bool { return file.Data == nil }))
	return contents, whole, err
}

func (l *Ledger) readList(path string, version Version) ([]byte, error) {
	switch {
	case version.Type == tree.Absent:
		return nil, nil
	case version.Type != tree.File || version.Size > reftable.MaxSize:
		return nil, errors.New(reftable.ListName + " is not a list of tables")
	case version.Kept():
		return l.Store.Bytes(version)
	}
	list, err := gitrepo.ReadTable(path)
	if err == nil && digestOf(list) != version.Digest {
		return nil, fs.ErrNotExist
	}
	return list, err
}

// readTable takes a table from the host if the history lacks it.
func (l *Ledger) readTable(path string) ([]byte, error) {
	version, kept := l.Tracks[path].keptTable()
	if !kept {
		return gitrepo.ReadTable(path)
	} else if version.Size > reftable.MaxSize {
		return nil, errors.New("a table is larger than escrow reads")
	}
	return l.Store.Bytes(version)
}

// keptTable gives a version of a table whose contents are stored. Git never changes a table, so any will do.
func (t *Track) keptTable() (Version, bool) {
	if t == nil {
		return Version{}, false
	}
	for _, link := range slices.Backward(t.Links) {
		if link.Type == tree.File {
			return link.Version, true
		}
	}
	return t.Base.Version, t.Base.Type == tree.File && t.Base.Kept()
}

// gitDirOfList gives the git directory whose stack has its list at path, if it is one.
func gitDirOfList(path string) (gitDir string, isList bool) {
	gitDir, isList = strings.CutSuffix(path, "/"+gitrepo.TableListFile)
	return gitDir, isList && gitrepo.PartAt(path) == gitrepo.TableList
}

// isInStack reports whether path is a table or a list of them.
func isInStack(path string) bool {
	part := gitrepo.PartAt(path)
	return part == gitrepo.Table || part == gitrepo.TableList
}
