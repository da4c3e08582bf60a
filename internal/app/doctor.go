package app

import (
	"context"
	"fmt"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/migrate"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
)

// Examine tries what a run needs on this machine.
func (a *App) Examine(ctx context.Context) (host.Examination, error) {
	stateDir, err := a.StateDir()
	if err != nil {
		return host.Examination{}, err
	}
	exam := host.Examine(stateDir)
	if err := migrate.Check(stateDir); err != nil {
		exam.Checks = append(exam.Checks, host.Check{Name: "state", Status: host.Failed, Detail: err.Error(), Fix: hint.Of(err)})
	}
	a.addSelfTest(ctx, &exam)
	return exam, nil
}

// A Diagnosis is how a policy would fare on an examined machine.
type Diagnosis struct {
	Policy *policy.Policy
	Report plan.Report
	// NoSandbox says that no sandbox can start, so that nothing in the Report is enforced.
	NoSandbox bool
	// Problem is why a run would stop, or nil.
	Problem error
}

// Diagnose compiles the policy for an examined machine.
func (a *App) Diagnose(ctx context.Context, exam host.Examination, flags policy.Flags, direct bool) (*Diagnosis, error) {
	p, err := a.LoadAsForRun(ctx, flags, nil, direct)
	if err != nil {
		return nil, err
	}
	compiled, err := a.Compile(p, exam.Host)
	if err != nil {
		return nil, err
	}
	d := &Diagnosis{Policy: p, Report: compiled.Report}
	failure, failed := exam.Failure()
	if !failed {
		d.Problem = d.Report.Check(nil)
		return d, nil
	}
	d.Problem = fmt.Errorf("a run would stop: %s: %s", failure.Name, failure.Detail)
	if failure.Name != plan.CapLandlock {
		d.NoSandbox, d.Report = true, d.Report.Without(failure.Detail, failure.Fix)
	}
	return d, nil
}
