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

// Prune removes the session, apart from its audit log, if it is idle and has nothing pending. If not, it returns nil.
func (s *Session) Prune() (*Pruned, error) {
	if s.Live() {
		return nil, nil
	}
	l, err := s.lockAndRecord(false)
	if errors.Is(err, ErrEmpty) {
		l = &lockedSession{}
		l.unlock, err = s.lock()
	}
	if err != nil {
		return nil, err
	}
	defer l.unlock()
	pruned := &Pruned{}
	if l.Review != nil {
		defer l.workspace.Close()
		if l.live || l.unrecorded != nil || (&Snapshot{Review: l.Review}).Pending() > 0 {
			return nil, l.unrecorded
		}
		if pruned.Scratch, pruned.ScratchFiles, err = l.workspace.Scratch.Count(); err != nil {
			return nil, err
		}
		for i, path := range pruned.Scratch {
			pruned.Scratch[i] = l.Display(path)
		}
		pruned.Undoable = l.Ledger.Undoable()
	}
	if s.Live() {
		return nil, nil
	}
	return pruned, s.Dir.Prune()
}
