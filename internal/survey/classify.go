package survey

import (
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// A ruleMatch is an existing path that a rule matches.
type ruleMatch struct {
	plan.Point
	// verdict is the deny or protect that applies to the path, if any.
	verdict policy.Verdict
	// link is the symlink that the rule matched, when Path is its target.
	link string
}

// A classifier asks a policy about directory entries. It is safe for concurrent use.
type classifier struct {
	policy     *policy.Policy
	roots      []string
	deepGrants []policy.Rule // the granting rules with a **
}

func newClassifier(p *policy.Policy) *classifier {
	c := &classifier{policy: p, roots: slices.DeleteFunc(p.SearchRoots(), isKernelTree)}
	for _, rule := range p.Rules {
		if isGrant(rule) && rule.Recursive() {
			c.deepGrants = append(c.deepGrants, rule)
		}
	}
	return c
}

func isGrant(r policy.Rule) bool { return !r.Verb.Narrows() && r.Verb != policy.VerbCancel }

// isKernelTree reports whether dir holds no files of the user's.
func isKernelTree(dir string) bool { return dir == "/proc" || dir == "/sys" || dir == "/dev" }

// mayMatch reports whether a rule may match an entry. It depends on the name and type alone, so it can be cached.
func (c *classifier) mayMatch(dir, name string, kind uint8) bool {
	return c.policy.Interesting(dir, name, kind == unix.DT_DIR) || kind == unix.DT_LNK && c.policy.Interesting(dir, name, true)
}

// classify returns the match at path, or a zero ruleMatch, and whether to search below path.
func (c *classifier) classify(path string, kind uint8, mayMatch bool) (seen ruleMatch, descend bool) {
	descend = kind == unix.DT_DIR && !isKernelTree(path)
	if !mayMatch {
		return ruleMatch{}, descend
	}
	target := policy.Target{Path: path, Dir: kind == unix.DT_DIR}
	granted := slices.ContainsFunc(c.deepGrants, func(r policy.Rule) bool { return r.Matches(target) })
	if !granted && kind != unix.DT_LNK && c.restriction(target).Verb == "" {
		return ruleMatch{}, descend
	}
	seen, err := c.examine(path, granted)
	if err != nil && !tree.Missing(err) {
		seen = ruleMatch{Point: plan.Point{Path: path, Facts: factsOfKind(kind)}, verdict: c.restriction(target)}
		if kind == unix.DT_LNK {
			return ruleMatch{}, false
		}
	}
	return seen, descend && (seen.verdict.Verb != policy.VerbDeny || seen.verdict.Soft)
}

// restriction returns the deny or protect that holds for target, or a zero Verdict.
func (c *classifier) restriction(target policy.Target) policy.Verdict {
	if verdict := c.policy.Decide(policy.OpWrite, target); verdict.Verb.Narrows() {
		return verdict
	}
	return policy.Verdict{}
}

// examine looks at a path whose directory has no symlink in it. A restriction on a
// symlink passes to its target; a grant does not, and gives a zero ruleMatch.
func (c *classifier) examine(path string, granted bool) (ruleMatch, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return ruleMatch{}, err
	}
	if kindOf(&stat) == unix.DT_LNK {
		return c.examineLinkTarget(path), nil
	}
	seen := ruleMatch{Point: plan.Point{Path: path, Facts: factsOf(&stat)}}
	if granted {
		seen.Facts |= plan.Granted
	}
	seen.verdict = c.restriction(seen.Target())
	return seen, nil
}

// examineLinkTarget returns the target of a path with symlinks in it, if the path is restricted.
func (c *classifier) examineLinkTarget(link string) ruleMatch {
	var stat unix.Stat_t
	target, err := filepath.EvalSymlinks(link)
	if err != nil || unix.Lstat(target, &stat) != nil {
		return ruleMatch{}
	}
	kind := kindOf(&stat)
	verdict := c.restriction(policy.Target{Path: link, Dir: kind == unix.DT_DIR})
	// A link back to the project, or to /dev/null, leads to no secret.
	if verdict.Verb == "" || tree.Within(c.policy.Root, target) || kind == unix.DT_CHR || tree.Within(target, "/proc") {
		return ruleMatch{}
	}
	return ruleMatch{Point: plan.Point{Path: target, Facts: factsOf(&stat)}, verdict: verdict, link: link}
}

func factsOf(stat *unix.Stat_t) plan.Facts {
	if kindOf(stat) == unix.DT_REG && stat.Nlink > 1 {
		return plan.HardLinked
	}
	return factsOfKind(kindOf(stat))
}

func factsOfKind(kind uint8) plan.Facts {
	switch kind {
	case unix.DT_DIR:
		return plan.IsDir
	case unix.DT_CHR, unix.DT_BLK:
		return plan.IsDevice
	case unix.DT_SOCK:
		return plan.IsSocket
	}
	return 0
}

func kindAt(path string) (uint8, error) {
	var stat unix.Stat_t
	err := unix.Lstat(path, &stat)
	return kindOf(&stat), err
}
