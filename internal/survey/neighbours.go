package survey

import (
	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
)

// A directory beside the project becomes a repository when .git arrives in it, so each of those is watched until then.

func (w *Watcher) watchNeighbours() {
	const most = 500 // the project may lie in a temporary directory
	if parent := w.policy.Neighbours.Dir; parent != "" {
		w.notifier.add(parent, watchAncestor)
		for _, entry := range firstEntries(parent, most) {
			w.checkNeighbour(tree.Join(parent, entry.Name()))
		}
	}
}

// checkNeighbour follows the arrival of a path. If that makes a repository beside the project, it queues a mask.
func (w *Watcher) checkNeighbour(path string) {
	dir := w.policy.NeighbourAbove(path)
	if dir == "" || path != dir && path != dir+"/.git" {
		return
	}
	if kind, _ := kindAt(dir); kind != unix.DT_DIR {
		return
	}
	w.notifier.add(dir, watchAncestor)
	if _, err := kindAt(dir + "/.git"); err == nil {
		w.pendingMounts = append(w.pendingMounts, plan.Mount{Kind: plan.Mask, Path: dir, Dir: true})
		w.wakeUp()
	}
}
