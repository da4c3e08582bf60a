package keeper

import (
	"time"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/history"
	"github.com/escrow/escrow/internal/sandbox"
)

// status looks only at the ledger, since every run starts and ends with it.
func (k *keeper) status() Status {
	status, ledger := Status{Launch: k.launch, Oldest: time.Now(), Isolation: k.plan.Isolation, Executable: k.own(sandbox.Executable)}, k.recorder.Ledger
	repositories, steps, first := map[string]bool{}, map[int]bool{}, ledger.LastStep+1
	for _, track := range ledger.Tracks {
		if !track.Differs() {
			continue
		}
		for _, link := range track.Links {
			steps[link.Step], first = true, min(first, link.Step)
		}
		gitDir, _, internal := gitrepo.Split(track.Path)
		if internal && repositories[gitDir] {
			continue
		}
		repositories[gitDir] = internal
		if track.Class == history.Project {
			status.Project++
		} else {
			status.Outside++
		}
	}
	status.Steps = len(steps)
	if step, ok := ledger.Steps[first]; ok {
		status.Oldest = step.Time
	}
	if status.Project > 0 {
		status.Drift = ledger.Drift(k.dir.Root)
	}
	return status
}
