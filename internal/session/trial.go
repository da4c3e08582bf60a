package session

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/session/keeper"
	"github.com/escrow/escrow/internal/session/state"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/tree"
)

// Trial is a live session that is thrown away when it ends.
type Trial struct {
	*Member
	dir  state.Dir
	plan *plan.Plan
}

// Trial starts a sandbox for the project at root, as Enter does.
func (s *Directory) Trial(ctx context.Context, root string, prepare func() (keeper.Spec, error)) (*Trial, error) {
	session := &Session{state.Dir{State: s.dir, Name: state.TrialPrefix + rand.Text(), Root: root}, s.notices, s.isolation, s.process}
	removeAbandonedTrials(session.Dir)
	var spec keeper.Spec
	member, err := session.Enter(ctx, false, func(string) (_ keeper.Spec, err error) {
		spec, err = prepare()
		return spec, err
	})
	if err != nil {
		_ = stage.RemoveAll(session.Path()) // or else the next trial does
		return nil, err
	}
	return &Trial{member, session.Dir, spec.Plan}, nil
}

// removeAbandonedTrials clears away what a killed escrow left beside own.
func removeAbandonedTrials(own state.Dir) {
	const startingOrEnding = time.Minute
	entries, _ := os.ReadDir(filepath.Dir(own.Path()))
	for _, entry := range entries {
		other := state.Dir{State: own.State, Name: entry.Name()}
		if !other.IsTrial() {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > startingOrEnding && !other.Live() {
			_ = stage.RemoveAll(other.Path())
		}
	}
}

// Executable is the path by which the sandbox runs escrow itself.
func (t *Trial) Executable() string { return t.Status.Executable }

// Path is the session's directory.
func (t *Trial) Path() string { return t.dir.Path() }

// Sees returns the path at which the sandbox has what the host has at path.
func (t *Trial) Sees(path string) string {
	if !t.plan.Copies() || t.plan.Above(path).Kind != plan.Stage {
		return path
	}
	// The copy lacks what is in a temporary directory, and that is still read on the host.
	existing := path
	for _, err := os.Lstat(existing); err != nil && existing != "/"; _, err = os.Lstat(existing) {
		existing = tree.Parent(existing)
	}
	closed := tree.Within(path, t.dir.Root) && slices.Contains(t.plan.Holes, plan.Hole{Path: t.dir.Root, Dir: true})
	if _, err := os.Lstat(t.dir.Copy().Inside(existing)); err != nil && !closed {
		return path
	}
	return t.dir.Copy().Inside(path)
}

// Signals delivers those that would have ended this process before End.
func (t *Trial) Signals() <-chan os.Signal { return t.signals().Received }

// End stops the sandbox and removes the session.
func (t *Trial) End() error {
	defer t.signals().Stop()
	_, _ = t.Leave() // a keeper that is gone has stopped too
	t.Close()
	if err := stage.RemoveAll(t.dir.Path()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
