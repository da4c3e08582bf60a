package commit

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/history"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/tree"
)

// planRepository plans a git directory's internals, which go together or not at all.
// Where they cannot, the commits can land on a new branch and the host's refs stay.
func (p *Plan) planRepository(gitDir string, tracks []*history.Track) error {
	if err := p.awaitGit(tracks); err != nil {
		return err
	}
	repo := repositoryPlan{Plan: p, gitDir: gitDir, before: p.review.Refs(gitDir), now: p.review.RefsNow(gitDir)}
	isProjects := p.review.IsProjects(gitDir)
	for _, track := range repo.spareWorktrees(tracks) {
		if err := repo.add(track); err != nil {
			return err
		}
	}
	// Read again: the swap notices a ref that moves after its file was examined, and this one that moved before.
	repo.now = p.review.RefsNow(gitDir)
	repo.mergeRefs()
	if repo.conflict == "" {
		repo.conflict = p.writesIn(gitDir, repo.writes).disturbance(repo.now, repo.before.Head)
	}
	if repo.conflict == "" && !p.Branch {
		repo.checkUnseenEdits()
	}
	if id := repo.missingObject(); id != "" {
		p.unresolvable(&write{path: gitDir}, "the session's commits need object "+id+", which has been pruned; discarding this path drops them and keeps the file changes")
		return nil
	}
	spared := repo.spareObjects()
	switch drifted := p.Drift != "" && isProjects && repo.movesRefs; {
	case repo.conflict == "" && !drifted && !p.Branch:
		p.writes, p.Stays = append(p.writes, repo.writes...), append(p.Stays, spared...)
		if isProjects && len(repo.writes) > 0 {
			_, staged := repo.sandboxRefs()
			p.takenRefs = &staged
		}
	case p.Branch || p.AllowDrift || p.OnConflict != Stop:
		repo.land()
	case repo.conflict != "":
		p.Conflicts = append(p.Conflicts, Finding{gitDir, repo.conflict + "; --branch puts the session's commits on a branch of their own"})
	}
	return nil
}

// awaitGit waits for a git on the host that holds a lock: it would rename its own version over the commit's.
func (p *Plan) awaitGit(tracks []*history.Track) error {
	const patience, pause = time.Second, 10 * time.Millisecond
	deadline := time.Now().Add(patience)
	for _, track := range tracks {
		_, rel, _ := p.review.Internal(track)
		lockable := []gitrepo.Part{gitrepo.Index, gitrepo.Ref, gitrepo.PackedRefs, gitrepo.Config}
		if p.Branch || p.onlyLooks || rel == "" || !slices.Contains(lockable, gitrepo.Classify(rel)) || track.At(p.UpTo).Equal(track.Base.Version) {
			continue
		}
		lock := track.Path + ".lock"
		for stat, _ := p.review.Host.Stat(lock); stat.Type != tree.Absent && p.review.Ledger.Tracks[lock] == nil; stat, _ = p.review.Host.Stat(lock) {
			if time.Now().After(deadline) {
				return hint.Wrap(fmt.Errorf("git is at work on the host: it holds %s; nothing was written", lock),
					"try again when it has finished; if no git is running, remove that file")
			}
			time.Sleep(pause)
		}
	}
	return nil
}

type repositoryPlan struct {
	*Plan
	gitDir      string
	before, now gitrepo.State

	writes    []*write
	changed   []string // relative to gitDir
	movesRefs bool
	conflict  string
}

func (r *repositoryPlan) rel(w *write) string {
	return strings.TrimPrefix(w.path[len(r.gitDir):], "/")
}

func (r *repositoryPlan) part(w *write) gitrepo.Part { return gitrepo.Classify(r.rel(w)) }

func (r *repositoryPlan) add(track *history.Track) error {
	_, rel, _ := r.review.Internal(track)
	part, want := gitrepo.Classify(rel), track.At(r.UpTo)
	if want.Type != tree.Dir && !want.Equal(track.Base.Version) {
		r.changed = append(r.changed, rel)
		r.movesRefs = r.movesRefs || part.HoldsRefs()
	}
	w, err := r.examine(track)
	if w == nil {
		return err
	}
	unchanged := review.HostUnchanged(track.BaseAt(r.UpTo), w.before, w.host)
	isDir := w.after.Type == tree.Dir || w.before.Type == tree.Dir
	switch {
	case part == gitrepo.Object && w.before.Type != tree.Absent && w.after.Type != tree.Absent:
		return nil // the host's copy is as good, and the sandbox's is not trusted
	case isDir && (unchanged || w.after.Type == tree.Absent):
	case isDir && w.before.Type == w.after.Type:
		return nil
	case part == gitrepo.Transient && (!unchanged || strings.HasSuffix(rel, ".lock") && w.after.Type != tree.Absent):
		return nil // a lock would only stop the host's git
	case part == gitrepo.Object:
	case part.HoldsRefs():
		if track.ClashesAt(r.UpTo) || !unchanged && !r.mergesByValue(w) {
			r.refMoved(rel)
		}
	case unchanged:
	case part == gitrepo.Index && r.mergeIndex(w):
	case part == gitrepo.Config && r.mergeConfig(w):
	case part == gitrepo.Reflog && w.after.Type == tree.Absent && !strings.HasSuffix(rel, gitrepo.Stash):
		return nil // its ref decides
	case part == gitrepo.Reflog && r.mergeReflog(w):
	case r.conflict == "" && rel == r.before.GitPrefix+"logs/HEAD":
		r.refMoved("HEAD")
	case r.conflict == "":
		r.conflict = rel + " changed on the host too"
	}
	r.writes = append(r.writes, w)
	return nil
}

func (r *repositoryPlan) mergeIndex(w *write) bool {
	if w.track.BaseAt(r.UpTo).Unsure || !w.track.Base.Kept() || w.before.Type != tree.File || w.after.Type != tree.File {
		return false
	}
	var sides [3][]byte
	for i, version := range []history.Version{w.track.Base.Version, history.Outline(w.host), w.after} {
		contents, err := r.review.Open(w.track, version)
		if err != nil {
			return false
		}
		sides[i], err = io.ReadAll(io.LimitReader(contents, history.LargestIndex))
		if _ = contents.Close(); err != nil {
			return false
		}
	}
	merged, ok := gitrepo.MergeIndex(sides[0], sides[1], sides[2])
	if ok {
		w.data = merged
	}
	return ok
}

// mergeConfig accepts a merge only if it does not make of two harmless edits a risky one.
func (r *repositoryPlan) mergeConfig(w *write) bool {
	if _, reason, err := r.merge(w); err != nil || reason != "" {
		return false
	}
	host, err := r.review.Contents(w.track, history.Outline(w.host))
	return err == nil && (w.data == nil || r.Request.Risky == AllowRisky || gitrepo.ConfigRisk(host, w.data) == "")
}
