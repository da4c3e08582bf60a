package session

import (
	"errors"
)

// Pruned is what went with a session, and had no other copy.
type Pruned struct {
	// Scratch says where the scratch files were, as a person would write it, and ScratchFiles counts them.
	Scratch      []string
	ScratchFiles int
	Undoable     int // commits, discards and rewinds
}

// Prune removes the session if it is idle and has nothing pending. If not, it returns nil.
func (s *Session) Prune() (*Pruned, error) {
	if s.Live() {
		return nil, nil
	}
	h, err := s.hold(false)
	if errors.Is(err, ErrEmpty) {
		h = &held{}
		h.unlock, err = s.lock()
	}
	if err != nil {
		return nil, err
	}
	defer h.unlock()
	pruned := &Pruned{}
	if h.Review != nil {
		defer h.Close()
		if h.live || h.unrecorded != nil || (&Snapshot{Review: h.Review}).Pending() > 0 {
			return nil, h.unrecorded
		}
		if pruned.Scratch, pruned.ScratchFiles, err = h.CountScratch(); err != nil {
			return nil, err
		}
		for i, path := range pruned.Scratch {
			pruned.Scratch[i] = h.Display(path)
		}
		pruned.Undoable = h.Ledger.Actions
	}
	if s.Live() {
		return nil, nil
	}
	return pruned, s.Remove()
}
