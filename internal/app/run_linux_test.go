package app

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"testing"

	"github.com/escrow/escrow/internal/commit"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/session/keeper"
	"github.com/escrow/escrow/internal/testenv"
)

// A sandbox's keeper is this program under another name.
func TestMain(m *testing.M) {
	if os.Args[0] == keeper.Name {
		os.Exit(keeper.Main())
	}
	os.Exit(m.Run())
}

// stage runs a script in a real sandbox, and returns its session.
func stage(t *testing.T, a *App, script string) *session.Session {
	exam, err := a.Examine(t.Context())
	check(t, err)
	if failure, failed := exam.Failure(); failed {
		testenv.Missing(t, "no sandbox can start: "+failure.Detail)
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	check(t, err)
	defer null.Close()
	run, err := a.Start(t.Context(), RunOptions{LaunchOptions: LaunchOptions{Isolation: session.Auto}, Argv: []string{"sh", "-ec", script}})
	check(t, err)
	defer run.Close()
	status, err := run.Execute(t.Context(), Streams{In: null, Out: null, Err: null})
	outcome, leaveErr := run.Leave()
	if err != nil || leaveErr != nil || status != 0 || outcome.Steps == 0 {
		t.Fatalf("status %d and %d steps, with %v and %v", status, outcome.Steps, err, leaveErr)
	}
	t.Cleanup(func() { check(t, run.Session.Dir.Prune()) })
	return run.Session
}

func propose(t *testing.T, s *session.Session, request Request) *Proposal {
	r := NewReview(s, "")
	t.Cleanup(r.Close)
	pending, err := r.Load(review.Medium)
	check(t, err)
	proposal, err := pending.Propose(request)
	check(t, err)
	return proposal
}

func checkAbsent(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s is on the host: %v", path, err)
	}
}

func TestEveryWayToCommitHasTheSameBlocker(t *testing.T) {
	a, root := newProject(t)
	a.Environ = append(a.Environ, "GREETING=hello")
	s := stage(t, a, `printf %s "$GREETING" > plain; echo x > .envrc`)

	proposal := propose(t, s, Request{})
	summary, err := Summarize(s)
	check(t, err)
	defer summary.Close()
	result, commitErr := Commit(t.Context(), s, CommitOptions{Request: commit.Request{Selection: review.Selection{UpTo: review.Latest}}})
	for name, blocker := range map[string]*commit.Blocker{"proposal": proposal.Blocker, "summary": summary.Blocker, "commit": result.Blocker} {
		if blocker == nil || len(blocker.Risky) != 1 || blocker.Risky[0].Path != root+"/.envrc" {
			t.Errorf("the %s is blocked by %+v", name, blocker)
		}
	}
	_, applyErr := proposal.Apply(t.Context(), nil)
	_, summaryErr := summary.Commit(t.Context(), nil)
	for _, err := range []error{commitErr, applyErr, summaryErr} {
		if !errors.Is(err, commit.ErrNeedsDecision) {
			t.Errorf("a blocked commit gave %v", err)
		}
	}
	checkAbsent(t, root+"/plain")

	_, err = propose(t, s, Request{Risky: commit.SkipRisky}).Apply(t.Context(), nil)
	check(t, err)
	if got, err := os.ReadFile(root + "/plain"); string(got) != "hello" {
		t.Errorf("the host has %q: %v", got, err)
	}
	checkAbsent(t, root+"/.envrc")
}

func TestAProposalThatNoLongerHoldsDoesNothing(t *testing.T) {
	a, root := newProject(t)
	proposal := propose(t, stage(t, a, "echo sandbox > f"), Request{})
	check(t, os.WriteFile(root+"/f", []byte("host"), 0o644))
	if _, err := proposal.Apply(t.Context(), nil); !errors.Is(err, session.ErrChanged) {
		t.Errorf("got %v", err)
	}
	if got, _ := os.ReadFile(root + "/f"); string(got) != "host" {
		t.Errorf("the host has %q", got)
	}
}

func TestAnInterruptedCommitWritesNothing(t *testing.T) {
	a, root := newProject(t)
	released := false
	a.Process.CatchInterrupts = func(ctx context.Context) (context.Context, func()) {
		interrupted, interrupt := context.WithCancel(ctx)
		interrupt()
		return interrupted, func() { released = true }
	}
	_, err := propose(t, stage(t, a, "echo sandbox > f"), Request{}).Apply(t.Context(), nil)
	checkRefusal(t, "the commit", err, "interrupted; nothing was written")
	checkAbsent(t, root+"/f")
	if !released {
		t.Error("interrupts are still being caught")
	}
}
