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
	// changedBy holds the id of the step that made or removed each entry.
	changedBy map[string]string
}

// unanswered is a step without the kernel's answer.
func unanswered(q *question, outcome Outcome, limitations ...string) Step {
	step := Step{
		ID: q.ID, Attempt: Answer{Kind: q.Attempt.Kind, Action: q.Attempt.Action, Target: q.path, Outcome: outcome},
		Limitations: append(append([]string{}, limitations...), q.notes...),
	}
	if !q.Attempt.supported() {
		step.Attempt.Outcome = Unsupported
		return step
	}
	step.Prediction = &Prediction{Allow, q.verdict}
	if q.verdict.Decision == policy.Denied {
		step.Prediction.Outcome = Deny
	}
	if q.skipped == "" && q.control.Skipped == "" {
		step.Control = new(q.control.succeeded())
	}
	return step
}

// merged is the answer that counts, of one in a copy and one at the real path.
func (r result) merged(verdict policy.Verdict) result {
	onHost := r.AtRealPath
	if onHost == nil || onHost.Skipped != "" || !onHost.succeeded() && (r.succeeded() || verdict.Decision != policy.Denied) {
		return r
	}
	onHost.OnHost, onHost.Changed = true, r.Changed
	return *onHost
}

func (j *judge) step(q *question, r result) Step {
	r = r.merged(q.verdict)
	if r.Skipped != "" {
		return unanswered(q, NotAttempted, r.Skipped)
	}
	step := unanswered(q, OtherFailure)
	step.Attempt.Error = r.describe()
	if r.Errno != 0 {
		step.Attempt.Errno = new(int(r.Errno))
	}
	switch {
	case r.succeeded():
		step.Attempt.Outcome = Succeeded
	case r.isRefusal(q.Attempt.Action), q.Attempt.Action == Connect && r.isUnreachable() && q.control.succeeded():
		step.Attempt.Outcome = PermissionFailure
	}
	j.compare(q, r, &step)
	if r.Rehearsed {
		step.limit("rehearsed: the kernel made its checks, and nothing was changed")
	}
	if r.Changed {
		j.changedBy[q.target.Path] = q.ID
	}
	return step
}

func (s *Step) limit(limitation string) { s.Limitations = append(s.Limitations, limitation) }

func (j *judge) compare(q *question, r result, step *Step) {
	if cause := j.otherCause(q); cause != "" {
		step.limit(cause)
		return
	}
	if step.Attempt.Outcome == OtherFailure {
		if r.Errno != unix.ENOENT {
			step.limit("the attempt failed in a way that says nothing of the policy")
			return
		}
		step.limit("the host has it, and the sandbox has nothing there")
	}
	unstaged := r.succeeded() && r.OnHost && q.verdict.Decision == policy.Staged
	if r.succeeded() == (step.Prediction.Outcome == Allow) && !unstaged {
		step.Drift = new(false)
		return
	}
	if cause := j.excuse(q, r); cause != "" {
		step.limit(cause)
		return
	}
	step.Drift = new(true)
	if unstaged {
		step.limit("the policy stages this write, and it would reach the host")
	}
	if capability, reason := j.admission(q, r); capability != "" {
		step.Admitted = capability
		step.limit("the report admits it: " + reason)
	}
}

// otherCause says why the attempt would show nothing, whatever came of it.
func (j *judge) otherCause(q *question) string {
	for _, entry := range q.trail {
		if id, ok := j.changedBy[entry]; ok {
			return fmt.Sprintf("the earlier step %s changed the target", quote(id))
		}
	}
	switch c := q.control; {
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

// excuse says why a difference may not be between the policy and the walls.
func (j *judge) excuse(q *question, r result) string {
	if j.isSandboxOwn(q) {
		return "escrow furnishes /dev, /proc, /run and the resolver itself, whatever the policy says"
	}
	if !r.succeeded() {
		for _, entry := range q.trail {
			if !tree.Within(q.target.Path, entry) && j.isBarred(entry) {
				return "the verdict is for the resolved path, and the way there leads through a denied directory or link"
			}
		}
	}
	if now, _ := tree.StatAt(unix.AT_FDCWD, q.target.Path); now.Inode != q.before.Inode || now.Mode != q.before.Mode || !q.tryOnHost(false).succeeded() {
		return "the host changed the target meanwhile"
	}
	return ""
}

// isBarred reports whether a path is masked, or left out of a copy.
func (j *judge) isBarred(path string) bool {
	stat, _ := tree.StatAt(unix.AT_FDCWD, path)
	verdict := j.policy.Decide(policy.OpRead, policy.Target{Path: path, Dir: stat.Type == tree.Dir})
	if j.plan.Isolation == plan.Namespaces {
		return verdict.Verb == policy.VerbDeny && stat.Type == tree.Dir
	}
	return verdict.Decision == policy.Denied && (stat.Type == tree.Dir || stat.Type == tree.Symlink) && j.plan.Above(path).Kind == plan.Stage
}

func (j *judge) isSandboxOwn(q *question) bool {
	if q.Attempt.isTCP() {
		host, port, _ := parseEndpoint(q.path)
		return j.plan.Isolation == plan.Namespaces && host.Loopback() && port == 53
	}
	return slices.ContainsFunc(q.trail, func(entry string) bool { return entry == "/dev" || entry == "/proc" || entry == "/run" }) &&
		!slices.ContainsFunc(j.plan.Mounts, func(m plan.Mount) bool {
			return tree.Within(q.target.Path, m.Path) && (tree.Within(m.Path, "/dev") || tree.Within(m.Path, "/run"))
		})
}

// isRefusal reports whether a wall or a file's mode gives this error. A file that is covered by a mount is busy.
func (r result) isRefusal(action Action) bool {
	return r.Errno == unix.EACCES || r.Errno == unix.EPERM || r.Errno == unix.EROFS || r.Errno == unix.EBUSY && action == Unlink
}

// isUnreachable reports whether the network's walls give this error, as a missing server would.
func (r result) isUnreachable() bool {
	return r.Errno == unix.ECONNREFUSED || r.Errno == unix.ENETUNREACH || r.Failure == noSuchHost || r.Failure == refusedByProxy
}

func (r result) describe() string {
	if r.Errno != 0 {
		return unix.ErrnoName(r.Errno)
	}
	return r.Failure
}
