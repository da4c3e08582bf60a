package commit

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/ledger"
)

// stopUnreadable blocks the plan, whatever its flags, at a repository that cannot be read.
func (p *Plan) stopUnreadable(gitDir string, reason string) {
	if !slices.Contains(p.Conflicts, Finding{gitDir, reason}) {
		p.Conflicts = append(p.Conflicts, Finding{gitDir, reason})
	}
	p.unreadable = true
}

func unreadableError() error {
	return hint.Wrap(fmt.Errorf("%w, so it cannot tell what the commit would do to it; %w", gitrepo.ErrLayout, ErrNeedsDecision),
		"if it is damaged, `git fsck` says where; if it is in a newer format, update escrow. Until then, name the other paths and commit them with --allow-drift")
}

// checkProjectLayout stops changes to the project's files if it cannot be told which branch they would go to.
func (p *Plan) checkProjectLayout(files []*ledger.Track) {
	repo := p.review.Repo()
	if repo == nil || p.AllowDrift || !slices.ContainsFunc(files, func(track *ledger.Track) bool { return track.Class == ledger.Project }) {
		return
	}
	if _, err := repo.State(); errors.Is(err, gitrepo.ErrLayout) {
		p.stopUnreadable(repo.CommonDir, err.Error())
	}
}

// checkLayouts fails if a repository that the sandbox changed cannot be read, on either side.
func (r *repositoryPlan) checkLayouts(tracks []*ledger.Track) error {
	prefixes := map[string]bool{}
	for _, track := range tracks {
		if _, rel, _ := r.review.Internal(track); gitrepo.Classify(rel) != gitrepo.Other && !track.At(r.UpTo).Equal(track.Base.Version) {
			prefixes[commonPrefixOf(gitrepo.Owner(rel))] = true
		}
	}
	for _, prefix := range slices.Sorted(maps.Keys(prefixes)) {
		if _, err := r.review.Layouts(r.gitDir, prefix, r.UpTo); err != nil {
			return err
		}
		dir := r.dirAt(prefix)
		if _, err := (&gitrepo.Repo{GitDir: dir, CommonDir: dir}).State(); errors.Is(err, gitrepo.ErrLayout) {
			return err
		}
	}
	return nil
}
