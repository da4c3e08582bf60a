package commit

import (
	"slices"

	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/tree"
)

// The stage holds no owners, groups or extended attributes. What a commit writes
// takes them from the host's entry that it succeeds, as after an edit or a rename.

func (w *write) readOwnership(host *tree.Tree) {
	if w.host.Type == tree.Absent || w.onlyMode() {
		return
	}
	if w.had = host.OwnershipOf(w.path, w.host); w.host.Type == w.after.Type {
		w.gets = w.had
	}
}

// inheritAcrossRenames gives a renamed file, and the directories that moved with it, their predecessors' ownership.
func (p *Plan) inheritAcrossRenames() {
	gone, added := map[string]*write{}, map[string]*write{}
	for _, w := range p.writes {
		if w.after.Type == tree.Absent {
			gone[w.path] = w
		}
	}
	for i := 0; i < len(p.writes) && len(gone) > 0; i++ {
		if w := p.writes[i]; w.host.Type == tree.Absent {
			added[w.path] = w
		}
	}
	if len(added) == 0 {
		return
	}
	origins := map[string]string{}
	inherit := func(from, to string) bool {
		old, w := gone[from], added[to]
		if old == nil || w == nil || w.gets != nil || old.host.Type != w.after.Type {
			return false
		}
		w.gets, origins[to] = old.had, from
		return true
	}
	selected := slices.Clone(p.Selected)
	slices.SortFunc(selected, tracksInTreeOrder)
	for _, change := range p.review.Net(selected, p.UpTo) {
		for from, to := change.From, change.Path; change.Kind == review.Renamed && inherit(from, to) && sameName(from, to); {
			from, to = tree.Parent(from), tree.Parent(to)
		}
	}
	// A file that was edited as well is known by its name in such a directory.
	for _, w := range p.writes {
		if dir, name := tree.Split(w.path); origins[dir] != "" {
			inherit(tree.Join(origins[dir], name), w.path)
		}
	}
}

func sameName(a, b string) bool {
	_, a = tree.Split(a)
	_, b = tree.Split(b)
	return a == b
}

// own gives what was built its ownership.
func (b placed) own(host *tree.Tree, mode uint16) error {
	if b.gets == nil {
		return nil
	}
	if err := host.SetOwnership(b.at, b.gets); err != nil || b.after.Type == tree.Symlink {
		return err
	}
	return host.Chmod(b.at, mode)
}
