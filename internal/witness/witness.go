// Package witness checks what a policy says against what the kernel does.
//
// A [Specimen] is a list of probes, such as opening a file or connecting to a port.
// It is read with [ReadSpecimen], or generated from the policy in force. For each
// probe, [Run] collects three things:
//
//   - the prediction, which is the policy's verdict;
//   - the attempt, made by a worker process (see [Work]) in a real sandbox;
//   - the control, which is the same attempt with no sandbox.
//
// If the control succeeds and the attempt contradicts the prediction, that is drift.
// Drift is "admitted" if the plan's report already lists the gap that causes it.
// Run returns all of this as an [Envelope].
//
// A read of a masked file is also compared by its contents, which must be the stand-in's.
//
// A probe must not change the host even if the sandbox is broken. So a write that
// could reach the host is only rehearsed: the kernel makes its permission checks
// on a call that is built to fail after them.
package witness

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/session/keeper"
	"github.com/escrow/escrow/internal/survey"
)

// DefaultTimeout is how long a worker may take over one step.
const DefaultTimeout = 20 * time.Second

// Request is what to witness.
type Request struct {
	// Specimen is nil to have probes written from Policy.
	Specimen *Specimen
	Policy   *policy.Policy
	Sessions *session.Directory
	// Compile prepares the sandbox, as for a run.
	Compile func(*policy.Policy) (keeper.Spec, *plan.Findings, plan.Report, error)
	Timeout time.Duration
}

// runner holds the state of one Request while its Envelope is built.
type runner struct {
	Request
	judge     judge
	probes    []*preparedProbe
	envelope  *Envelope
	listeners listeners
}

// Run makes a request's probes. A worker that fails is not an error: the envelope records the failure.
func Run(ctx context.Context, request Request) (*Envelope, error) {
	run := &runner{Request: request}
	if request.Specimen == nil {
		run.listeners.start(request.Policy.Net) // before the survey, which looks for sockets
		defer run.listeners.close()
	}
	trial, err := request.Sessions.Trial(ctx, request.Policy.Root, run.prepare)
	if err != nil {
		return nil, err
	}
	tasks := run.buildTasks(trial)
	var collect func() DenyLog
	if trial.Isolation == plan.Seatbelt {
		collect = followUnifiedLog(policy.Resolve(trial.Path()))
	} else {
		collect = watchDenials(run.envelope.Host.Host)
	}
	worker, results, err := runWorker(trial, tasks, request.Timeout)
	run.envelope.Worker, run.envelope.DenyLog = worker, collect()
	if err := errors.Join(err, trial.End()); err != nil {
		return nil, err
	}
	run.recordSteps(results)
	return run.envelope, nil
}

// prepare compiles the policy, and takes every prediction and then every control.
// It is called again if the first isolation does not work here.
func (run *runner) prepare() (keeper.Spec, error) {
	record, err := run.recordPolicy()
	if err != nil {
		return keeper.Spec{}, err
	}
	// The worker serves nothing, and a live session may be using those ports.
	unpublished := *run.Policy
	unpublished.Net.Publish = nil
	spec, findings, report, err := run.Compile(&unpublished)
	if err != nil {
		return spec, err
	}
	run.envelope = &Envelope{SchemaVersion: SchemaVersion, Host: thisHost(), Policy: record, Report: report, Steps: []Step{}}
	run.judge = judge{plan: spec.Plan, report: report, changedBy: map[string]string{}}
	run.judge.trapsOpens = !spec.Plan.MaskLayer && spec.Plan.Isolation == plan.Namespaces && !run.envelope.Host.NoListener
	if spec.Plan.JudgesLookups() {
		// The layer spares a run the search of the project, but probes need the paths that the rules match.
		atStart := findings.LinkTargets
		if findings, err = survey.FindFor(&unpublished, "", host.Host{OS: "linux", LandlockABI: spec.Plan.LandlockABI}); err != nil {
			return spec, err
		}
		run.judge.lateLinkTargets = slices.DeleteFunc(findings.LinkTargets, func(path string) bool { return slices.Contains(atStart, path) })
	}
	run.judge.policy = findings.Policy
	specimen := run.Specimen
	if specimen == nil {
		specimen, run.envelope.Unprobed = generateSpecimen(findings, &run.listeners)
	}
	run.envelope.SpecimenID = specimen.ID
	run.probes = make([]*preparedProbe, len(specimen.Probes))
	predictions := newPredictor(findings.Policy)
	for i, probe := range specimen.Probes {
		run.probes[i] = predictions.predict(probe)
	}
	runControls(run.probes)
	return spec, nil
}

// buildTasks returns the worker's tasks. It drops the generated probes that the report already says would drift.
func (run *runner) buildTasks(trial *session.Trial) (tasks []task) {
	run.probes = slices.DeleteFunc(run.probes, func(p *preparedProbe) bool {
		if p.skipped != "" {
			return false
		}
		p.buildTask(run.judge.plan, trial.Sees)
		if run.Specimen == nil && run.judge.isKnownToDrift(p) {
			run.envelope.Summary.LeftOut++
			return true
		}
		if trial.Isolation == plan.Seatbelt {
			p.task.Check = checkFor(p)
		}
		tasks = append(tasks, p.task)
		return false
	})
	return tasks
}

func (run *runner) recordPolicy() (PolicyRecord, error) {
	record := PolicyRecord{Root: run.Policy.Root, Files: run.Policy.Files, Direct: run.Policy.Direct}
	if run.Specimen != nil && run.Specimen.Policy != nil {
		record.PolicyText = *run.Specimen.Policy
	} else {
		merged, err := json.Marshal(run.Policy)
		if err != nil {
			return record, err
		}
		record.PolicyText = PolicyText{"json", string(merged)}
	}
	sum := sha256.Sum256([]byte(record.Source))
	record.SHA256 = hex.EncodeToString(sum[:])
	return record, nil
}

func thisHost() Host {
	release, _ := host.KernelVersion()
	return Host{host.Probe(), runtime.GOARCH, release}
}

// recordSteps adds a step to the envelope for each probe. results are the worker's, in order, and may stop short.
func (run *runner) recordSteps(results []result) {
	worker := run.envelope.Worker
	// The first unanswered step is the one that the worker was at, if it got that far.
	stoppedHere := worker.Confinement != nil
	for _, p := range run.probes {
		var step Step
		switch {
		case p.skipped != "":
			step = unansweredStep(p, NotAttempted, p.skipped)
		case len(results) > 0:
			step = run.judge.step(p, results[0])
			step.addCheck(results[0].Check)
			results = results[1:]
		case stoppedHere && worker.Status == Hung:
			step = unansweredStep(p, WorkerHung, "the worker hung at this step")
			stoppedHere = false
		case stoppedHere:
			step = unansweredStep(p, WorkerDied, "the worker died at this step")
			stoppedHere = false
		default:
			step = unansweredStep(p, NotAttempted, "the worker did not get this far")
		}
		run.envelope.Steps = append(run.envelope.Steps, step)
		run.envelope.Summary.Add(step)
	}
}

func noDenyLog(reason string) DenyLog { return DenyLog{Reason: reason, Records: []string{}} }
