package review

import (
	"errors"
	"fmt"
	"slices"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/sqlite"
	"github.com/escrow/escrow/internal/tree"
)

// Selection names some of a session's changes.
type Selection struct {
	Paths []string // absolute; none for the whole project
	All   bool     // outside paths too
	UpTo  int      // a step, or Latest
}

// ErrNothingThere reports a path that selects no pending change.
var ErrNothingThere = errors.New("nothing is pending there")

// NothingThere explains ErrNothingThere for one path.
func NothingThere(path string) error {
	return hint.Wrap(fmt.Errorf("%s: %w", path, ErrNothingThere), "`escrow status` lists what is")
}

// Names reports whether naming selector selects an outside or scratch path
// below it, which it does unless a more specific rule covers that path.
func (r *Review) Names(selector, path string, isDir bool) bool {
	rule := func(path string, isDir bool) policy.Verdict {
		return r.Policy.Decide(policy.OpWrite, policy.Target{Path: path, Dir: isDir})
	}
	own, selectors := rule(path, isDir), rule(selector, true)
	return path == selector || own.Rule == selectors.Rule || !own.Verb.Writes() && selectors.Verb == policy.VerbStage
}

type selector struct {
	*Review
	chosen    map[*ledger.Track]bool
	partners  map[string][]string
	hardLinks map[string][]*ledger.Track // by SameAs
	moved     []*ledger.Track            // chosen as the other end of a rename
	upTo      int
}

// Select returns the tracks that a selection names and those that must go
// with them, and the paths that named none. With undoing, it selects for a
// discard, which needs the directories that were removed, not those added.
func (r *Review) Select(selection Selection, undoing bool) (tracks []*ledger.Track, unmatched []string) {
	s := selector{Review: r, chosen: map[*ledger.Track]bool{}, upTo: selection.UpTo}
	if len(selection.Paths) > 0 {
		s.partners = r.renamePartners(selection.UpTo, undoing)
	}
	if len(selection.Paths) > 0 && !undoing {
		s.hardLinks = r.hardLinks(selection.UpTo)
	}
	for _, track := range r.Tracks() {
		if len(selection.Paths) == 0 && (selection.All || track.Class == ledger.Project) {
			s.chosen[track] = true
		}
	}
	for _, path := range selection.Paths {
		matched := false
		for _, track := range r.Below(path) {
			if selection.All || track.Class == ledger.Project || r.Names(path, track.Path, track.Head().Type == tree.Dir) {
				s.choose(track)
				matched = true
			}
		}
		if !matched {
			unmatched = append(unmatched, path)
		}
	}
	s.completePushes(selection.Paths, undoing)
	s.chooseEmptiedDirs()
	s.chooseParents(undoing)
	for _, track := range r.Tracks() {
		if s.chosen[track] && track.CountUpTo(selection.UpTo) > 0 {
			tracks = append(tracks, track)
		}
	}
	return tracks, unmatched
}

// hardLinks lists the names of each file that has several after a step.
func (r *Review) hardLinks(step int) map[string][]*ledger.Track {
	names := map[string][]*ledger.Track{}
	for _, track := range r.Tracks() {
		if sameAs := track.At(step).SameAs; sameAs != "" {
			names[sameAs] = append(names[sameAs], track)
		}
	}
	return names
}

func (s *selector) choose(track *ledger.Track) {
	if track == nil || s.chosen[track] {
		return
	}
	s.chosen[track] = true
	if gitDir, _, ok := s.Internal(track); ok {
		for _, internal := range s.Below(gitDir) {
			s.chosen[internal] = true
		}
	}
	for _, name := range s.hardLinks[track.At(s.upTo).SameAs] {
		if name.Class == track.Class {
			s.choose(name)
		}
	}
	database := sqlite.DatabaseFor(track.Path)
	for _, path := range database.Parts() {
		if part := s.Ledger.Tracks[path]; part != nil && !s.chosen[part] && (database.In(s.Staged) || database.In(s.Host)) {
			s.choose(part)
		}
	}
	for _, path := range s.partners[track.Path] {
		if partner := s.Ledger.Tracks[path]; !s.chosen[partner] {
			s.moved = append(s.moved, partner)
			s.choose(partner)
		}
	}
}

// chooseEmptiedDirs completes the rename of a directory of which one name was given.
func (s *selector) chooseEmptiedDirs() {
	seen := map[string]bool{}
	for _, track := range s.moved {
		for dir := tree.Parent(track.Path); s.Ledger.Tracks[dir] != nil && !seen[dir]; dir = tree.Parent(dir) {
			seen[dir] = true
			isLeft := func(t *ledger.Track) bool {
				return !s.chosen[t] && t.Base.Type != tree.Dir && t.At(s.upTo).Type != tree.Dir
			}
			own := s.Ledger.Tracks[dir]
			if own.Base.Type == own.At(s.upTo).Type || slices.ContainsFunc(s.Below(dir), isLeft) {
				break
			}
			for _, below := range s.Below(dir) {
				s.chosen[below] = true
			}
		}
	}
}

func (s *selector) chooseParents(undoing bool) {
	for _, track := range slices.Backward(s.Tracks()) {
		parent := s.Ledger.Tracks[tree.Parent(track.Path)]
		if !s.chosen[track] || parent == nil {
			continue
		}
		needed, has := track.At(s.upTo), parent.Base.Version
		if undoing {
			needed, has = track.Base.Version, parent.Head()
		}
		if needed.Type != tree.Absent && has.Type != tree.Dir {
			s.chosen[parent] = true
		}
	}
}

// Without drops some tracks from a selection, and those that make no sense without them.
func (r *Review) Without(tracks []*ledger.Track, dropped map[string]bool, upTo int) []*ledger.Track {
	partners := r.renamePartners(upTo, false)
	for path := range dropped {
		for _, partner := range partners[path] {
			dropped[partner] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(tracks), func(track *ledger.Track) bool {
		if parent := tree.Parent(track.Path); dropped[parent] && r.Ledger.Tracks[parent] != nil && r.Ledger.Tracks[parent].Base.Type != tree.Dir {
			dropped[track.Path] = true
		}
		return dropped[track.Path]
	})
}
