package app

import (
	"context"
	"slices"

	"github.com/escrow/escrow/internal/commit"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/session"
)

// A Summary is everything that is pending at one moment, with the plan of a commit that takes no choices.
// It commits or discards exactly those changes, or else fails with session.ErrChanged. It must be closed.
type Summary struct {
	Snapshot *session.Snapshot
	Changes  []*review.Change

	// These say why Commit would do nothing.
	PlanErr     error
	OnlyOutside bool // no change is in the project
	Blocker     *commit.Blocker

	session *session.Session
	plan    *commit.Plan
}

// Summarize reads what is pending in a session.
func Summarize(s *session.Session) (*Summary, error) {
	snapshot, err := s.Snapshot(session.Options{Seal: true, CountScratch: true})
	if err != nil {
		return nil, err
	}
	summary := &Summary{Snapshot: snapshot, Changes: snapshot.Net(snapshot.Tracks(), review.Latest), session: s}
	summary.OnlyOutside = !slices.ContainsFunc(summary.Changes, func(c *review.Change) bool { return c.Class == ledger.Project })
	summary.plan, summary.PlanErr = snapshot.Plan(commit.Request{Selection: review.Selection{UpTo: review.Latest}})
	if summary.PlanErr == nil {
		summary.Blocker = summary.plan.Blocker()
	}
	return summary, nil
}

// CanCommit reports whether Commit has something to write, and needs no decision for it.
func (s *Summary) CanCommit() bool { return s.PlanErr == nil && !s.OnlyOutside && s.Blocker == nil }

// Commit writes the project's changes to the host.
func (s *Summary) Commit(ctx context.Context, progress commit.Progress) (result CommitResult, err error) {
	if s.PlanErr != nil {
		return result, s.PlanErr
	}
	result = CommitResult{Review: s.Snapshot.Review, Plan: s.plan, Changes: s.plan.Changes(), Blocker: s.Blocker}
	result.Remaining, err = s.session.CommitShown(ctx, s.plan, progress)
	return result, err
}

// Discard drops all the changes, and the scratch files.
func (s *Summary) Discard() error { return s.session.DiscardShown(nil, s.Snapshot.Discarding(nil)) }

// Close releases the snapshot.
func (s *Summary) Close() { s.Snapshot.Close() }
