package commit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/history"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/tree"
)

// Undo gives the host back what a commit replaced, and makes the commit's
// changes pending again. If the host has changed any of it since, it writes
// nothing and returns those paths. The locks are as for Apply.
func Undo(r *review.Review, action *history.Action, lock *Lock, progress Progress) (conflicts []Finding, err error) {
	p := &Plan{Request: Request{OnConflict: Stop}, review: r}
	if err := p.planUndoAll(action); err != nil {
		return nil, err
	}
	if len(p.Conflicts) == 0 {
		p.checkRepositories(action)
	}
	if err := errors.Join(p.keepDatabasesWhole(), p.fitDirectories()); err != nil {
		return nil, err
	}
	if len(p.Conflicts) > 0 {
		return p.Conflicts, hint.Wrap(fmt.Errorf("the host has changed what the commit wrote; %w", ErrNeedsDecision),
			"put those paths back as the commit left them, or leave the commit in place")
	}
	p.setUndoTimes()
	if err := p.keepData(); err != nil {
		return nil, notWritten(err)
	}
	if err := r.Ledger.Undo(action); err != nil {
		return nil, notWritten(err)
	}
	return nil, p.write(lock, progress)
}

func (p *Plan) planUndoAll(action *history.Action) error {
	undone := map[string]bool{} // the directories of the stacks that are not taken back file by file
	for _, written := range action.Written {
		if dir, name := tree.Split(written.Path); name == undoNoteName && gitrepo.PartAt(written.Path) == gitrepo.Table {
			var err error
			if undone[dir], err = p.undoStack(written, action); err != nil {
				return err
			}
			undone[written.Path] = true
		}
	}
	for _, written := range action.Written {
		if undone[written.Path] || undone[tree.Parent(written.Path)] {
			continue
		}
		if err := p.planUndo(written, action); err != nil {
			return err
		}
	}
	return nil
}

func (p *Plan) planUndo(written history.Replacement, action *history.Action) (err error) {
	w := &write{path: written.Path, after: written.Before, gets: written.Ownership}
	committed := &history.Track{Path: written.Path, Base: history.Base{Version: written.After}}
	if w.before, w.host, err = p.review.OnHost(committed, written.Before); err != nil {
		return explainAccess(err)
	}
	if after := written.After; w.before.Type == tree.File && w.before.Mode&0o400 == 0 &&
		w.before.Mode == after.Mode && w.before.Size == after.Size && w.before.Modified == after.Modified {
		w.before = after // it cannot be read, so its time has to do
	}
	gitDir, rel, internal := gitrepo.Split(w.path)
	switch part := gitrepo.Classify(rel); {
	case internal && part == gitrepo.Ref && w.host.Type == tree.Absent && w.after.Type == tree.Absent && p.isPacked(gitDir, rel):
		p.Conflicts = append(p.Conflicts, Finding{w.path, "packed since the commit"})
	case w.before.Equal(w.after):
	case internal && part == gitrepo.Object && w.after.Type == tree.Absent && !removes(action, gitDir):
		// The user may have built on it, and git collects what nothing needs.
	case w.before.Equal(written.After):
		w.readOwnership(p.review.Host)
		p.writes = append(p.writes, w)
		if internal && part == gitrepo.Index && w.after.Type == tree.File {
			return p.restoreIndex(w)
		}
	case !internal || part != gitrepo.Transient && part != gitrepo.Cache:
		p.Conflicts = append(p.Conflicts, Finding{w.path, "changed since the commit"})
	}
	return nil
}

// checkRepositories finds what an undo would break although the host has not changed its paths.
func (p *Plan) checkRepositories(action *history.Action) {
	restoresObjects := map[string]bool{}
	for _, w := range p.writes {
		if gitDir, rel, internal := gitrepo.Split(w.path); internal && (rel != "" || w.host.Type == tree.Dir) {
			restoresObjects[gitDir] = restoresObjects[gitDir] || gitrepo.Classify(rel) == gitrepo.Object && w.after.Type == tree.File
		}
	}
	for _, gitDir := range slices.Sorted(maps.Keys(restoresObjects)) {
		writes, edit := p.writesIn(gitDir, p.writes), p.review.Edit(gitDir, nil, 0)
		edit.Started, edit.Staged = edit.Now, writes.outcome(edit.Now)
		head := edit.Now.Head
		if then := action.Checkout(); then != nil && p.review.IsProjects(gitDir) {
			head = then.Head
		}
		if reason := writes.disturbance(edit.Now, head); reason != "" {
			p.Conflicts = append(p.Conflicts, Finding{gitDir, reason})
		} else if id := cmp.Or(edit.Missing(), writes.missingFromIndexes(0)); id != "" && !restoresObjects[gitDir] {
			p.Conflicts = append(p.Conflicts, Finding{gitDir, "object " + id + " has been pruned since"})
		}
		edit.Objects.Close()
	}
}

// isPacked reports whether a ref that has no file of its own still exists.
func (p *Plan) isPacked(gitDir, rel string) bool {
	name := gitrepo.RefName(rel)
	return p.packedRefs(tree.Join(gitDir, strings.TrimSuffix(rel, name)+"packed-refs"))[name] != ""
}

// removes reports whether undoing the action removes path.
func removes(action *history.Action, path string) bool {
	written := replacementAt(action, path)
	return written.Path == path && written.Before.Type == tree.Absent
}

// replacementAt gives what an action wrote at path, or the zero Replacement.
func replacementAt(action *history.Action, path string) history.Replacement {
	if i, found := slices.BinarySearchFunc(action.Written, path, atPath); found {
		return action.Written[i]
	}
	return history.Replacement{}
}

func atPath(w history.Replacement, path string) int { return tree.Compare(w.Path, path) }

// keepData stores the contents that the undo has made itself.
func (p *Plan) keepData() (err error) {
	store := p.review.Ledger.Store
	for _, w := range p.writes {
		if modified := w.after.Modified; w.data != nil && err == nil {
			w.readOwnership(p.review.Host)
			w.after, err = store.KeepBytes(w.path, w.after.Mode, w.data)
			w.after.Modified = modified
		}
	}
	return errors.Join(err, store.Flush())
}
