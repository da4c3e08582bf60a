package app

import (
	"slices"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/learn"
	"github.com/escrow/escrow/internal/migrate"
	"github.com/escrow/escrow/internal/policy"
)

// Learned is what a run's refusals suggest.
type Learned struct {
	learn.Result
	// Missed counts the events that could not be looked at.
	Missed int
	// Store is closed, and holds the project's proposals and grants as the run left them.
	Store *learn.Store
}

// Learn turns the run's refusals into proposals, and records them for the project.
func (r *Run) Learn() (*Learned, error) {
	l := r.launcher
	options, err := l.app.policyOptions(l.options.Flags, l.argv, l.options.Direct)
	if err != nil {
		return nil, err
	}
	learner, err := learn.New(options)
	if err != nil {
		return nil, err
	}
	inForce, err := r.Session.Policy()
	if err != nil {
		return nil, err
	}
	learner.Net = inForce.Net
	if err := r.Events(audit.Filter{Denied: true}, learner.Observe); err != nil {
		return nil, err
	}
	store, err := learn.Open(options.StateDir, r.Session.Root)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	result := learner.Result()
	if err := store.Record(options, result); err != nil {
		return nil, err
	}
	return &Learned{Result: result, Missed: learner.Missed, Store: store}, nil
}

// A GrantEdit names proposals to accept and grants to take back, by number or by pattern.
type GrantEdit struct {
	Accept, Forget []string
	AcceptAll      bool
}

// EditedGrants is what a GrantEdit did.
type EditedGrants struct {
	Forgotten []learn.Grant
	Accepted  []learn.Proposal
	// Store is closed, and holds the project's proposals and grants after the edit.
	Store *learn.Store
}

// EditGrants changes the learned grants of the project at root. With an error too, it returns what it had done by then.
func (a *App) EditGrants(root string, flags policy.Flags, edit GrantEdit) (done EditedGrants, err error) {
	options, err := a.policyOptions(flags, nil, false)
	if err != nil {
		return done, err
	}
	if err := migrate.Run(options.StateDir); err != nil {
		return done, err
	}
	if done.Store, err = learn.Open(options.StateDir, root); err != nil {
		return done, err
	}
	defer done.Store.Close()
	chosen, err := done.Store.Select(options, edit.Accept)
	if err != nil {
		return done, err
	}
	if len(edit.Forget) > 0 {
		forgotten, err := done.Store.Forget(options, edit.Forget)
		if err != nil {
			return done, err
		}
		done.Forgotten = forgotten
	}
	if edit.AcceptAll {
		// The use of a credential is accepted only by its number or its name.
		chosen = slices.DeleteFunc(slices.Clone(done.Store.Proposals), func(p learn.Proposal) bool {
			return p.Kind == learn.Use && !slices.ContainsFunc(chosen, func(named learn.Proposal) bool { return named.Grant == p.Grant })
		})
	}
	if len(chosen) > 0 {
		if err := done.Store.Accept(options, chosen); err != nil {
			return done, err
		}
	}
	done.Accepted = chosen
	return done, nil
}
