package history

import (
	"slices"

	"github.com/escrow/escrow/internal/tree"
)

// Undo makes the last action's links pending again, in memory, before any that came since.
func (l *Ledger) Undo(action *Action) error {
	l.Actions, l.Committed = action.before.Actions, action.before.Committed
	if action.before.Checkout != nil {
		l.Checkout = action.before.Checkout
	}
	for _, step := range action.before.steps {
		l.Steps[step.Number] = step
	}
	othersPending := len(l.Tracks) > 0
	written := map[string]*Replacement{}
	for i := 0; i < len(action.Written) && othersPending; i++ {
		written[action.Written[i].Path] = &action.Written[i]
	}
	for _, taken := range action.before.tracks {
		if since := l.Tracks[taken.Path]; since != nil {
			if err := l.shareBase(taken, since, action.Kind == Commit, written[taken.Path]); err != nil {
				return err
			}
			taken.Links = append(taken.Links, since.Links...)
			slices.SortStableFunc(taken.Links, func(a, b Link) int { return a.Step - b.Step })
		}
		l.Tracks[taken.Path] = taken
	}
	if othersPending && action.Kind != Commit {
		l.fitIntoDirs()
	}
	return nil
}

// shareBase gives one base to the links that an action took and those that are pending, which may have started
// from another version of the host's. Against the wrong base, a link would seem to undo less, or more, than it does.
func (l *Ledger) shareBase(taken, since *Track, committed bool, written *Replacement) (err error) {
	if isInStack(taken.Path) {
		return nil // refs merge by value, so the older base serves both until mergeHostRefs moves it
	}
	onto := since.Base
	switch {
	case written != nil && (since.Base.Unsure || !since.Base.Equal(written.After) && !since.Base.Equal(taken.Head())):
		// A command that was running during the commit has written what it read before.
		if !since.Base.Equal(taken.Base.Version) || since.Base.Unsure {
			since.Links, err = l.linksOnto(since, taken.Base.Version)
		}
		return err
	case written != nil && !since.Base.Equal(written.After):
		return nil
	case written != nil:
		onto = Base{Version: written.Before} // the host is about to have what the commit replaced
	case since.Base.Stamp.Inode == 0 && since.Base.Equal(taken.Head()) && committed:
		return nil // a commit had only made the last of them the base
	}
	if onto.Equal(taken.Base.Version) || onto.Stamp == taken.Base.Stamp && onto.Stamp.Inode != 0 {
		taken.Base.Unsure = taken.Base.Unsure || onto.Unsure
		return nil
	}
	links, err := l.linksOnto(taken, onto.Version)
	if err != nil || written != nil && links[len(links)-1].Clashes {
		return err // the commit settled a conflict, which is now open again
	}
	taken.Base, taken.Links = onto, links
	return nil
}

// linksOnto returns a track's links as changes to another base.
func (l *Ledger) linksOnto(track *Track, onto Version) ([]Link, error) {
	links := slices.Clone(track.Links)
	for i := range links {
		links[i].Clashes = links[i].Clashes || track.Base.Unsure
	}
	return l.Store.rebase(track.Path, links, track.Base.Version, onto)
}

// fitIntoDirs settles the cases in which one step has done away with a directory, and another, which
// did not see that, has put something into it. The later step stands, as it does when both wrote one path.
func (l *Ledger) fitIntoDirs() {
	for _, track := range l.Sorted() {
		for dir := tree.Parent(track.Path); dir != "/" && track.Head().Type != tree.Absent; dir = tree.Parent(dir) {
			above := l.Tracks[dir]
			if above == nil || above.Head().Type == tree.Dir || !above.Differs() && above.Base.Type != tree.Absent {
				continue
			}
			removed := above.Links[len(above.Links)-1].Step
			if first := track.Count(removed); first < len(track.Links) {
				above.Links = append(above.Links, Link{Step: track.Links[first].Step, Version: above.lastDir()})
			} else if track.Differs() {
				track.Links = append(track.Links[:track.Count(removed-1)], Link{Step: removed})
			}
		}
	}
}

// lastDir returns the latest directory that the path has been, or else an ordinary one.
func (t *Track) lastDir() Version {
	for _, link := range slices.Backward(t.Links) {
		if link.Type == tree.Dir {
			return link.Version
		}
	}
	if t.Base.Type == tree.Dir {
		return t.Base.Version
	}
	return Version{Type: tree.Dir, Mode: 0o755}
}
