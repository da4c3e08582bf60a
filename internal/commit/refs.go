package commit

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/history"
	"github.com/escrow/escrow/internal/tree"
)

// Refs are merged by their values and not by their files, because a git gc on
// either side moves every one of them into packed-refs without changing any.

func (r *repositoryPlan) refMoved(name string) {
	r.conflict = strings.TrimPrefix(name, "refs/heads/") + " moved on the host too"
}

// mergesByValue reports whether mergeRefs understands what the host has at a write's path.
func (r *repositoryPlan) mergesByValue(w *write) bool {
	name, shared := strings.CutPrefix(r.rel(w), r.before.CommonPrefix)
	_, isLoose := r.now.Loose[name]
	base := w.track.Base
	startKnown := r.review.RemembersRefs(r.gitDir) || base.Type == tree.File && base.Kept() && !base.Unsure
	return shared && startKnown && r.now.Refs != nil && (name == "packed-refs" || isLoose || strings.HasPrefix(name, "refs/") && w.host.Type == tree.Absent)
}

func (r *repositoryPlan) sandboxRefs() (started, staged gitrepo.State) {
	return r.review.SandboxRefs(r.gitDir, r.before, r.changed, r.UpTo)
}

// notePacked finds the loose refs that the sandbox packed while the host removed
// their files too, so that no deletion was recorded.
func (r *repositoryPlan) notePacked() {
	data, _ := r.review.StagedReader(r.gitDir, r.UpTo)(r.before.CommonPrefix + "packed-refs")
	for name, id := range gitrepo.ParsePackedRefs(data) {
		hidden, wasLoose := r.before.Loose[name]
		_, isLoose := r.now.Loose[name]
		rel := r.before.CommonPrefix + name
		if wasLoose && id != hidden && r.review.Ledger.Tracks[tree.Join(r.gitDir, rel)] == nil && (!isLoose || r.now.Refs[name] != r.before.Refs[name]) {
			r.changed = append(r.changed, rel)
		}
	}
}

// mergeRefs corrects the writes so that each ref ends where the side that moved it left it.
func (r *repositoryPlan) mergeRefs() {
	if !r.movesRefs {
		return
	}
	r.notePacked()
	found, left := r.sandboxRefs()
	started, staged := found.Refs, left.Refs
	outcome := r.writesIn(r.gitDir, r.writes).outcome(r.now).Refs
	all := map[string]string{}
	for _, refs := range []map[string]string{started, staged, r.now.Refs, outcome} {
		maps.Copy(all, refs)
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		want := r.now.Refs[name]
		if staged[name] != started[name] {
			if want != started[name] && want != staged[name] {
				r.refMoved(name)
			}
			want = staged[name]
		}
		if outcome[name] != want {
			r.setRef(name, want)
		}
	}
}

func (r *repositoryPlan) setRef(name, id string) {
	w := r.refWrite(r.before.CommonPrefix+name, id)
	r.writes = slices.DeleteFunc(r.writes, func(other *write) bool { return other.path == w.path })
	switch _, isLoose := r.now.Loose[name]; {
	case isLoose && r.now.Refs[name] == id:
	case id == "" && r.now.Refs[name] == r.before.Refs[name]:
		r.conflict = strings.TrimPrefix(name, "refs/heads/") + " was deleted in the sandbox and packed on the host"
	case id == "" || w.host.Type != tree.Absent:
		r.refMoved(name)
	default:
		r.writes = append(r.writes, w)
	}
}

// mergeReflog adds the sandbox's new entries to the host's. Where it is not
// known how the refs stood, a changed reflog may be the only sign that one moved.
func (r *repositoryPlan) mergeReflog(w *write) bool {
	rel, base := r.rel(w), w.track.Base
	switch {
	case r.review.Ledger.Checkout == nil || !r.review.IsProjects(r.gitDir) || w.before.Type != tree.File || w.after.Type != tree.File || !base.Kept():
		return false
	case rel == r.before.GitPrefix+"logs/HEAD":
		if slices.Contains(r.changed, r.before.GitPrefix+"HEAD") && r.now.Commit != r.before.Commit {
			return false // the sandbox switched away from a branch on which the user has worked since
		}
	case !strings.HasPrefix(rel, r.before.CommonPrefix+"logs/refs/") || strings.HasSuffix(rel, gitrepo.Stash):
		return false
	}
	var sides [3][]byte
	for i, version := range []history.Version{base.Version, history.Outline(w.host), w.after} {
		var err error
		if sides[i], err = r.review.Contents(w.track, version); err != nil {
			return false
		}
	}
	seen := map[string]bool{}
	for line := range bytes.Lines(slices.Concat(sides[0], sides[1])) {
		seen[string(line)] = true
	}
	w.data = append([]byte{}, sides[1]...)
	for line := range bytes.Lines(sides[2]) {
		if !seen[string(line)] {
			w.data = append(w.data, line...)
		}
	}
	return true
}
