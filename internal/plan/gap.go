package plan

import (
	"slices"

	"github.com/escrow/escrow/internal/policy"
)

// Gap names a way in which the kernel's answer differs from a verdict, so that
// a program can tell which differences a Report admits.
type Gap string

// The gaps.
const (
	// GapMetadata lets access(2) and stat(2) work on what cannot be read, access(2) refuse a stand-in, and a denied directory be opened.
	GapMetadata Gap = "metadata"
	// GapUnsearched leaves a **/ rule without effect outside Policy.SearchRoots.
	GapUnsearched Gap = "unsearched"
	// GapNewName lets a missing path be created in the stage despite a deny or protect.
	GapNewName Gap = "new-name"
	// GapNewNameOnHost does the same where writes reach the host.
	GapNewNameOnHost Gap = "new-name-on-host"
	// GapLink lets a denied or protected symlink be removed.
	GapLink Gap = "link"
	// GapWidened leaves it to the keeper to refuse staged writes in the directory that would hold one of Paths.
	GapWidened Gap = "widened"
	// GapUnstaged sends staged writes to the host.
	GapUnstaged Gap = "unstaged"
	// GapReadOnly refuses writes that a rule grants.
	GapReadOnly Gap = "read-only"
	// GapModifyCreates lets files be created under a modify rule.
	GapModifyCreates Gap = "modify-creates"
	// GapSingleFile keeps a file that has a write grant of its own from being removed.
	GapSingleFile Gap = "single-file"
	// GapWildcard leaves a grant with a wildcard without effect on new names, and outside Policy.SearchRoots.
	GapWildcard Gap = "wildcard"
	// GapMode lets a file that cannot be written have its mode changed.
	GapMode Gap = "mode"
	// GapListing lets the denied directories at Paths be listed, and changed in the stage.
	GapListing Gap = "listing"
	// GapUnreadableProgram keeps a program that cannot be read from being executed.
	GapUnreadableProgram Gap = "unreadable-program"
	// GapHidden refuses everything in the directories at Paths.
	GapHidden Gap = "hidden"
	// GapClosed refuses everything at Paths, unless it is asked for in the copy.
	GapClosed Gap = "closed"
	// GapUncopied refuses staged writes that do not go by way of the copy.
	GapUncopied Gap = "uncopied"
	// GapUnlistable keeps the host's directories above Paths from being listed.
	GapUnlistable Gap = "unlistable"
	// GapWritableCopy lets protected paths be changed in the copy.
	GapWritableCopy Gap = "writable-copy"
	// GapExposed leaves Paths as open as the directory above, which is written on the host.
	GapExposed Gap = "exposed"
	// GapStandIn lets the placeholder that a copy has for a denied path be listed, changed and removed.
	GapStandIn Gap = "stand-in"
	// GapOtherName lets a denied file be read if another of its hard links can.
	GapOtherName Gap = "other-name"
	// GapNotCopied leaves scratch files, and what cannot be read or listed, out of the copy.
	GapNotCopied Gap = "not-copied"
	// GapHardLink gives a file the grants of its other names.
	GapHardLink Gap = "hard-link"
)

// addGap is addLimit for a shortfall that a probe can show.
func (c *Capability) addGap(gap Gap, reason, fix string) {
	c.addLimit(reason, fix)
	c.tagLastShortfall(gap, nil)
}

// addGapBelow is addGap for a shortfall that applies only at or below paths. It does nothing without paths.
func (c *Capability) addGapBelow(gap Gap, paths []string, reason, fix string) {
	if len(paths) > 0 {
		c.addLimit(reason, fix)
		c.tagLastShortfall(gap, slices.Sorted(slices.Values(paths)))
	}
}

// addGapAt is addLimitAt for a shortfall that a probe can show.
func (c *Capability) addGapAt(gap Gap, paths []string, reason, fix string) {
	if len(paths) > 0 {
		c.addLimitAt(paths, reason, fix)
		c.tagLastShortfall(gap, paths)
	}
}

// tagLastShortfall sets the Gap and Paths of the shortfall that was added last.
func (c *Capability) tagLastShortfall(gap Gap, paths []string) {
	latest := &c.Shortfalls[len(c.Shortfalls)-1]
	latest.Gap, latest.Paths = gap, paths
}

// pointsWhere lists the paths of the points that have one of facts and pass a test, if there is one.
func (f *Findings) pointsWhere(facts Facts, test func(Point) bool) (paths []string) {
	for _, point := range f.Points {
		if point.Has(facts) && (test == nil || test(point)) {
			paths = append(paths, point.Path)
		}
	}
	return paths
}

// addWildcardGap reports wildcard grants whose verb passes test: a mount or a Landlock rule needs a path that exists.
// The wildcards of an agent's profile need neither, since they only choose among the files of a staged directory.
func (c *Capability) addWildcardGap(p *policy.Policy, test func(policy.Verb) bool) {
	if slices.ContainsFunc(p.Rules, func(r policy.Rule) bool {
		_, literal := r.Literal()
		return !literal && r.Profile() == "" && test(r.Verb)
	}) {
		c.addGap(GapWildcard, "a grant with a wildcard holds only for what matched when the run began, and a `**/` one only where denies are looked for", "grant a directory")
	}
}
