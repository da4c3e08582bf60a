package history

import (
	"errors"
	"slices"
	"sync"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// DropProfileScratch removes from an idle stage what is scratch only by an agent's profile, which next
// does not have. Under next, the agent's locks and caches would pass for changes.
func (r *Recorder) DropProfileScratch(next *policy.Policy) (err error) {
	defer func() { err = errors.Join(err, r.Stage.Finish()) }()
	var (
		mutex sync.Mutex
		paths []string
	)
	err = r.Stage.Walk("/", func(name []byte, stat tree.Stat) bool {
		target := policy.Target{Path: string(name), Dir: stat.Type == tree.Dir}
		was := r.Policy.Decide(policy.OpWrite, target)
		if was.Verb == policy.VerbScratch && was.Profile() != "" && next.Decide(policy.OpWrite, target).Verb != policy.VerbScratch && r.Ledger.Tracks[target.Path] == nil {
			mutex.Lock()
			defer mutex.Unlock()
			paths = append(paths, target.Path)
		}
		return target.Dir && !r.Policy.AllScratch(target.Path)
	})
	if err != nil || len(paths) == 0 {
		return err
	}
	if _, err := r.DropScratch(paths, 0); err != nil {
		return err
	}
	// That leaves the directories which may hold more than scratch.
	slices.SortFunc(paths, tree.Compare)
	for _, path := range slices.Backward(paths) {
		if r.Stage.Release(path) == nil {
			r.dropCarriersOf(path)
		}
	}
	return nil
}
