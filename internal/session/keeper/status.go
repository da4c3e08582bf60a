package keeper

import (
	"time"

	"github.com/escrow/escrow/internal/gitmerge"
	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/sandbox"
)

// status looks only at the ledger, since every run starts and ends with it.
func (k *keeper) status() Status {
	status, view := Status{Launch: k.launch, Oldest: time.Now(), Isolation: k.plan.Isolation, Executable: k.own(sandbox.Executable)}, &k.workspace.Ledger.History
	repositories, steps, first := map[string]bool{}, map[int]bool{}, view.LastStep+1
	for _, track := range view.Tracks {
		if !track.Pending() {
			continue
		}
		for _, revision := range track.Revisions {
			steps[revision.Step], first = true, min(first, revision.Step)
		}
		gitDir, _, internal := gitrepo.Split(track.Path)
		if internal && repositories[gitDir] {
			continue
		}
		repositories[gitDir] = internal
		if track.Class == ledger.Project {
			status.Project++
		} else {
			status.Outside++
		}
	}
	status.Steps = len(steps)
	if step, ok := view.Steps[first]; ok {
		status.Oldest = step.Time
	}
	if status.Project > 0 {
		status.Drift = gitmerge.Drift(view, k.dir.Root)
	}
	return status
}
