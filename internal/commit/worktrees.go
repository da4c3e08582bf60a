package commit

import (
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/tree"
)

// spareWorktrees leaves out the removal of what git knows of a worktree that the user still has.
// The sandbox may not see that worktree, and then git prunes it, with its index and HEAD.
func (r *repositoryPlan) spareWorktrees(tracks []*ledger.Track) []*ledger.Track {
	worktrees := tree.Join(r.gitDir, "worktrees")
	for _, link := range r.review.Below(worktrees) {
		dir, name := tree.Split(link.Path)
		if name != "gitdir" || tree.Parent(dir) != worktrees || link.At(r.UpTo).Type != tree.Absent || !r.worktreeRemains(link.Path) {
			continue
		}
		if own := r.review.Ledger.Tracks[r.gitDir]; own != nil && own.At(r.UpTo).Type != tree.Dir {
			break // the whole repository goes
		}
		tracks = slices.DeleteFunc(slices.Clone(tracks), func(t *ledger.Track) bool { return t.Path == worktrees || tree.Within(t.Path, dir) })
		r.Stays = append(r.Stays, Finding{dir, "the sandbox pruned this worktree, but you still have it"})
	}
	return tracks
}

// worktreeRemains reports whether the .git file that a host file names exists, and the sandbox has not deleted it.
func (r *repositoryPlan) worktreeRemains(link string) bool {
	const longestPath = 4 << 10
	file, _, err := r.review.Host.OpenFile(link)
	if err != nil {
		return false
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, longestPath))
	target := filepath.Clean(strings.TrimSpace(string(data)))
	if !filepath.IsAbs(target) {
		target = filepath.Join(tree.Parent(link), target)
	}
	track := r.review.Ledger.Tracks[target]
	onHost, _ := r.review.Host.Stat(target)
	return onHost.Type == tree.File && (track == nil || track.At(r.UpTo).Type != tree.Absent)
}
