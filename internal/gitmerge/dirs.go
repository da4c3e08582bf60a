package gitmerge

import (
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/tree"
)

// RefilledDirs lists, parents first, the directories of loose objects and refs that the sandbox's git has
// emptied and removed, and in which the host's git has since put something. While their removal
// is pending, the sandbox would not see the user's new commits, or would see a ref without its commit.
// It looks only at the paths in among.
func RefilledDirs(history *ledger.History, host tree.Reader, among []string) (refilled []*ledger.Track) {
	var removed []*ledger.Track
	for _, path := range among {
		if track := history.Tracks[path]; track.PendingAs(tree.Absent) && track.Base.Type == tree.Dir && isTidiedAway(history, track.Path) {
			removed = append(removed, track)
		}
	}
	slices.SortFunc(removed, func(a, b *ledger.Track) int { return tree.Compare(b.Path, a.Path) })
	for _, dir := range removed {
		names, _ := host.Names(dir.Path) // the host's git may have removed it too
		if slices.ContainsFunc(names, func(name string) bool {
			child := history.Tracks[tree.Join(dir.Path, name)]
			return !child.Pending() || slices.Contains(refilled, child)
		}) {
			refilled = append(refilled, dir)
		}
	}
	slices.Reverse(refilled)
	return refilled
}

// isTidiedAway reports whether dir lies below the objects or the refs of a repository that the sandbox still has.
func isTidiedAway(history *ledger.History, dir string) bool {
	gitDir, rel, internal := gitrepo.Split(dir)
	if !internal {
		return false
	}
	for top := tree.Parent(dir); top != gitDir && rel != ""; top = tree.Parent(top) {
		if strings.HasSuffix(top, "/objects") || strings.HasSuffix(top, "/refs") {
			return !history.RemovesDir(top)
		}
	}
	return false
}
