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

// findShortfall returns the shortfall in the report that explains a drift, if there is one.
func (j *judge) findShortfall(p *preparedProbe, r result) (capability, reason string) {
	if p.trail == nil {
		return "", "" // every gap is about a path
	}
	names := j.report.Names()
	// Two capabilities can have the same gap, each for its own verb.
	if own := slices.Index(names, plan.CapDeny); p.verdict.Verb == policy.VerbDeny && own > 0 {
		names[0], names[own] = names[own], names[0]
	}
	for _, name := range names {
		for _, shortfall := range j.report.Capabilities[name].Shortfalls {
			if j.explains(shortfall, p, r) {
				return name, shortfall.Reason
			}
		}
	}
	return "", ""
}

// isKnownToDrift reports whether the report predicts drift for p, from a capability that is partly enforced.
func (j *judge) isKnownToDrift(p *preparedProbe) bool {
	contrary := result{Errno: unix.EACCES}
	if p.verdict.Decision == policy.Denied || p.standIn != nil {
		contrary = result{OnHost: p.reachesHost}
	}
	capability, _ := j.findShortfall(p, contrary)
	return j.report.Capabilities[capability].Status == plan.Partial
}

func (j *judge) explains(shortfall plan.Shortfall, p *preparedProbe, r result) bool {
	if shortfall.Paths != nil && !slices.ContainsFunc(shortfall.Paths, func(path string) bool { return p.isAffectedBy(shortfall.Gap, path) }) {
		return false
	}
	switch {
	case shortfall.Gap == plan.GapWildcard:
		return !p.verdict.Verb.Narrows() && j.restsOnWildcard(p)
	case r.succeeded():
		return j.gapAllows(shortfall.Gap, p, r)
	}
	return j.gapRefuses(shortfall.Gap, p, r)
}

// gapAllows reports whether gap makes the kernel laxer about p than the policy is.
func (j *judge) gapAllows(gap plan.Gap, p *preparedProbe, r result) bool {
	action, verdict := p.Attempt.Action, p.verdict
	guarded := verdict.Verb.Narrows()
	mounts := !j.plan.Copies()
	switch gap {
	case plan.GapMetadata:
		if action == OpenRead {
			return j.plan.JudgesLookups() && verdict.Verb == policy.VerbDeny && p.target.Dir
		}
		onlyTrapped := verdict.Floating && !j.policy.Searched(p.target.Path)
		return action == Access && (!guarded || !mounts || onlyTrapped)
	case plan.GapUnsearched:
		return guarded && j.isUnsearched(verdict, p.target.Path)
	case plan.GapNewName, plan.GapNewNameOnHost:
		if !guarded || action != Create || r.OnHost != (gap == plan.GapNewNameOnHost) {
			return false
		}
		dir := j.policy.Decide(policy.OpWrite, policy.Target{Path: tree.Parent(p.target.Path), Dir: true})
		return !dir.Verb.Narrows() || j.isUnsearched(dir, p.target.Path) || !mounts && !r.OnHost
	case plan.GapStandIn:
		usesPlaceholder := p.target.Dir || action == Unlink || action.writes() && p.hasStandIn
		return verdict.Decision == policy.Denied && guarded && usesPlaceholder && !p.byRealPath && !r.OnHost
	case plan.GapExposed:
		return true
	case plan.GapWritableCopy:
		return action.writes() && !r.OnHost
	case plan.GapLink:
		return guarded && action == Unlink && p.before.Type == tree.Symlink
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
		readsFile := (action == OpenRead || action == Spawn) && !p.target.Dir
		return readsFile && unix.Stat(p.target.Path, &stat) == nil && stat.Nlink > 1
	}
	return false
}

// isUnsearched reports whether a **/ rule has no wall at path. The mask layer and the traps need no search to enforce a deny.
func (j *judge) isUnsearched(v policy.Verdict, path string) bool {
	if v.Verb == policy.VerbDeny && (j.plan.JudgesLookups() || j.trapsOpens) {
		return v.Floating && !j.policy.Guards(path)
	}
	return v.Floating && !j.policy.Searched(path)
}

// gapRefuses reports whether gap makes the kernel stricter about p than the policy is.
func (j *judge) gapRefuses(gap plan.Gap, p *preparedProbe, r result) bool {
	switch action := p.Attempt.Action; gap {
	case plan.GapMetadata:
		return action == Access && p.hasStandIn && p.byRealPath
	case plan.GapNotCopied:
		return r.Errno == unix.ENOENT && !p.byRealPath && slices.ContainsFunc(p.trail, func(entry string) bool {
			return j.policy.Decide(policy.OpWrite, policy.Target{Path: entry, Dir: true}).Verb == policy.VerbScratch ||
				errors.Is(unix.Access(entry, unix.R_OK), unix.EACCES)
		})
	case plan.GapClosed:
		return p.byRealPath && action != Connect
	case plan.GapUncopied:
		return p.byRealPath && action.writes() && (p.verdict.Decision == policy.Staged || j.plan.Above(p.target.Path).Kind == plan.Stage)
	case plan.GapUnlistable:
		return p.byRealPath && (action == List || action == OpenRead)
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

// isAffectedBy reports whether a gap at path extends to the target.
func (p *preparedProbe) isAffectedBy(gap plan.Gap, path string) bool {
	switch gap {
	case plan.GapWidened:
		return tree.Within(p.target.Path, existingAncestor(path))
	case plan.GapExposed: // the copy is in the state directory, which can be an exposed path
		return tree.Within(p.target.Path, path) || tree.Within(string(p.task.Path), path)
	case plan.GapHidden:
		return slices.Contains(p.trail, path)
	case plan.GapListing:
		return subjectOf(p.Attempt.Action, p.target.Path) == path
	case plan.GapUnlistable:
		return p.target.Path != path && tree.Within(path, p.target.Path)
	case plan.GapHardLink:
		granted, _ := os.Stat(path)
		target, _ := os.Stat(p.target.Path)
		return os.SameFile(granted, target)
	}
	return tree.Within(p.target.Path, path)
}

// restsOnWildcard reports whether the verdict comes from a wildcard grant that the kernel could not be given for this path.
func (j *judge) restsOnWildcard(p *preparedProbe) bool {
	cited := []string{p.verdict.Rule}
	if p.Attempt.Action == Spawn {
		cited = append(cited, j.policy.Decide(policy.OpRead, p.target).Rule)
	}
	return slices.ContainsFunc(j.policy.Rules, func(rule policy.Rule) bool {
		if _, literal := rule.Literal(); literal || !slices.Contains(cited, rule.Text) || !rule.Matches(p.target) {
			return false
		}
		if rule.Floating() && !j.policy.Searched(p.target.Path) {
			return true
		}
		absentOrLink := p.before.Type == tree.Absent || p.before.Type == tree.Symlink
		return absentOrLink && !rule.Matches(policy.Target{Path: tree.Parent(p.target.Path), Dir: true})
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
