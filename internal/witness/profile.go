package witness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/session/keeper"
)

// FormatSBPL is the format of a Seatbelt profile, which only a Mac takes.
const FormatSBPL = "sbpl"

// RunProfile witnesses a specimen whose policy is SBPL. The worker starts with
// no sandbox and applies the profile to itself, so that it need allow nothing.
// sandbox_check makes the predictions. Nothing is staged, so nothing is changed.
func RunProfile(specimen *Specimen, p *policy.Policy, patience time.Duration) (*Envelope, error) {
	if specimen.Policy.Source == "" {
		return nil, errors.New("the specimen's policy.source is empty")
	}
	in, orders, err := prepareProfile(specimen, p)
	if err != nil {
		return nil, err
	}
	worker, results, err := employ(&bare{}, append([]order{{Profile: specimen.Policy.Source}}, orders...), patience)
	switch {
	case err != nil:
		return nil, err
	case len(results) == 0:
		return nil, errors.New("the worker did not apply the profile: " + worker.Detail)
	case !results[0].succeeded():
		return nil, hint.Wrap(fmt.Errorf("the profile was refused: %s", results[0].describe()), "a profile starts with (version 1)")
	}
	in.envelope.Worker = worker
	in.concludeByChecks(results[1:])
	return in.envelope, nil
}

func prepareProfile(specimen *Specimen, p *policy.Policy) (in *inquiry, orders []order, err error) {
	// Of the policy in force, only its places count.
	places := &policy.Policy{Root: p.Root, Cwd: p.Cwd, Home: p.Home, Files: []string{}}
	in = &inquiry{Request: Request{Specimen: specimen, Policy: places}}
	record, err := in.recordPolicy()
	report := plan.Report{Isolation: plan.Seatbelt, Capabilities: map[string]plan.Capability{}}
	in.judge = judge{places, &plan.Plan{Isolation: plan.Seatbelt}, report, map[string]string{}}
	in.envelope = &Envelope{
		SchemaVersion: SchemaVersion, SpecimenID: specimen.ID, Host: thisHost(), Policy: record, Report: report, Steps: []Step{},
		DenyLog: noDenyLog("the denials of a profile that escrow did not write carry no tag"),
	}
	for _, probe := range specimen.Probes {
		q := predict(places, probe)
		q.verdict, q.notes = policy.Verdict{}, nil
		if in.questions = append(in.questions, q); q.skipped == "" {
			q.order = order{Action: q.Attempt.Action, Path: []byte(q.path), TCP: q.Attempt.isTCP(), Spare: true}
			q.order.Check = checkFor(q)
			orders = append(orders, q.order)
		}
	}
	takeControls(in.questions)
	return in, orders, err
}

func (in *inquiry) concludeByChecks(results []result) {
	rest := results
	for _, q := range in.questions {
		if q.skipped != "" || len(rest) == 0 {
			continue
		}
		if c := rest[0].Check; c != nil && c.Error == "" {
			q.verdict = policy.Verdict{Decision: policy.Denied, Rule: c.Operation, Source: "sandbox_check"}
			if c.Outcome == Allow {
				q.verdict.Decision = policy.Allowed
			}
		}
		rest = rest[1:]
	}
	in.conclude(results)
	in.envelope.Summary = Summary{}
	for i, q := range in.questions {
		step := &in.envelope.Steps[i]
		if q.verdict.Decision == "" {
			step.Prediction, step.Drift = nil, nil
			step.limit("sandbox_check gave no prediction")
		}
		in.envelope.Summary.Add(*step)
	}
}

// bare starts the worker as a plain child, with no session.
type bare struct{ worker *exec.Cmd }

func (*bare) Executable() string {
	self, _ := os.Executable() // without it, the start fails
	return self
}

func (b *bare) Start(command keeper.Command, files []*os.File) error {
	b.worker = exec.Command(command.Argv[0], command.Argv[1:]...)
	b.worker.Dir, b.worker.Stdin, b.worker.Stdout, b.worker.Stderr = command.Dir, files[0], files[1], files[2]
	return b.worker.Start()
}

func (*bare) Signals() <-chan os.Signal      { return nil }
func (b *bare) Signal(signal syscall.Signal) { _ = b.worker.Process.Signal(signal) }
func (b *bare) Close()                       { b.Signal(syscall.SIGKILL) }

func (b *bare) Wait() (int, error) {
	if err := b.worker.Wait(); b.worker.ProcessState == nil || !b.worker.ProcessState.Exited() {
		return 0, err
	}
	return b.worker.ProcessState.ExitCode(), nil
}
