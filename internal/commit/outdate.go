package commit

import (
	"cmp"
	"slices"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// OutdateOutputs makes the next build run again, after a discard or its undo has given the sandbox older
// versions of the changed sources. It dates the pending build outputs of every step later
// than after to just before the oldest of those sources. It changes only the ledger in memory.
func OutdateOutputs(r *review.Review, changed []*ledger.Track, after int) {
	project, own := newProject(&Plan{review: r}), map[string]bool{}
	for _, track := range changed {
		own[track.Path] = true
	}
	var outputs []*ledger.Revision
	for path, track := range r.Ledger.Tracks {
		head := track.Last()
		if !own[path] && head.Step > after && head.Type == tree.File && project.roleOf(path) != source {
			outputs = append(outputs, head)
		}
	}
	var oldest int64
	for i := 0; i < len(changed) && len(outputs) > 0; i++ {
		path := changed[i].Path
		onHost, _ := r.Host.Stat(path)
		seen := versions.Outline(onHost)
		if track := r.Ledger.Tracks[path]; track.Pending() {
			seen = track.Head()
		}
		if seen.Type == tree.File && changed[i].Class == ledger.Project && !r.InRepository(path) && project.roleOf(path) == source {
			oldest = min(cmp.Or(oldest, seen.Modified), seen.Modified)
		}
	}
	if oldest == 0 {
		return
	}
	// The outputs keep their order, and a time of 0 would mean the present.
	slices.SortFunc(outputs, func(a, b *ledger.Revision) int { return cmp.Compare(b.Modified, a.Modified) })
	for i, output := range outputs {
		output.Modified = max(min(output.Modified, oldest-int64(i+1)), 1)
	}
}
