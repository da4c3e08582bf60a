package commit

import (
	"slices"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/tree"
)

// leaveHalfPushes keeps pending each push to a remote on this machine of which only a part is selected.
func (p *Plan) leaveHalfPushes() {
	var left []review.Push
	p.selectedSet = nil
	p.Selected, left = p.review.WithoutHalfPushes(p.Selected, p.Scratch, p.UpTo)
	for _, push := range left {
		with := "the refs that track it"
		if push.SharesFile {
			with = "all of " + p.review.Display(push.From)
		}
		p.Stays = append(p.Stays, Finding{push.To, "the push to it is still pending, along with " + with + "; a commit of this path takes both"})
	}
}

// checkPushes follows the planning of each repository by itself. If a conflict has
// kept one half of a push from the host, the other half must not be written either.
func (p *Plan) checkPushes() {
	if len(p.Conflicts) > 0 {
		return
	}
	for _, push := range p.review.Pushes(p.UpTo) {
		if !p.selectsRefs(push.To, push.Remote) || !p.selectsRefs(push.From, push.Tracking) {
			continue
		}
		switch remote := p.takesRefs(push.To, push.Remote); {
		case remote == p.takesRefs(push.From, push.Tracking):
			continue
		case remote:
			p.writes = slices.DeleteFunc(p.writes, func(w *write) bool { return tree.Within(w.path, push.To) })
		case !push.SharesFile:
			p.writes = slices.DeleteFunc(p.writes, func(w *write) bool { return slices.Contains(push.Tracking, w.track) })
		default:
			p.Conflicts = append(p.Conflicts, Finding{push.To, "it cannot take the push, and the refs that track it share a file with others; --branch commits the session's commits without it"})
			continue
		}
		p.Resolved = append(p.Resolved, Finding{push.To, "the push to it was dropped, since only half of it could be committed; push again yourself"})
	}
}

func (p *Plan) selectsRefs(gitDir string, tracks []*ledger.Track) bool {
	return slices.ContainsFunc(tracks, func(track *ledger.Track) bool {
		return p.isSelected(track) && review.ChangesRefs(gitDir, track, p.UpTo)
	})
}

// takesRefs reports whether the plan writes, or the host already has, each ref that tracks change in a repository.
func (p *Plan) takesRefs(gitDir string, tracks []*ledger.Track) bool {
	for _, track := range tracks {
		if !review.ChangesRefs(gitDir, track, p.UpTo) || slices.ContainsFunc(p.writes, func(w *write) bool { return w.path == track.Path }) {
			continue
		}
		if onHost, _, _ := p.review.OnHost(track, track.At(p.UpTo)); !onHost.Equal(track.At(p.UpTo)) {
			return false
		}
	}
	return true
}
