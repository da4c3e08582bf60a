package session

import (
	"errors"
	"fmt"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/commit"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/history"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/session/keeper"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/tree"
)

// act runs an action on the locked session, and then makes the stage show its
// outcome. The action returns where a live sandbox is to lose its scratch files.
func (s *Session) act(action func(*held) (dropScratch []string, err error)) error {
	h, err := s.hold(true)
	if err != nil {
		return err
	}
	defer h.Close()
	dropScratch, err := action(h)
	if err == nil && !h.live {
		_ = h.NoteMissing() // Show meets the same failure, and reports it
		s.Show(h.Recorder)
	}
	h.unlock()
	if err != nil || !h.live {
		return err
	}
	// A keeper that ends first does the same as it leaves.
	_, err = s.withKeeper(func(client *keeper.Client) error {
		notices, err := client.Show(dropScratch, h.Ledger.Actions)
		for _, notice := range notices {
			s.notify(notice)
		}
		return err
	})
	return err
}

func (s *Session) logAction(kind string, changes int) {
	log := audit.Open(s.AuditPath(), s.Name)
	log.Record(audit.Event{Kind: audit.File, Op: kind, Target: text.Count(changes, "change"), Verdict: audit.Allowed})
	_ = log.Close() // a full disk must not undo the action
}

// Commit plans a commit and shows the plan to approve, which may stop it with
// an error, and then applies it. Both happen under the session's lock and
// that of commits, so neither approve nor progress may wait for a reader.
func (s *Session) Commit(request commit.Request, approve func(*review.Review, *commit.Plan) error, progress commit.Progress) error {
	request.Session = s.Name
	return s.act(func(h *held) ([]string, error) {
		if h.unrecorded != nil {
			return nil, h.unrecorded
		}
		if err := checkStep(h.Ledger, request.UpTo); err != nil {
			return nil, err
		}
		for _, path := range request.Paths {
			tracks, err := h.ScratchTracks(path, func(e history.ScratchEntry) bool { return h.Names(path, e.Path, e.Type == tree.Dir) })
			if err != nil {
				return nil, err
			}
			request.Scratch = append(request.Scratch, tracks...)
		}
		lock, err := commit.TakeLock(s.State, s.notify)
		if err != nil {
			return nil, err
		}
		defer lock.Release()
		plan, err := commit.NewPlan(h.Review, request)
		if err == nil {
			s.warnOfCopyPaths(h.Review, plan)
			err = approve(h.Review, plan)
		}
		if err == nil {
			err = plan.Apply(lock, progress)
		}
		if err == nil && len(plan.Selected) > 0 {
			s.logAction(history.Commit, len(plan.Selected))
		}
		return nil, err
	})
}

// ErrNoSuchStep reports a step number that was never given.
var ErrNoSuchStep = errors.New("no such step")

// CheckStep refuses a step number beyond the last.
func (s *Snapshot) CheckStep(step int) error { return checkStep(s.Ledger, step) }

func checkStep(ledger *history.Ledger, step int) error {
	if step != review.Latest && step > ledger.LastStep {
		return hint.Wrap(fmt.Errorf("%w: %d", ErrNoSuchStep, step), "the last one is %d; `escrow status` lists those that are pending", ledger.LastStep)
	}
	return nil
}

func (s *Session) end(h *held, action *history.Action) error {
	if err := h.Ledger.End(action); err != nil {
		return err
	}
	if err := h.Ledger.Save(); err != nil {
		return err
	}
	s.logAction(action.Kind, len(action.Taken()))
	return nil
}

// Rewind drops the steps after one, and returns how many there were.
func (s *Session) Rewind(step int) (dropped int, err error) {
	err = s.act(func(h *held) ([]string, error) {
		if err := errors.Join(h.unrecorded, checkStep(h.Ledger, step)); err != nil {
			return nil, err
		}
		if committed := h.Ledger.Committed; step < committed {
			return nil, hint.Wrap(fmt.Errorf("cannot rewind past step %d, which was committed", committed),
				"`escrow rewind %d` goes back as far as it can; `escrow undo` reverses a commit", committed)
		}
		action, steps := h.Ledger.Begin(history.Rewind), map[int]bool{}
		for _, track := range h.Tracks() {
			for _, link := range track.Links[track.Count(step):] {
				steps[link.Step] = true
			}
			h.Ledger.Drop(action, track, step)
		}
		if dropped = len(steps); dropped == 0 {
			return nil, nil
		}
		return nil, s.end(h, action)
	})
	return dropped, err
}

// Undo reverses the last commit, discard or rewind, and returns which it was.
// If the host has changed what a commit wrote, it returns those paths.
func (s *Session) Undo(progress commit.Progress) (kind string, conflicts []commit.Finding, err error) {
	err = s.act(func(h *held) ([]string, error) {
		action, err := h.Ledger.LastAction()
		if err = errors.Join(h.unrecorded, err); err != nil {
			return nil, err
		}
		if kind = action.Kind; kind == history.Commit {
			conflicts, err = s.undoCommit(h, action, progress)
		} else {
			overwritten := overwrittenSince(h.Review, action)
			if err = h.Ledger.Undo(action); err == nil {
				commit.OutdateOutputs(h.Review, action.Taken(), action.LastStep())
				err = h.Ledger.Save()
			}
			if err == nil && overwritten != "" {
				s.notify(overwritten)
			}
		}
		if err == nil && len(action.SetAside) > 0 {
			err = stage.NumberFormerSetAside(s.Path(), h.Ledger.Actions+1)
		}
		if err == nil {
			s.logAction("undo", len(action.Taken()))
		}
		return nil, err
	})
	return kind, conflicts, err
}

func (s *Session) undoCommit(h *held, action *history.Action, progress commit.Progress) ([]commit.Finding, error) {
	lock, err := commit.TakeLock(s.State, s.notify)
	if err != nil {
		return nil, err
	}
	defer lock.Release()
	return commit.Undo(h.Review, action, lock, progress)
}

// ErrIdle reports a request that only a live session can take.
var ErrIdle = errors.New("the session is not running")

// Tell calls use on the keeper of a live session.
func (s *Session) Tell(use func(*keeper.Client) error) error {
	live, err := s.withKeeper(use)
	if !live {
		return fmt.Errorf("%s: %w", s.Name, ErrIdle)
	}
	return err
}
