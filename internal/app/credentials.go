package app

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/escrow/escrow/internal/credential"
	"github.com/escrow/escrow/internal/policy"
)

// LoadAsForRun is LoadPolicy with what the credentials in use add, and with the errors that they would give a run.
func (a *App) LoadAsForRun(ctx context.Context, flags policy.Flags, command []string, direct bool) (*policy.Policy, error) {
	p, err := a.LoadPolicy(flags, command, direct)
	if err != nil {
		return nil, err
	}
	return withCredentials(ctx, p, a.Environ, command...)
}

// withCredentials returns the policy that a run would have. It keeps no real value.
func withCredentials(ctx context.Context, p *policy.Policy, environ []string, command ...string) (*policy.Policy, error) {
	p.Seed = rand.Text()
	p, _, err := credential.Find(ctx, p, environ, command...)
	return p, err
}

// withCredentialsToExplain is withCredentials, but only tells of a secret that is not set, and goes on as if it were.
func (a *App) withCredentialsToExplain(ctx context.Context, p *policy.Policy) (*policy.Policy, error) {
	environ := slices.Clip(a.Environ)
	for {
		found, err := withCredentials(ctx, p, environ)
		unset, isUnset := errors.AsType[credential.UnsetError](err)
		if !isUnset {
			return found, err
		}
		a.notifyf("%v, so a run would stop", unset)
		environ = append(environ, unset.Name+"="+rand.Text())
	}
}

// RemovedVariables names the variables that commands do not get, not even as a placeholder.
func (a *App) RemovedVariables(p *policy.Policy) []string {
	_, dropped := p.Environ(a.Environ)
	return slices.DeleteFunc(dropped, func(name string) bool {
		return !p.Env.Denies(name) && slices.ContainsFunc(p.Net.Guarded, func(entry policy.NetEntry) bool { return entry.Source == name })
	})
}
