package plan

import (
	"path/filepath"
	"slices"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// CreatedRisk is a path that appeared on the host during a run, and that the
// host will later run or obey.
type CreatedRisk struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// CreatedRisks compares the findings from before and after a run, and lists
// the risky and protected paths that were created where writes reach the host.
// A directory stands for what is in it.
func CreatedRisks(before, after *Findings) []CreatedRisk {
	old := map[string]bool{}
	for _, point := range before.entries() {
		old[point.Path] = true
	}
	p := after.Policy
	var created []CreatedRisk
	for _, point := range after.entries() {
		if old[point.Path] || len(created) > 0 && tree.Within(point.Path, created[len(created)-1].Path) {
			continue
		}
		write, risk := p.Decide(policy.OpWrite, point.Target()), p.Risk(point.Target())
		if write.Verb != policy.VerbProtect && risk == "" || !before.reachesHost(point.Path, old) {
			continue
		}
		if risk == "" {
			risk = write.Rule
		}
		created = append(created, CreatedRisk{point.Path, risk})
	}
	return created
}

func (f *Findings) entries() []Point {
	points := slices.Clone(f.Points)
	for _, link := range f.ProtectedLinks {
		points = append(points, Point{Path: link})
	}
	return inTreeOrder(points)
}

// reachesHost reports whether the sandbox could have made path on the host,
// going by the nearest of the old points above it.
func (f *Findings) reachesHost(path string, old map[string]bool) bool {
	for path = filepath.Dir(path); !old[path] && path != "/"; {
		path = filepath.Dir(path)
	}
	return f.Policy.Decide(policy.OpWrite, policy.Target{Path: path, Dir: true}).Decision == policy.Allowed
}
