package commit

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// spareObjects leaves out the removal of objects and of the caches that describe them, unless
// their whole repository goes. The sandbox cannot
// know what needs them: a worktree that it does not see, another session, or what the user has done since.
func (r *repositoryPlan) spareObjects() []Finding {
	erased := r.review.Loss(r.gitDir, r.UpTo).Erased
	if started, _ := r.repos[0].sandboxRefs(); !maps.Equal(started.Refs, r.repos[0].now.Refs) {
		erased = nil // the refs that the user has made since will stay
	}
	spared, writes := 0, r.writesIn(r.gitDir, r.writes)
	r.writes = slices.DeleteFunc(r.writes, func(w *write) bool {
		part := r.part(w)
		if w.after.Type != tree.Absent || w.host.Type == tree.Dir || part != gitrepo.Object && part != gitrepo.Cache {
			return false
		}
		if part == gitrepo.Cache && writes.removes(r.dirAt(gitrepo.Owner(r.rel(w)))) || slices.ContainsFunc(erased, func(dir string) bool { return tree.Within(w.path, dir) }) {
			return false
		}
		if part == gitrepo.Object {
			spared++
		}
		return true
	})
	if spared == 0 {
		return nil
	}
	return []Finding{{r.gitDir, text.Count(spared, "object file") + " that the sandbox removed; your own `git gc` removes what nothing needs"}}
}

// missingObject names one without which the session's commits would be broken on the host, whichever branch they go to.
func (r *repositoryPlan) missingObject() (id string) {
	for i := 0; i < len(r.repos) && r.movesRefs && id == ""; i++ {
		edit := r.review.Edit(r.gitDir, r.repos[i].repo, r.UpTo)
		id = edit.Missing()
		edit.Objects.Close()
	}
	return id
}

// checkIndexObjects notes a conflict if an index that is to be written lists an object that is gone.
func (r *repositoryPlan) checkIndexObjects() {
	if id := r.writesIn(r.gitDir, r.writes).missingFromIndexes(r.UpTo); id != "" && r.conflict == "" {
		r.conflict = "the session's index needs object " + id + ", which has been pruned"
	}
}

// missingFromIndexes names an object that a written index lists, and that neither the host has nor the steps up to one.
func (r repositoryWrites) missingFromIndexes(step int) string {
	for _, path := range slices.Sorted(maps.Keys(r.byPath)) {
		w, rel := r.byPath[path], strings.TrimPrefix(path[len(r.gitDir):], "/")
		if w.data == nil || gitrepo.Classify(rel) != gitrepo.Index {
			continue
		}
		dir := filepath.Join(r.gitDir, commonPrefixOf(gitrepo.Owner(rel)))
		if onHost, _ := r.review.Host.Stat(tree.Join(dir, "objects")); onHost.Type != tree.Dir {
			continue // the host has never had any
		}
		host, _ := r.readIndex(path, versions.Outline(w.host)) // without it, more is checked
		objects := r.review.Objects(&gitrepo.Repo{CommonDir: dir}, step)
		id := objects.MissingFromIndex(host, w.data)
		if objects.Close(); id != "" {
			return id
		}
	}
	return ""
}
