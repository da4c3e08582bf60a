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
func RunProfile(specimen *Specimen, pol *policy.Policy, timeout time.Duration) (*Envelope, error) {
	if specimen.Policy.Source == "" {
		return nil, errors.New("the specimen's policy.source is empty")
	}
	run, tasks, err := prepareProfile(specimen, pol)
	if err != nil {
		return nil, err
	}
	worker, results, err := runWorker(&unconfinedLauncher{}, append([]task{{Profile: specimen.Policy.Source}}, tasks...), timeout)
	switch {
	case err != nil:
		return nil, err
	case len(results) == 0:
		return nil, errors.New("the worker did not apply the profile: " + worker.Detail)
	case !results[0].succeeded():
		return nil, hint.Wrap(fmt.Errorf("the profile was refused: %s", results[0].describe()), "a profile starts with (version 1)")
	}
	run.envelope.Worker = worker
	run.recordStepsByChecks(results[1:])
	return run.envelope, nil
}

func prepareProfile(specimen *Specimen, pol *policy.Policy) (run *runner, tasks []task, err error) {
	// Of the policy in force, only its directories are used.
	dirsOnly := &policy.Policy{Root: pol.Root, Cwd: pol.Cwd, Home: pol.Home, Files: []string{}}
	run = &runner{Request: Request{Specimen: specimen, Policy: dirsOnly}}
	record, err := run.recordPolicy()
	report := plan.Report{Isolation: plan.Seatbelt, Capabilities: map[string]plan.Capability{}}
	run.judge = judge{policy: dirsOnly, plan: &plan.Plan{Isolation: plan.Seatbelt}, report: report, changedBy: map[string]string{}}
	run.envelope = &Envelope{
		SchemaVersion: SchemaVersion, SpecimenID: specimen.ID, Host: thisHost(), Policy: record, Report: report, Steps: []Step{},
		DenyLog: noDenyLog("the denials of a profile that escrow did not write carry no tag"),
	}
	predictions := newPredictor(dirsOnly)
	for _, probe := range specimen.Probes {
		p := predictions.predict(probe)
		p.verdict, p.standIn, p.notes = policy.Verdict{}, nil, nil
		run.probes = append(run.probes, p)
		if p.skipped == "" {
			p.task = task{Action: p.Attempt.Action, Path: []byte(p.path), TCP: p.Attempt.isTCP(), RehearseOnly: true}
			p.task.Check = checkFor(p)
			tasks = append(tasks, p.task)
		}
	}
	runControls(run.probes)
	return run, tasks, err
}

// recordStepsByChecks is recordSteps with each prediction taken from sandbox_check.
func (run *runner) recordStepsByChecks(results []result) {
	rest := results
	for _, p := range run.probes {
		if p.skipped != "" || len(rest) == 0 {
			continue
		}
		if c := rest[0].Check; c != nil && c.Error == "" {
			p.verdict = policy.Verdict{Decision: policy.Denied, Rule: c.Operation, Source: "sandbox_check"}
			if c.Outcome == Allow {
				p.verdict.Decision = policy.Allowed
			}
		}
		rest = rest[1:]
	}
	run.recordSteps(results)
	run.envelope.Summary = Summary{}
	for i, p := range run.probes {
		step := &run.envelope.Steps[i]
		if p.verdict.Decision == "" {
			step.Prediction, step.Drift = nil, nil
			step.addLimitation("sandbox_check gave no prediction")
		}
		run.envelope.Summary.Add(*step)
	}
}

// unconfinedLauncher starts the worker as a plain child, with no session.
type unconfinedLauncher struct{ worker *exec.Cmd }

func (*unconfinedLauncher) Executable() string {
	self, _ := os.Executable() // without it, the start fails
	return self
}

func (u *unconfinedLauncher) Start(command keeper.Command, files []*os.File) error {
	u.worker = exec.Command(command.Argv[0], command.Argv[1:]...)
	u.worker.Dir, u.worker.Stdin, u.worker.Stdout, u.worker.Stderr = command.Dir, files[0], files[1], files[2]
	return u.worker.Start()
}

func (*unconfinedLauncher) Signals() <-chan os.Signal      { return nil }
func (u *unconfinedLauncher) Signal(signal syscall.Signal) { _ = u.worker.Process.Signal(signal) }
func (u *unconfinedLauncher) Close()                       { u.Signal(syscall.SIGKILL) }

func (u *unconfinedLauncher) Wait() (int, error) {
	err := u.worker.Wait()
	if u.worker.ProcessState == nil || !u.worker.ProcessState.Exited() {
		return 0, err
	}
	return u.worker.ProcessState.ExitCode(), nil
}
