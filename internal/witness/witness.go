// Package witness checks what a policy says against what the kernel does.
//
// Each probe has three channels: the policy's prediction, an attempt by a worker
// in a real sandbox, and a control, which is the same attempt with no sandbox.
package witness

import (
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
)

// DefaultPatience is how long a worker may take over one step.
const DefaultPatience = 20 * time.Second

// Request is what to witness.
type Request struct {
	// Specimen is nil to have probes written from Policy.
	Specimen *Specimen
	Policy   *policy.Policy
	Store    *session.Store
	// Compile prepares the sandbox, as for a run.
	Compile  func(*policy.Policy) (keeper.Spec, *plan.Findings, plan.Report, error)
	Patience time.Duration
}

// inquiry is one Request on its way to an Envelope.
type inquiry struct {
	Request
	judge     judge
	questions []*question
	envelope  *Envelope
	listeners listeners
}

// Run witnesses a request. A worker that fails is no error: the envelope tells of it.
func Run(request Request) (*Envelope, error) {
	in := &inquiry{Request: request}
	if request.Specimen == nil {
		in.listeners.start(request.Policy.Net) // before the survey, which looks for sockets
		defer in.listeners.close()
	}
	trial, err := request.Store.Trial(request.Policy.Root, in.prepare)
	if err != nil {
		return nil, err
	}
	orders := in.orders(trial)
	var collect func() DenyLog
	if trial.Isolation == plan.Seatbelt {
		collect = followUnifiedLog(policy.Resolve(trial.Path()))
	} else {
		collect = watchDenials(in.envelope.Host.Host)
	}
	worker, results, err := employ(trial, orders, request.Patience)
	in.envelope.Worker, in.envelope.DenyLog = worker, collect()
	if err := errors.Join(err, trial.End()); err != nil {
		return nil, err
	}
	in.conclude(results)
	return in.envelope, nil
}

// prepare compiles the policy, and takes every prediction and then every control.
// It is called again if the first isolation does not work here.
func (in *inquiry) prepare() (keeper.Spec, error) {
	record, err := in.recordPolicy()
	if err != nil {
		return keeper.Spec{}, err
	}
	// The worker serves nothing, and a live session may be using those ports.
	unpublished := *in.Policy
	unpublished.Net.Publish = nil
	spec, findings, report, err := in.Compile(&unpublished)
	if err != nil {
		return spec, err
	}
	in.judge = judge{findings.Policy, spec.Plan, report, map[string]string{}}
	in.envelope = &Envelope{SchemaVersion: SchemaVersion, Host: thisHost(), Policy: record, Report: report, Steps: []Step{}}
	specimen := in.Specimen
	if specimen == nil {
		specimen, in.envelope.Unprobed = writeSpecimen(findings, &in.listeners)
	}
	in.envelope.SpecimenID = specimen.ID
	in.questions = make([]*question, len(specimen.Probes))
	for i, probe := range specimen.Probes {
		in.questions[i] = predict(findings.Policy, probe)
	}
	takeControls(in.questions)
	return spec, nil
}

// orders leaves out those of witness's own probes whose drift would be no news.
func (in *inquiry) orders(trial *session.Trial) (orders []order) {
	in.questions = slices.DeleteFunc(in.questions, func(q *question) bool {
		if q.skipped != "" {
			return false
		}
		if q.address(in.judge.plan.Isolation, trial.Sees); in.Specimen == nil && in.judge.isKnownToDiffer(q) {
			in.envelope.Summary.LeftOut++
			return true
		}
		if trial.Isolation == plan.Seatbelt {
			q.order.Check = checkFor(q)
		}
		orders = append(orders, q.order)
		return false
	})
	return orders
}

func (in *inquiry) recordPolicy() (PolicyRecord, error) {
	record := PolicyRecord{Root: in.Policy.Root, Files: in.Policy.Files, Direct: in.Policy.Direct}
	if in.Specimen != nil && in.Specimen.Policy != nil {
		record.PolicyText = *in.Specimen.Policy
	} else {
		merged, err := json.Marshal(in.Policy)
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

// conclude pairs the questions that the worker was asked with its results.
func (in *inquiry) conclude(results []result) {
	worker := in.envelope.Worker
	// The first unanswered step is the one that the worker was at, if it got that far.
	atFault := worker.Confinement != nil
	for _, q := range in.questions {
		var step Step
		switch {
		case q.skipped != "":
			step = unanswered(q, NotAttempted, q.skipped)
		case len(results) > 0:
			step = in.judge.step(q, results[0])
			step.addCheck(results[0].Check)
			results = results[1:]
		case atFault && worker.Status == Hung:
			step, atFault = unanswered(q, WorkerHung, "the worker hung at this step"), false
		case atFault:
			step, atFault = unanswered(q, WorkerDied, "the worker died at this step"), false
		default:
			step = unanswered(q, NotAttempted, "the worker did not get this far")
		}
		in.envelope.Steps = append(in.envelope.Steps, step)
		in.envelope.Summary.Add(step)
	}
}

func noDenyLog(reason string) DenyLog { return DenyLog{Reason: reason, Records: []string{}} }
