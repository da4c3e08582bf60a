package session

import (
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/commit"
	"github.com/escrow/escrow/internal/history"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/session/state"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/tree"
)

// Discard drops the pending changes at and below paths, or with none all of
// them and the scratch files. approve sees them first, and may stop it. It runs
// under the session's lock, so it must not wait for a reader.
func (s *Session) Discard(paths []string, approve func(*review.Review, []*history.Track) error) error {
	defer stage.EmptyTrash(s.Path()) //nolint:errcheck // a discard may be for the space; what is left goes in the next run
	return s.act(func(h *held) (_ []string, err error) {
		var unrecorded map[string]int64
		if h.unrecorded != nil && !h.live {
			if state.Full(h.unrecorded) == nil {
				return nil, h.unrecorded
			}
			if unrecorded, err = h.Unrecorded(paths); err != nil || len(paths) > 0 && len(unrecorded) == 0 {
				return nil, errors.Join(h.unrecorded, err)
			}
		}
		tracks, scratch, err := selectDiscard(h, paths, unrecorded, approve)
		if err == nil && len(unrecorded) > 0 {
			if err = s.makeRoom(h, unrecorded); err == nil {
				tracks, scratch, err = selectDiscard(h, paths, unrecorded, approve)
			}
		}
		if err != nil {
			return nil, err
		}
		action := h.Ledger.Begin(history.Discard)
		switch {
		case h.live:
			action.SetAside, err = h.ScratchTops(scratch) // the keeper drops them
		case h.unrecorded != nil:
			s.notify("the disk is full, so what the last run left was never recorded, and undo cannot bring it back")
			err = errors.Join(s.MarkEditing(), h.Wipe())
			s.awaitRoom(0)
		default:
			action.SetAside, err = h.DropScratch(scratch, h.Ledger.Actions+1)
		}
		if err != nil || len(tracks) == 0 && len(action.SetAside) == 0 {
			return nil, err
		}
		first := h.Ledger.LastStep
		for _, track := range tracks {
			first = min(first, track.Links[0].Step)
			h.Ledger.Drop(action, track, 0)
		}
		commit.OutdateOutputs(h.Review, tracks, first-1)
		return scratch, s.end(h, action)
	})
}

// selectDiscard returns the approved tracks and the scratch that paths select. Each path must select something.
func selectDiscard(h *held, paths []string, unrecorded map[string]int64, approve func(*review.Review, []*history.Track) error) ([]*history.Track, []string, error) {
	tracks, unmatched := h.Select(review.Selection{Paths: paths, All: len(paths) == 0, UpTo: review.Latest}, true)
	for file := range unrecorded {
		unmatched = slices.DeleteFunc(unmatched, func(path string) bool { return tree.Within(file, path) })
	}
	scratch, err := namedScratch(h, paths, unmatched)
	if err != nil {
		return nil, nil, err
	}
	return tracks, scratch, approve(h.Review, tracks)
}

// makeRoom drops files that a full disk kept from being recorded, and records the rest.
func (s *Session) makeRoom(h *held, files map[string]int64) error {
	if err := h.DropUnrecorded(files); err != nil {
		return err
	}
	s.notify("dropped " + text.Count(len(files), "file") + " that the disk had no room to record; undo cannot reverse that")
	sizes := slices.Sorted(maps.Values(files))
	s.awaitRoom(sizes[len(sizes)-1] / 2)
	recorded := h.Ledger.LastStep
	if h.unrecorded = s.Recover(h.Recorder); h.unrecorded != nil {
		s.notify("warning: a file that was moved there will show as deleted at its old path; discard that too, or a commit deletes your only copy")
		return h.unrecorded
	} else if h.Ledger.LastStep == recorded {
		return nil
	}
	s.notify("the rest of what the last run left is now recorded: see `escrow status`")
	h.Review = review.New(h.Recorder, s.Root)
	return s.restoreMoved(h, recorded, sizes)
}

// awaitRoom waits a moment for more than bytes to be free. A sandbox that has just ended still holds the files removed from its stage.
func (s *Session) awaitRoom(bytes int64) {
	const patience, pause = time.Second, 5 * time.Millisecond
	for began := time.Now(); time.Since(began) < patience; time.Sleep(pause) {
		var disk unix.Statfs_t
		if unix.Statfs(s.Path(), &disk) != nil || float64(disk.Bavail)*float64(disk.Bsize) > float64(bytes) {
			return
		}
	}
}

// restoreMoved takes back the deletions after a step of files that have one of sizes, since they may have been moved to what was dropped.
func (s *Session) restoreMoved(h *held, step int, sizes []int64) error {
	var sources []string
	for _, track := range h.Tracks() {
		was, is := track.At(step), track.Head().Type
		if _, sameSize := slices.BinarySearch(sizes, was.Size); sameSize && was.Type == tree.File && (is == tree.Absent || is == tree.Symlink) {
			sources = append(sources, track.Path)
		}
	}
	if len(sources) == 0 {
		return nil
	}
	names := h.Display(sources[0])
	if more := len(sources) - 1; more > 0 {
		names += " and " + text.Count(more, "more file")
	}
	s.notify("brought back " + names + ", which may have been moved there")
	action := h.Ledger.Begin(history.Discard)
	for _, source := range sources {
		for path := source; path != "/"; path = tree.Parent(path) {
			if track := h.Ledger.Tracks[path]; track != nil && track.Head().Type != tree.Dir {
				h.Ledger.Drop(action, track, step)
			}
		}
	}
	err := s.end(h, action)
	h.Review = review.New(h.Recorder, s.Root)
	return err
}

// namedScratch returns the topmost scratch paths that paths select.
func namedScratch(h *held, paths, unmatched []string) (named []string, err error) {
	if len(paths) == 0 {
		return []string{"/"}, nil
	}
	for _, path := range paths {
		tops, err := h.Scratch(path, true)
		if err != nil {
			return nil, err
		}
		before := len(named)
		for _, top := range tops {
			if h.Names(path, top.Path, top.Type == tree.Dir) {
				named = append(named, top.Path)
			}
		}
		if len(named) == before && slices.Contains(unmatched, path) {
			return nil, review.NothingThere(path)
		}
	}
	return named, nil
}
