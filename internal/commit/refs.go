package commit

import (
	"maps"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// Refs are merged by their values and not by their files, because a git gc on
// either side moves every one of them into packed-refs without changing any.

// refPlan is the part of a repositoryPlan for the refs of one repository: the main one, or a submodule.
type refPlan struct {
	*repositoryPlan
	repo        *gitrepo.Repo
	before, now gitrepo.State
	remembered  bool // before is from when the sandbox took the refs, and not from the host's present
}

func (r *repositoryPlan) newRefPlan(repo *gitrepo.Repo) *refPlan {
	refs := &refPlan{repositoryPlan: r, repo: repo}
	refs.before, refs.remembered = r.review.RefsOf(r.gitDir, repo)
	refs.now, _ = repo.State() // one that cannot be read has no refs
	return refs
}

// refsAt gives the plan for the repository that has the file at rel.
func (r *repositoryPlan) refsAt(rel string) *refPlan {
	dir := r.dirAt(commonPrefixOf(gitrepo.Owner(rel)))
	for _, refs := range r.repos {
		if refs.repo.CommonDir == dir {
			return refs
		}
	}
	return r.newRefPlan(&gitrepo.Repo{GitDir: dir, CommonDir: dir})
}

func (r *refPlan) isSubmodule() bool { return r != r.repos[0] }

// refMoved notes a conflict over a ref of the git directory at prefix.
func (r *repositoryPlan) refMoved(prefix, name string) {
	r.conflict = strings.TrimPrefix(name, "refs/heads/") + " moved on the host too"
	if main := r.repos[0].before; prefix != "" && prefix != main.GitPrefix && prefix != main.CommonPrefix {
		r.conflict += ", in " + strings.TrimSuffix(prefix, "/")
	}
}

// mergesByValue reports whether merge understands what the host has at a write's path.
func (r *refPlan) mergesByValue(w *write) bool {
	name, shared := strings.CutPrefix(r.rel(w), r.before.CommonPrefix)
	_, isLoose := r.now.Loose[name]
	base := w.track.Base
	startKnown := r.remembered || !base.Unsure && (base.Type == tree.File && base.IsStored() || base.Type == tree.Absent && name == "packed-refs")
	return shared && startKnown && r.now.Refs != nil && (name == "packed-refs" || isLoose || strings.HasPrefix(name, "refs/") && w.host.Type == tree.Absent)
}

func (r *refPlan) sandboxRefs() (started, staged gitrepo.State) {
	return r.review.SandboxRefs(r.gitDir, r.before, r.changed, r.UpTo)
}

// notePacked finds the loose refs that the sandbox packed while the host removed
// their files too, so that no deletion was recorded.
func (r *refPlan) notePacked() {
	data, _ := r.review.StagedReader(r.gitDir, r.UpTo)(r.before.CommonPrefix + "packed-refs")
	for name, id := range gitrepo.ParsePackedRefs(data) {
		hidden, wasLoose := r.before.Loose[name]
		_, isLoose := r.now.Loose[name]
		rel := r.before.CommonPrefix + name
		track := r.review.Ledger.Tracks[tree.Join(r.gitDir, rel)]
		unrecorded := track == nil || track.Base.Type == tree.Absent && track.At(r.UpTo).Type == tree.Absent
		if wasLoose && id != hidden && unrecorded && (!isLoose || r.now.Refs[name] != r.before.Refs[name]) {
			r.changed = append(r.changed, rel)
		}
	}
}

// merge corrects the writes so that each ref ends where the side that moved it left it.
func (r *refPlan) merge() {
	// Read again: the swap notices a ref that moves after its file was examined, and this one that moved before.
	r.now, _ = r.repo.State()
	if !r.movesRefs {
		return
	}
	switch layouts, _ := r.review.Layouts(r.gitDir, r.before.CommonPrefix, r.UpTo); {
	case r.now.Refs != nil && layouts.Now.Tables != layouts.Started.Tables:
		r.conflict = "you have converted the refs to another format"
	case layouts.Started.Tables != layouts.Staged.Tables:
		if started, _ := r.sandboxRefs(); !maps.Equal(started.Refs, r.now.Refs) {
			r.conflict = "the session converted the refs to another format, and you have changed them"
		}
	case !layouts.Staged.Tables: // mergeStack has seen to tables
		r.mergeFiles()
	}
}

func (r *refPlan) mergeFiles() {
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
				r.refMoved(r.before.CommonPrefix, name)
			}
			want = staged[name]
		}
		if outcome[name] != want {
			r.setRef(name, want)
		}
	}
}

func (r *refPlan) setRef(name, id string) {
	w := r.refWrite(name, id)
	r.writes = slices.DeleteFunc(r.writes, func(other *write) bool { return other.path == w.path })
	switch _, isLoose := r.now.Loose[name]; {
	case isLoose && r.now.Refs[name] == id:
	case id == "" && r.now.Refs[name] == r.before.Refs[name]:
		r.conflict = strings.TrimPrefix(name, "refs/heads/") + " was deleted in the sandbox and packed on the host"
	case id == "" || w.host.Type != tree.Absent:
		r.refMoved(r.before.CommonPrefix, name)
	default:
		r.writes = append(r.writes, w)
	}
}

// mergeReflog adds the sandbox's new entries to the host's. Where it is not
// known how the refs stood, the reflogs may be the only sign that both sides moved one.
func (r *refPlan) mergeReflog(w *write) bool {
	rel := r.rel(w)
	owner := gitrepo.Owner(rel)
	if w.before.Type != tree.File || w.after.Type != tree.File || strings.HasSuffix(rel, gitrepo.Stash) {
		return false
	}
	host, hostErr := r.review.Contents(w.track, versions.Outline(w.host))
	staged, err := r.review.Contents(w.track, w.after)
	if hostErr != nil || err != nil {
		return false
	}
	known := host
	if base, ok := r.review.Stored(w.track.Base.Version); ok {
		known = slices.Concat(base, host) // the host may have expired some since
	}
	added, hostMoved := gitrepo.Parting(known, staged)
	isHead, movesHead := rel == owner+"logs/HEAD", slices.Contains(r.changed, owner+"HEAD")
	switch {
	case isHead && r.remembered && owner == r.before.GitPrefix:
		if movesHead && r.now.Commit != r.before.Commit {
			return false // the sandbox switched away from a branch on which the user has worked since
		}
	case isHead:
		if movesHead && hostMoved {
			return false
		}
	case !r.remembered && hostMoved && len(added) > 0:
		r.refMoved(owner, strings.TrimPrefix(rel, owner+"logs/"))
	}
	w.data = append(append([]byte{}, host...), added...)
	return true
}
