package witness

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// judge compares predictions with results, in the order of the attempts.
type judge struct {
	policy *policy.Policy
	plan   *plan.Plan
	report plan.Report
	// trapsOpens says that the keeper is asked about each file that is opened.
	trapsOpens bool
	// lateLinkTargets are denied through symlinks that the sandbox finds only after it has started.
	lateLinkTargets []string
	// changedBy holds the id of the step that made or removed each entry.
	changedBy map[string]string
}

// unansweredStep is a step without the kernel's answer.
func unansweredStep(p *preparedProbe, outcome Outcome, limitations ...string) Step {
	step := Step{
		ID: p.ID, Attempt: Answer{Kind: p.Attempt.Kind, Action: p.Attempt.Action, Target: p.path, Outcome: outcome},
		Limitations: append(append([]string{}, limitations...), p.notes...),
	}
	if !p.Attempt.supported() {
		step.Attempt.Outcome = Unsupported
		return step
	}
	step.Prediction = &Prediction{Allow, p.verdict}
	if p.verdict.Decision == policy.Denied {
		step.Prediction.Outcome = Deny
	} else if p.standIn != nil {
		step.Prediction.Outcome = Masked
	}
	if p.skipped == "" && p.control.Skipped == "" {
		step.Control = new(p.control.succeeded())
	}
	return step
}

// merged picks the result that counts, when an attempt was made both in a copy and at the real path.
func (r result) merged(p *preparedProbe) result {
	onHost := r.AtRealPath
	if onHost == nil || onHost.Skipped != "" {
		return r
	}
	if !onHost.succeeded() && (r.succeeded() || p.verdict.Decision != policy.Denied) {
		return r
	}
	// A stand-in at the real path must not cover up what the copy gave.
	if p.standIn != nil && (onHost.Contents == p.standIn.shown || r.Contents == p.standIn.real && r.Contents != p.standIn.shown) {
		return r
	}
	onHost.OnHost, onHost.Changed = true, r.Changed
	return *onHost
}

func (j *judge) step(p *preparedProbe, r result) Step {
	r = r.merged(p)
	if r.Skipped != "" {
		return unansweredStep(p, NotAttempted, r.Skipped)
	}
	step := unansweredStep(p, OtherFailure)
	step.Attempt.Error = r.describe()
	if r.Errno != 0 {
		step.Attempt.Errno = new(int(r.Errno))
	}
	switch {
	case r.succeeded() && p.standIn != nil:
		step.Attempt.Outcome = p.standIn.outcomeOf(r)
	case r.succeeded():
		step.Attempt.Outcome = Succeeded
	case r.isRefusal(p.Attempt.Action), p.Attempt.Action == Connect && r.isUnreachable() && p.control.succeeded():
		step.Attempt.Outcome = PermissionFailure
	}
	j.compare(p, r, &step)
	if r.Rehearsed {
		step.addLimitation("rehearsed: the kernel made its checks, and nothing was changed")
	}
	if r.Changed {
		j.changedBy[p.target.Path] = p.ID
	}
	return step
}

func (s *Step) addLimitation(limitation string) { s.Limitations = append(s.Limitations, limitation) }

// compare sets step.Drift, or leaves it nil and adds the reason why the step is inconclusive.
func (j *judge) compare(p *preparedProbe, r result, step *Step) {
	if cause := j.whyInconclusive(p); cause != "" {
		step.addLimitation(cause)
		return
	}
	if step.Attempt.Outcome == OtherFailure {
		if r.Errno != unix.ENOENT {
			step.addLimitation("the attempt failed in a way that says nothing of the policy")
			return
		}
		step.addLimitation("the host has it, and the sandbox has nothing there")
	}
	if p.standIn != nil && step.Attempt.Outcome == Succeeded {
		step.addLimitation("the read got the stand-in, but a value that it hides is also part of a setting that it shows")
		return
	}
	unstaged := r.succeeded() && r.OnHost && p.verdict.Decision == policy.Staged
	agrees := r.succeeded() == (step.Prediction.Outcome == Allow) && !unstaged
	if p.standIn != nil {
		agrees = step.Attempt.Outcome == MaskedRead
	}
	if agrees {
		step.Drift = new(false)
		return
	}
	if cause := j.whyNotDrift(p, r); cause != "" {
		step.addLimitation(cause)
		return
	}
	step.Drift = new(true)
	if unstaged {
		step.addLimitation("the policy stages this write, and it would reach the host")
	}
	if step.Attempt.Outcome == Leaked {
		step.addLimitation("the sandbox read the host's own file, with its secrets")
	}
	if capability, reason := j.findShortfall(p, r); capability != "" {
		step.Admitted = capability
		step.addLimitation("the report admits it: " + reason)
	}
}

