package app

import (
	"context"
	"errors"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/session/keeper"
	"github.com/escrow/escrow/internal/witness"
)

// Witness fills in the request as for a run, and makes its probes.
func (a *App) Witness(ctx context.Context, options LaunchOptions, request witness.Request) (envelope *witness.Envelope, err error) {
	l := a.newLauncher(options, nil)
	if err := checkIsolation(l.isolation.Wanted); err != nil {
		return nil, invalid(err)
	}
	if s := request.Specimen; s != nil && s.Policy != nil && s.Policy.Format == witness.FormatSBPL {
		p, err := a.LoadAsForRun(ctx, options.Flags, nil, false)
		if err != nil {
			return nil, err
		}
		return witness.RunProfile(s, p, request.Timeout)
	}
	if request.Sessions, err = l.openDirectory(); err != nil {
		return nil, err
	}
	if request.Policy, err = l.witnessedPolicy(ctx, request.Specimen); err != nil {
		return nil, err
	}
	request.Compile = l.compileForWitness
	return witness.Run(ctx, request)
}

func (l *launcher) witnessedPolicy(ctx context.Context, specimen *witness.Specimen) (*policy.Policy, error) {
	if specimen == nil || specimen.Policy == nil {
		return l.app.LoadAsForRun(ctx, l.options.Flags, nil, l.options.Direct)
	}
	if l.options.Flags.Blueprint != "" {
		return nil, invalid(hint.Wrap(errors.New("the specimen has a policy of its own"), "leave out --blueprint, or the specimen's policy"))
	}
	options, err := l.app.policyOptions(l.options.Flags, nil, l.options.Direct)
	if err != nil {
		return nil, err
	}
	options.Blueprint = &policy.Text{Name: "specimen", Content: specimen.Policy.Source}
	p, err := policy.Load(options)
	if err != nil {
		return nil, err
	}
	return withCredentials(ctx, p, l.app.Environ)
}

func (l *launcher) compileForWitness(p *policy.Policy) (keeper.Spec, *plan.Findings, plan.Report, error) {
	spec, err := l.compile(p)
	if err != nil {
		return spec, nil, plan.Report{}, err
	}
	return spec, l.compiled.Findings, l.compiled.Report, nil
}
