package commit

import (
	"slices"
	"time"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// unseenEdits looks for commits that the sandbox made on top of the user's while it had its own
// version of a file that the user changed. It never saw that change, so its commit may revert it.
type unseenEdits struct {
	*repositoryPlan
	steps     []int                    // that moved a ref
	checkouts map[string]*gitrepo.Edit // by directory; nil for one that is in no checkout of this repository
	written   map[string]bool          // by the actions that have been looked at
}

func (r *repositoryPlan) checkUnseenEdits() {
	u := unseenEdits{repositoryPlan: r, steps: r.refSteps(), checkouts: map[string]*gitrepo.Edit{}, written: map[string]bool{}}
	if len(u.steps) == 0 {
		return
	}
	defer u.close()
	found := u.find(r.review.Tracks(), nil)
	// Committing or discarding the file since has not mended the git commit.
	for _, operation := range r.review.Ledger.OperationsSince(u.steps[0]) {
		found = found || u.find(operation.Taken(), operation.Written)
	}
}

// refSteps lists in order the steps that changed a ref.
func (r *repositoryPlan) refSteps() (steps []int) {
	for _, rel := range r.changed {
		if track := r.review.Ledger.Tracks[tree.Join(r.gitDir, rel)]; track != nil && gitrepo.Classify(rel).HoldsRefs() {
			for _, revision := range track.Revisions[:track.CountUpTo(r.UpTo)] {
				steps = append(steps, revision.Step)
			}
		}
	}
	slices.Sort(steps)
	return slices.Compact(steps)
}

// find looks among tracks for a file that was pending in one of the steps, and that the host
// changed too. For a path in written, it judges what the host had before that.
func (u *unseenEdits) find(tracks []*ledger.Track, written []ledger.Replacement) bool {
	replaced := make(map[string]versions.Version, len(written))
	for _, w := range written {
		replaced[w.Path], u.written[w.Path] = w.Before, true
	}
	for _, track := range tracks {
		if track.Class != ledger.Project || track.Base.Type == tree.Dir || u.review.InRepository(track.Path) || !u.wasPending(track) || !u.hostChanged(track, replaced) {
			continue
		}
		edit := u.checkoutOf(tree.Parent(track.Path))
		// From the operation that moved HEAD back, the host's commits may be the sandbox's own.
		if edit == nil || u.written[edit.Host.HeadFile(edit.Now)] {
			continue
		}
		var base []byte
		since := track.Base.Stamp.StatusChange / int64(time.Second)
		if track.Base.Unsure && u.repos[0].before.Commit != u.repos[0].now.Commit {
			since = 0 // the base's time is that of the user's last edit, which may have followed their commit
		} else if !track.Base.Unsure && track.Base.IsStored() {
			base, _ = u.review.Contents(track, track.Base.Version)
		}
		if edit.MayRevert(track.Path[len(edit.Host.WorkTree)+1:], base, since) {
			u.conflict = "the session committed after you without seeing your edit to " + u.review.Display(track.Path) + ", and may revert it"
			return true
		}
	}
	return false
}

func (u *unseenEdits) wasPending(track *ledger.Track) bool {
	return slices.ContainsFunc(u.steps, func(step int) bool {
		return !track.At(step).Equal(track.Base.Version) || !track.At(step-1).Equal(track.Base.Version)
	})
}

func (u *unseenEdits) hostChanged(track *ledger.Track, replaced map[string]versions.Version) bool {
	base := track.Base
	onHost, wasReplaced := replaced[track.Path]
	unchanged := !base.Unsure && (onHost.Equal(base.Version) || base.HasContents() && base.Digest.IsZero())
	if !wasReplaced {
		version, stat, err := u.review.OnHost(track, track.Head())
		onHost, unchanged = version, err != nil || review.HostUnchanged(base, version, stat)
	}
	return !unchanged && onHost.Type != tree.Dir && !onHost.Equal(track.Head())
}

// checkoutOf gives what the sandbox did to the checkout that dir is in, if that keeps its refs in this git directory.
func (u *unseenEdits) checkoutOf(dir string) *gitrepo.Edit {
	edit, known := u.checkouts[dir]
	if known || dir == "/" {
		return edit
	}
	if repo, err := gitrepo.Open(dir); err != nil || repo.WorkTree != dir {
		edit = u.checkoutOf(tree.Parent(dir))
	} else if tree.Within(repo.GitDir, u.gitDir) {
		edit = new(u.review.Edit(u.gitDir, repo, u.UpTo))
	}
	u.checkouts[dir] = edit
	return edit
}

func (u *unseenEdits) close() {
	for dir, edit := range u.checkouts {
		if edit != nil && edit.Host.WorkTree == dir {
			edit.Objects.Close()
		}
	}
}
