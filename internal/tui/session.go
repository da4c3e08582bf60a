package tui

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/commit"
	"github.com/escrow/escrow/internal/gitmerge"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/text"
)

// SessionSource is the Source of a real session. It must be closed.
type SessionSource struct {
	Session *session.Session
	// Flag is what a suggested command needs to reach the session.
	Flag string

	snapshot *session.Snapshot
}

// Close releases the last snapshot.
func (s *SessionSource) Close() {
	if s.snapshot != nil {
		s.snapshot.Close()
	}
}

// Load implements Source. What it returned before is of no use once it succeeds.
func (s *SessionSource) Load(level string) (*Pending, error) {
	snapshot, err := s.Session.Snapshot(session.Options{Seal: true, CountScratch: true})
	if err != nil {
		return nil, err
	}
	s.Close()
	s.snapshot = snapshot
	pending := &Pending{Title: snapshot.Display(snapshot.Root), Propose: s.propose}
	list := newItemizer(snapshot.Review)
	for _, step := range snapshot.Steps(review.Level(level)) {
		pending.Steps = append(pending.Steps, Step{step.Number, step.Label, list.items(step.Changes)})
	}
	var notices []string
	if drift := gitmerge.Drift(snapshot.Ledger, snapshot.Root); drift != "" {
		notices = append(notices, "You have "+drift+" since these were staged.")
	}
	if snapshot.Live {
		notices = append(notices, "Still running: R shows what is new.")
	}
	pending.Notice = strings.Join(notices, " ")
	return pending, nil
}

func (s *SessionSource) propose(request Request) (*Proposal, error) {
	if request.Discard {
		return s.proposeDiscard(request.Paths), nil
	}
	return s.proposeCommit(request)
}

func (s *SessionSource) proposeDiscard(paths []string) *Proposal {
	tracks := s.snapshot.Discarding(paths)
	changes := s.snapshot.Net(tracks, review.Latest)
	p := &Proposal{Items: newItemizer(s.snapshot.Review).items(changes), Count: len(changes)}
	if files := s.snapshot.ScratchFiles; len(paths) == 0 && files > 0 {
		p.Items = append(p.Items, Item{Kind: review.Added, Label: text.Count(files, "scratch file"), Note: "in " + strings.Join(s.snapshot.Scratch, ", ")})
	}
	p.Apply = func(func(done, total int)) (string, error) {
		err := s.Session.DiscardShown(paths, tracks)
		return fmt.Sprintf("discarded %s; `escrow undo%s` reverses that", text.Count(p.Count, "change"), s.Flag), lookAgain(err)
	}
	return p
}

func (s *SessionSource) proposeCommit(q Request) (*Proposal, error) {
	request := commit.Request{
		Selection: review.Selection{Paths: q.Paths, All: q.Outside, UpTo: cmp.Or(q.UpTo, review.Latest)},
		Risky:     q.Risky, OnConflict: q.OnConflict, AllowDrift: q.OnDrift == "allow", Branch: q.OnDrift == "branch", Session: s.Session.Name,
	}
	plan, err := s.snapshot.Plan(request)
	if err != nil {
		return nil, err
	}
	// Conflicts are counted whichever way they are settled.
	undecided := plan
	if q.OnConflict != "" {
		request.OnConflict = commit.Stop
		if undecided, err = s.snapshot.Plan(request); err != nil {
			return nil, err
		}
	}
	changes := plan.Changes()
	p := &Proposal{
		Items: newItemizer(s.snapshot.Review).itemsWithFindings(changes, plan), Count: len(changes),
		Risky: len(plan.Risky), Conflicts: len(undecided.Conflicts), Drift: plan.Drift, Blocked: missingDecision(plan),
	}
	if plan.Branch {
		p.Drift = gitmerge.Drift(s.snapshot.Ledger, s.snapshot.Root)
	}
	if len(q.Paths) == 0 {
		outside := slices.DeleteFunc(slices.Clone(s.snapshot.Tracks()), func(track *ledger.Track) bool { return track.Class != ledger.Outside })
		p.Outside = len(s.snapshot.Net(outside, plan.UpTo))
	}
	p.Apply = func(progress func(done, total int)) (string, error) {
		_, err := s.Session.CommitShown(plan, progress)
		return s.outcome(plan, p.Count), lookAgain(err)
	}
	return p, nil
}

func missingDecision(plan *commit.Plan) string {
	switch {
	case plan.Blocked() == nil:
		return ""
	case plan.Drift != "" && !plan.AllowDrift:
		return "Press w to decide where the changes go."
	case len(plan.Risky) > 0 && plan.Request.Risky == "":
		return "Press r to decide on the risky changes."
	case plan.OnConflict == commit.Stop:
		return "Press x to decide on the conflicts."
	}
	return "That cannot settle every conflict: press x again."
}

func (s *SessionSource) outcome(plan *commit.Plan, count int) string {
	const most = 3
	outcome := "committed " + text.Count(count, "change")
	for _, finding := range plan.Resolved[:min(len(plan.Resolved), most)] {
		outcome += fmt.Sprintf("; %s: %s", s.snapshot.Display(finding.Path), hint.InSession(finding.Reason, s.Flag))
	}
	if len(plan.Resolved) > most {
		outcome += fmt.Sprintf("; %d more changed on both sides", len(plan.Resolved)-most)
	}
	return outcome
}

func lookAgain(err error) error {
	if errors.Is(err, session.ErrChanged) {
		return hint.Wrap(err, "the list is up to date now: look again")
	}
	return err
}

// Remaining counts the changes that were pending when the session was last read.
func (s *SessionSource) Remaining() int {
	if s.snapshot == nil {
		return 0
	}
	return s.snapshot.Pending()
}
