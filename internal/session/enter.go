package session

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/sandbox/ipc"
	"github.com/escrow/escrow/internal/session/keeper"
	"github.com/escrow/escrow/internal/session/state"
	"github.com/escrow/escrow/internal/stage"
)

// ErrLive reports a session that is live, to a caller who would not join it.
var ErrLive = errors.New("the session is live")

// Enter starts the session's sandbox as prepare describes it or, with mayJoin,
// joins the one that is running. prepare fills in all of the spec but its Dir, and gives its policy the seed.
func (s *Session) Enter(ctx context.Context, mayJoin bool, prepareWith func(seed string) (keeper.Spec, error)) (*Member, error) {
	prepare := func() (keeper.Spec, error) { return prepareWith(s.Seed()) }
	s.isolation.choose(s.Dir)
	prepared := sync.OnceValues(prepare)
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if s.Live() && !mayJoin {
			return nil, ErrLive
		}
		if member, err := s.join(); member != nil || err != nil {
			return member, err
		}
		member, err := s.start(prepared)
		if _, refused := errors.AsType[launchError](err); refused && s.isolation.fallBack(s.State) {
			prepared = sync.OnceValues(prepare)
			continue
		}
		if member != nil || err != nil {
			return member, s.isolation.explain(err)
		}
		time.Sleep(retryPause)
	}
}

// join returns nil if the session is not live after all.
func (s *Session) join() (*Member, error) {
	for s.Live() {
		if client, err := keeper.Dial(s.Dir); err == nil {
			status, err := client.Join()
			if err == nil {
				return &Member{Client: client, Status: status, Joined: true, signals: s.process.CatchSignals}, nil
			}
			client.Close()
			if !errors.Is(err, keeper.ErrGone) {
				return nil, err
			}
		}
		time.Sleep(retryPause)
	}
	return nil, nil
}

// start returns nil if another run was quicker.
func (s *Session) start(prepare func() (keeper.Spec, error)) (member *Member, err error) {
	kind := s.isolation.Kind
	if kind != host.Namespaces {
		s.process.AdoptOrphans() // see Member.Wait
	}
	// The keeper makes its namespaces while the policy is loaded.
	spawned := sync.OnceValues(func() (*keeper.Client, error) { return keeper.Spawn(kind) })
	go spawned() //nolint:errcheck // asked for again below
	defer func() {
		if client, err := spawned(); err == nil && member == nil {
			client.Close()
		}
	}()
	// The plan masks the state directory only if it is there.
	if err := s.makeStateDir(); err != nil {
		return nil, stage.Unsuitable(s.State, err)
	}
	ipc.Sweep(state.IPCDir(s.State))
	spec, err := prepare()
	if err != nil {
		return nil, err
	}
	client, err := spawned()
	if err != nil {
		return nil, launchError{err}
	}
	if s.Dir, err = state.Create(s.State, s.Name, s.Root); err != nil {
		return nil, err
	}
	unlock, err := s.lock()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil // pruned just now
	} else if err != nil {
		return nil, err
	}
	defer unlock()
	live, err := s.GoLive()
	if live == nil {
		return nil, err
	}
	defer live.Close()
	if err := s.recoverBeforeRun(spec.Plan); err != nil {
		return nil, err
	}
	if spec.NewPolicy = !s.HasPolicy(spec.Policy); spec.NewPolicy {
		if err := s.dropAgentScratch(spec.Policy); err != nil {
			return nil, err
		}
		if err := s.SetPolicy(spec.Policy); err != nil {
			return nil, stage.Unsuitable(s.State, err)
		}
	}
	spec.Dir = s.Dir
	// Catching signals takes a while, and there is nothing else to do during Open.
	signals := sync.OnceValue(s.process.CatchSignals)
	go signals()
	client.Progress = func(done, total int) error {
		select {
		case received := <-signals().Received:
			s.isolation.Progress(total, total)
			return fmt.Errorf("stopped copying the project: %v", received)
		default:
			s.isolation.Progress(done, total)
			return nil
		}
	}
	status, err := client.Open(spec, live)
	if err != nil {
		signals().Stop()
		return nil, launchError{err}
	}
	cleanUp := func() {
		s.process.KillOrphans()
		ipc.Sweep(state.IPCDir(s.State))
	}
	return &Member{Client: client, Status: status, signals: signals, cleanUpAfterKeeper: cleanUp}, nil
}

// recoverBeforeRun records what a killed sandbox left, under the policy that it ran with, and
// repairs a damaged history while the stage still has its files. A run of another isolation removes the stage.
func (s *Session) recoverBeforeRun(next *plan.Plan) error {
	unneeded := stage.OverlayKind
	if !next.Copies() {
		unneeded = stage.CopyKind
	}
	if !s.NeedsRecovery() && !ledger.MayBeDamaged(s.Path()) && !unneeded.IsIn(s.Path()) {
		return nil
	}
	recorder, err := s.openRecorder()
	if errors.Is(err, ErrEmpty) && !s.NeedsRecovery() {
		return nil
	}
	if err != nil {
		return err
	}
	defer recorder.Workspace.Close()
	if err := s.Recover(recorder); err != nil {
		return err
	}
	if s.NeedsRecovery() {
		return hint.Wrap(errors.New("the pending changes could not be staged again"),
			"free some space in %s; or, if a stored copy is damaged, `escrow discard PATH` drops it", s.State)
	}
	return nil
}

// makeStateDir makes the state directory private, and says so if that affects files which were there.
func (s *Session) makeStateDir() error {
	info, err := os.Stat(s.State)
	if err != nil || !info.IsDir() {
		return os.MkdirAll(s.State, 0o700)
	} else if info.Mode().Perm()&0o077 == 0 {
		return nil
	}
	if err := os.Chmod(s.State, 0o700); err != nil { //nolint:gosec // a directory
		return err
	}
	if entries, _ := os.ReadDir(s.State); len(entries) > 0 {
		s.notify(fmt.Sprintf("changed the mode of %s from %o to 700, as it holds escrow's state; if other files of yours are there, set ESCROW_STATE_DIR to a directory of its own",
			s.State, info.Mode().Perm()))
	}
	return nil
}
