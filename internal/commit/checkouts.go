package commit

import (
	"maps"
	"slices"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/tree"
)

// checkouts lists the work trees in which the plan writes, and the git directories whose index it writes.
func (p *Plan) checkouts() []string {
	found, seen := map[string]bool{}, map[string]bool{}
	for _, w := range p.writes {
		switch gitDir, rel, internal := p.review.Internal(&ledger.Track{Path: w.path, Revisions: []ledger.Revision{{}}}); {
		case internal && gitrepo.Classify(rel) == gitrepo.Index:
			found[tree.Parent(w.path)] = true
			if p.review.IsProjects(gitDir) {
				found[p.review.Root] = true
			}
		case internal || w.host.Type == tree.Absent && w.after.Type == tree.Dir:
		default:
			for dir := tree.Parent(w.path); dir != "/" && !seen[dir]; dir = tree.Parent(dir) {
				seen[dir] = true
				if stat, _ := p.review.Host.Stat(tree.Join(dir, ".git")); stat.Type != tree.Absent {
					found[dir] = true
					break
				}
			}
		}
	}
	return slices.Sorted(maps.Keys(found))
}
