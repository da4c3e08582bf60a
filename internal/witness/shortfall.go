package witness

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// admission finds the shortfall in the report that foretold a drift.
func (j *judge) admission(q *question, r result) (capability, reason string) {
	if q.trail == nil {
		return "", "" // every gap is about a path
	}
	names := j.report.Names()
	// Two capabilities can have the same gap, each for its own verb.
	if own := slices.Index(names, plan.CapDeny); q.verdict.Verb == policy.VerbDeny && own > 0 {
		names[0], names[own] = names[own], names[0]
	}
	for _, name := range names {
		for _, shortfall := range j.report.Capabilities[name].Shortfalls {
			if j.foretells(shortfall, q, r) {
				return name, shortfall.Reason
			}
		}
	}
	return "", ""
}

// isKnownToDiffer reports whether q would only show a limit of a wall that is up.
func (j *judge) isKnownToDiffer(q *question) bool {
	contrary := result{Errno: unix.EACCES}
	if q.verdict.Decision == policy.Denied {
		contrary = result{OnHost: q.reachesHost}
	}
	capability, _ := j.admission(q, contrary)
	return j.report.Capabilities[capability].Status == plan.Partial
}

func (j *judge) foretells(shortfall plan.Shortfall, q *question, r result) bool {
	if shortfall.Paths != nil && !slices.ContainsFunc(shortfall.Paths, func(path string) bool { return q.concerns(shortfall.Gap, path) }) {
		return false
	}
	switch {
	case shortfall.Gap == plan.GapWildcard:
		return !q.verdict.Verb.Narrows() && j.restsOnWildcard(q)
	case r.succeeded():
		return j.allows(shortfall.Gap, q, r)
	}
	return j.refuses(shortfall.Gap, q, r)
}

// allows reports whether gap makes the kernel laxer about q than the policy is.
func (j *judge) allows(gap plan.Gap, q *question, r result) bool {
	action, verdict, guarded := q.Attempt.Action, q.verdict, q.verdict.Verb.Narrows()
	mounts := j.plan.Isolation == plan.Namespaces
	switch gap {
	case plan.GapMetadata:
		return action == Access && (!guarded || !mounts)
	case plan.GapUnsearched:
		return guarded && j.isUnsearched(verdict, q.target.Path)
	case plan.GapNewName, plan.GapNewNameOnHost:
		dir := j.policy.Decide(policy.OpWrite, policy.Target{Path: tree.Parent(q.target.Path), Dir: true})
		return guarded && action == Create && r.OnHost == (gap == plan.GapNewNameOnHost) &&
			(!dir.Verb.Narrows() || j.isUnsearched(dir, q.target.Path) || !mounts && !r.OnHost)
	case plan.GapStandIn:
		return guarded && (q.target.Dir || action == Unlink) && !q.byRealPath && !r.OnHost
	case plan.GapExposed:
		return true
	case plan.GapWritableCopy:
		return action.writes() && !r.OnHost
	case plan.GapLink:
		return guarded && action == Unlink && q.before.Type == tree.Symlink
	case plan.GapWidened:
		return !guarded && action.writes() && !r.OnHost
	case plan.GapUnstaged:
		return verdict.Decision == policy.Staged
	case plan.GapModifyCreates:
		return action == Create && !guarded
	case plan.GapMode:
		return action == Chmod && !guarded && !r.OnHost
	case plan.GapListing:
		return !r.OnHost
	case plan.GapHardLink:
		return !guarded
	case plan.GapOtherName:
		var stat unix.Stat_t
		return (action == OpenRead || action == Spawn) && unix.Stat(q.target.Path, &stat) == nil && !q.target.Dir && stat.Nlink > 1
	}
	return false
}

func (j *judge) isUnsearched(v policy.Verdict, path string) bool {
	return v.Floating && !j.policy.Searched(path)
}

// refuses reports whether gap makes the kernel stricter about q than the policy is.
func (j *judge) refuses(gap plan.Gap, q *question, r result) bool {
	switch action := q.Attempt.Action; gap {
	case plan.GapNotCopied:
		return r.Errno == unix.ENOENT && !q.byRealPath && slices.ContainsFunc(q.trail, func(entry string) bool {
			return j.policy.Decide(policy.OpWrite, policy.Target{Path: entry, Dir: true}).Verb == policy.VerbScratch ||
				errors.Is(unix.Access(entry, unix.R_OK), unix.EACCES)
		})
	case plan.GapClosed:
		return q.byRealPath && action != Connect
	case plan.GapUncopied:
		return q.byRealPath && action.writes() && (q.verdict.Decision == policy.Staged || j.plan.Above(q.target.Path).Kind == plan.Stage)
	case plan.GapUnlistable:
		return q.byRealPath && (action == List || action == OpenRead)
	case plan.GapHidden:
		return true
	case plan.GapReadOnly:
		return action.writes()
	case plan.GapSingleFile:
		return action == Unlink
	case plan.GapUnreadableProgram:
		return action == Spawn
	}
	return false
}

// concerns reports whether a gap at path extends to the target.
func (q *question) concerns(gap plan.Gap, path string) bool {
	switch gap {
	case plan.GapWidened:
		return tree.Within(q.target.Path, existingAncestor(path))
	case plan.GapExposed: // the copy is in the state directory, which can be one of them
		return tree.Within(q.target.Path, path) || tree.Within(string(q.order.Path), path)
	case plan.GapHidden:
		return slices.Contains(q.trail, path)
	case plan.GapListing:
		return subjectOf(q.Attempt.Action, q.target.Path) == path
	case plan.GapUnlistable:
		return q.target.Path != path && tree.Within(path, q.target.Path)
	case plan.GapHardLink:
		granted, _ := os.Stat(path)
		target, _ := os.Stat(q.target.Path)
		return os.SameFile(granted, target)
	}
	return tree.Within(q.target.Path, path)
}

// restsOnWildcard reports whether the verdict comes from a grant that no wall could be put up for.
func (j *judge) restsOnWildcard(q *question) bool {
	cited := []string{q.verdict.Rule}
	if q.Attempt.Action == Spawn {
		cited = append(cited, j.policy.Decide(policy.OpRead, q.target).Rule)
	}
	return slices.ContainsFunc(j.policy.Rules, func(rule policy.Rule) bool {
		if _, literal := rule.Literal(); literal || !slices.Contains(cited, rule.Text) || !rule.Matches(q.target) {
			return false
		}
		return rule.Floating() && !j.policy.Searched(q.target.Path) ||
			(q.before.Type == tree.Absent || q.before.Type == tree.Symlink) && !rule.Matches(policy.Target{Path: tree.Parent(q.target.Path), Dir: true})
	})
}

func existingAncestor(path string) string {
	for path = tree.Parent(path); path != "/"; path = tree.Parent(path) {
		if _, err := os.Lstat(path); err == nil {
			break
		}
	}
	return path
}