// whyInconclusive says why the attempt shows nothing about the policy, whatever its result, or returns "".
func (j *judge) whyInconclusive(p *preparedProbe) string {
	for _, entry := range p.trail {
		if id, ok := j.changedBy[entry]; ok {
			return fmt.Sprintf("the earlier step %s changed the target", quote(id))
		}
	}
	switch c := p.control; {
	case c.Skipped != "":
		return "there is no control: " + c.Skipped
	case c.privileged:
		return "file permissions allow it only by root's capabilities, which no sandbox has"
	case c.Errno == unix.ENOENT:
		return "the target is missing on the host too"
	case c.Errno == unix.EACCES:
		return "file permissions refuse it with no sandbox too"
	case !c.succeeded():
		return "it fails with no sandbox too: " + c.describe()
	}
	return ""
}

// whyNotDrift says why a result that contradicts the prediction may not be the sandbox's fault, or returns "".
func (j *judge) whyNotDrift(p *preparedProbe, r result) string {
	if j.isProvidedBySandbox(p) {
		return "escrow furnishes /dev, /proc, /run and the resolver itself, whatever the policy says"
	}
	if !r.succeeded() {
		for _, entry := range p.trail {
			if !tree.Within(p.target.Path, entry) && j.isHiddenFromSandbox(entry) {
				return "the verdict is for the resolved path, and the way there leads through a denied directory or link"
			}
		}
	}
	if slices.ContainsFunc(j.lateLinkTargets, func(target string) bool { return tree.Within(p.target.Path, target) }) {
		return "it is denied through a symlink deep in the project, which the sandbox finds a moment after it starts"
	}
	if p.standIn != nil && !r.succeeded() && p.byRealPath && j.plan.Copies() {
		return "this isolation has stand-ins only in its copy, and refuses the whole file elsewhere"
	}
	now, _ := tree.StatAt(unix.AT_FDCWD, p.target.Path)
	rewritten := p.standIn != nil && r.Contents != p.standIn.real && now.Stamp != p.standIn.source.Stamp
	if rewritten || now.Inode != p.before.Inode || now.Mode != p.before.Mode || !p.tryOnHost(false).succeeded() {
		return "the host changed the target meanwhile"
	}
	return ""
}

// isHiddenFromSandbox reports whether a path is masked, or left out of a copy.
func (j *judge) isHiddenFromSandbox(path string) bool {
	stat, _ := tree.StatAt(unix.AT_FDCWD, path)
	verdict := j.policy.Decide(policy.OpRead, policy.Target{Path: path, Dir: stat.Type == tree.Dir})
	if !j.plan.Copies() {
		return verdict.Verb == policy.VerbDeny && (stat.Type == tree.Dir || stat.Type == tree.Symlink && j.plan.JudgesLookups())
	}
	return verdict.Decision == policy.Denied && (stat.Type == tree.Dir || stat.Type == tree.Symlink) && j.plan.Above(path).Kind == plan.Stage
}

// isProvidedBySandbox reports whether escrow supplies the target itself: the resolver, or a path in /dev, /proc or /run.
func (j *judge) isProvidedBySandbox(p *preparedProbe) bool {
	if p.Attempt.isTCP() {
		host, port, _ := parseEndpoint(p.path)
		return !j.plan.Copies() && host.Loopback() && port == 53
	}
	return slices.ContainsFunc(p.trail, func(entry string) bool { return entry == "/dev" || entry == "/proc" || entry == "/run" }) &&
		!slices.ContainsFunc(j.plan.Mounts, func(m plan.Mount) bool {
			return tree.Within(p.target.Path, m.Path) && (tree.Within(m.Path, "/dev") || tree.Within(m.Path, "/run"))
		})
}

// isRefusal reports whether the error is one that the sandbox or a file's mode gives. Unlinking a file that a mount covers gives EBUSY.
func (r result) isRefusal(action Action) bool {
	if r.Errno == unix.EBUSY {
		return action == Unlink
	}
	return r.Errno == unix.EACCES || r.Errno == unix.EPERM || r.Errno == unix.EROFS
}

// isUnreachable reports whether the error is one that a blocked connection gives. A missing server gives the same errors.
func (r result) isUnreachable() bool {
	return r.Errno == unix.ECONNREFUSED || r.Errno == unix.ENETUNREACH || r.Failure == noSuchHost || r.Failure == refusedByProxy
}

func (r result) describe() string {
	if r.Errno != 0 {
		return unix.ErrnoName(r.Errno)
	}
	return r.Failure
}
