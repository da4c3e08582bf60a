package session

import (
	"fmt"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/session/state"
)

// Auto asks for the best isolation that works.
const Auto = "auto"

// Isolation is the choice of an isolation for the sandboxes that a Store starts.
type Isolation struct {
	Wanted string // Auto, or the name of one
	// Kind is the one being tried, which Enter's prepare must compile for.
	Kind string
	// Why, if not nil, is the reason that Kind is not the best.
	Why error
	// Progress hears how many of the project's files were copied.
	Progress func(done, total int)
}

// Isolate makes the Store start its sandboxes as isolation says, and tell it the outcome.
func (s *Directory) Isolate(isolation *Isolation) { s.isolation = isolation }

// launchError is a failure to start the sandbox, which another isolation may not have.
type launchError struct{ error }

func (e launchError) Unwrap() error { return e.error }

// choose decides what to try first. The launch itself is the trial of the
// namespaces, except where a failed one would cost the session its copy, or
// the want of Landlock would stop the run before it.
func (i *Isolation) choose(dir state.Dir) {
	if i.Kind != "" {
		return
	}
	if i.Wanted != Auto {
		i.Kind = i.Wanted
		return
	}
	i.Kind = host.Best()
	if dir.Copies() || host.Probe().LandlockABI == 0 {
		i.fallBack(dir.State)
	}
}

// fallBack reports whether there is another isolation to try.
func (i *Isolation) fallBack(stateDir string) bool {
	if i.Wanted != Auto || i.Kind != host.Namespaces {
		return false
	}
	i.Why = host.WhyNoNamespaces(stateDir)
	if i.Why == nil || host.Probe().LandlockABI == 0 {
		return false
	}
	i.Kind = host.Landlock
	return true
}

// explain replaces the error of a launch that had no isolation to fall back on.
func (i *Isolation) explain(err error) error {
	if err == nil || i.Why == nil || i.Kind != host.Namespaces {
		return err
	}
	return hint.Wrap(fmt.Errorf("no sandbox can be made here: %w; and the kernel has no Landlock", i.Why), "%s", hint.Of(i.Why))
}

// LastIsolation names the isolation in which the session runs, or last ran.
func (s *Session) LastIsolation() string {
	if s.Copies() || s.IsServed() {
		return host.Isolations()[len(host.Isolations())-1]
	}
	return host.Best()
}
