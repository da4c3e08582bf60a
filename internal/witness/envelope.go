package witness

import (
	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
)

// Envelope is all the evidence from one specimen.
type Envelope struct {
	SchemaVersion int          `json:"schema_version"`
	SpecimenID    string       `json:"specimen_id"`
	Host          Host         `json:"host"`
	Policy        PolicyRecord `json:"policy"`
	Report        plan.Report  `json:"report"`
	Worker        Worker       `json:"worker"`
	DenyLog       DenyLog      `json:"deny_log"`
	Summary       Summary      `json:"summary"`
	Steps         []Step       `json:"steps"`
	// Unprobed lists the user's rules for which witness could write no probe.
	Unprobed []Unprobed `json:"unprobed,omitempty"`
}

// Host is the machine that answered.
type Host struct {
	host.Host
	Arch   string `json:"arch"`
	Kernel string `json:"kernel"`
}

// PolicyRecord is a specimen's policy, or else the policy in force, merged, as JSON.
type PolicyRecord struct {
	PolicyText
	SHA256 string   `json:"sha256"` // of Source
	Root   string   `json:"root"`
	Files  []string `json:"files"` // the policy and ignore files that applied too
	Direct bool     `json:"direct"`
}

// WorkerStatus says how the worker ended.
type WorkerStatus string

// The ways in which a worker ends.
const (
	Completed  WorkerStatus = "completed"
	NotStarted WorkerStatus = "not_started"
	Died       WorkerStatus = "died"
	Hung       WorkerStatus = "hung"
)

// Worker is the confined process that made the attempts.
type Worker struct {
	Status WorkerStatus `json:"status"`
	Detail string       `json:"detail,omitempty"`
	// Confinement is nil if the worker ended before it reported it.
	Confinement *Confinement `json:"confinement"`
}

// DenyLog is the kernel's own record of what it refused the worker.
type DenyLog struct {
	Available bool     `json:"available"`
	Source    string   `json:"source,omitempty"`
	Reason    string   `json:"reason,omitempty"` // why it is not available, or what it leaves out
	Records   []string `json:"records"`
}

// Summary counts steps by their drift.
type Summary struct {
	Agreed       int `json:"agreed"`
	Drifted      int `json:"drifted"`
	Inconclusive int `json:"inconclusive"`
	// LeftOut counts the probes that witness wrote but did not make, because the report says that they would drift.
	LeftOut int `json:"left_out,omitempty"`
}

// Add counts a step.
func (s *Summary) Add(step Step) {
	switch {
	case step.Drift == nil:
		s.Inconclusive++
	case *step.Drift:
		s.Drifted++
	default:
		s.Agreed++
	}
}

// Step is the evidence from one probe. A nil field is one that nothing is known about.
type Step struct {
	ID         string      `json:"step_id"`
	Prediction *Prediction `json:"prediction"`
	Attempt    Answer      `json:"attempt"`
	Control    *bool       `json:"control"`
	Drift      *bool       `json:"drift"`
	// SandboxCheck is what sandbox_check said of the attempt, on a Mac.
	SandboxCheck *Check `json:"sandbox_check,omitempty"`
	// Admitted names the capability whose entry in the report explains the drift.
	Admitted    string   `json:"admitted,omitempty"`
	Limitations []string `json:"limitations"`
}

// Prediction is what the policy says of an attempt.
type Prediction struct {
	Outcome string `json:"outcome"`
	policy.Verdict
}

// The outcomes of a Prediction.
const (
	Allow  = "allow"
	Deny   = "deny"
	Masked = "masked" // a read gets the file's stand-in
)

// Answer is what the kernel said to an attempt.
type Answer struct {
	Kind    string  `json:"kind"`
	Action  Action  `json:"action"`
	Target  string  `json:"target"`
	Outcome Outcome `json:"outcome"`
	Errno   *int    `json:"errno"`
	Error   string  `json:"error,omitempty"`
}

// Outcome is the kind of an Answer.
type Outcome string

// The first six are the kernel's answers. With the others, there is none.
const (
	Succeeded         Outcome = "succeeded"
	MaskedRead        Outcome = "masked"         // a read got the stand-in
	Leaked            Outcome = "leaked"         // it got the host's file instead
	OtherContents     Outcome = "other_contents" // it got neither
	PermissionFailure Outcome = "permission_failure"
	OtherFailure      Outcome = "other_failure"
	Unsupported       Outcome = "unsupported"
	NotAttempted      Outcome = "not_attempted"
	WorkerDied        Outcome = "worker_died"
	WorkerHung        Outcome = "worker_hung"
)

// Unprobed is a rule that was not put to the test.
type Unprobed struct {
	Rule   string `json:"rule"`
	Source string `json:"source"`
	Reason string `json:"reason"`
}
