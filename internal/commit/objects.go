package commit

import (
	"maps"
	"slices"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/tree"
)

// spareObjects leaves out the removal of objects, unless their whole repository goes. The sandbox cannot
// know what needs them: a worktree that it does not see, another session, or what the user has done since.
func (r *repositoryPlan) spareObjects() []Finding {
	erased := r.review.Loss(r.gitDir, r.UpTo).Erased
	if started, _ := r.sandboxRefs(); !maps.Equal(started.Refs, r.now.Refs) {
		erased = nil // the refs that the user has made since will stay
	}
	count := len(r.writes)
	r.writes = slices.DeleteFunc(r.writes, func(w *write) bool {
		return w.after.Type == tree.Absent && r.part(w) == gitrepo.Object && !slices.ContainsFunc(erased, func(dir string) bool { return tree.Within(w.path, dir) })
	})
	if count == len(r.writes) {
		return nil
	}
	return []Finding{{r.gitDir, text.Count(count-len(r.writes), "object file") + " that the sandbox removed; your own `git gc` removes what nothing needs"}}
}

// missingObject names one without which the session's commits would be broken on the host, whichever branch they go to.
func (r *repositoryPlan) missingObject() string {
	if !r.movesRefs {
		return ""
	}
	edit := r.review.Edit(r.gitDir, nil, r.UpTo)
	defer edit.Objects.Close()
	return edit.Missing()
}
