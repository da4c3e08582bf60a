package survey

import (
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// sighting is an existing path that a rule matches.
type sighting struct {
	plan.Point
	// verdict is the deny or protect that holds there, if any.
	verdict policy.Verdict
	// link is the symlink that the rule matched, when Path is its target.
	link string
}

// judge asks a policy about directory entries. It is safe for concurrent use.
type judge struct {
	policy     *policy.Policy
	roots      []string
	deepGrants []policy.Rule // the granting rules with a **
}

func newJudge(p *policy.Policy) *judge {
	j := &judge{policy: p, roots: slices.DeleteFunc(p.SearchRoots(), isKernelTree)}
	for _, rule := range p.Rules {
		if grants(rule) && rule.Recursive() {
			j.deepGrants = append(j.deepGrants, rule)
		}
	}
	return j
}

func grants(r policy.Rule) bool { return !r.Verb.Narrows() && r.Verb != policy.VerbCancel }

// isKernelTree reports whether dir holds no files of the user's.
func isKernelTree(dir string) bool { return dir == "/proc" || dir == "/sys" || dir == "/dev" }

// notable is the part of judging an entry that depends on its name and type alone.
func (j *judge) notable(dir, name string, kind uint8) bool {
	return j.policy.Interesting(dir, name, kind == unix.DT_DIR) || kind == unix.DT_LNK && j.policy.Interesting(dir, name, true)
}

// judgeEntry returns what is to be seen at path, or a zero sighting, and whether to search below it.
func (j *judge) judgeEntry(path string, kind uint8, notable bool) (seen sighting, descend bool) {
	descend = kind == unix.DT_DIR && !isKernelTree(path)
	if !notable {
		return sighting{}, descend
	}
	target := policy.Target{Path: path, Dir: kind == unix.DT_DIR}
	granted := slices.ContainsFunc(j.deepGrants, func(r policy.Rule) bool { return r.Matches(target) })
	if !granted && kind != unix.DT_LNK && j.restriction(target).Verb == "" {
		return sighting{}, descend
	}
	seen, err := j.look(path, granted)
	if err != nil && !tree.Missing(err) {
		seen = sighting{Point: plan.Point{Path: path, Facts: factsOfKind(kind)}, verdict: j.restriction(target)}
		if kind == unix.DT_LNK {
			return sighting{}, false
		}
	}
	return seen, descend && (seen.verdict.Verb != policy.VerbDeny || seen.verdict.Soft)
}

// restriction returns the deny or protect that holds for target, or a zero Verdict.
func (j *judge) restriction(target policy.Target) policy.Verdict {
	if verdict := j.policy.Decide(policy.OpWrite, target); verdict.Verb.Narrows() {
		return verdict
	}
	return policy.Verdict{}
}

// look examines a path whose directory holds no symlink. A restriction on a
// symlink passes to its target; a grant does not, and gives a zero sighting.
func (j *judge) look(path string, granted bool) (sighting, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return sighting{}, err
	}
	if kindOf(&stat) == unix.DT_LNK {
		return j.lookBehind(path), nil
	}
	seen := sighting{Point: plan.Point{Path: path, Facts: factsOf(&stat)}}
	if granted {
		seen.Facts |= plan.Granted
	}
	seen.verdict = j.restriction(seen.Target())
	return seen, nil
}

// lookBehind returns the target of a path with symlinks in it, if the path is restricted.
func (j *judge) lookBehind(link string) sighting {
	var stat unix.Stat_t
	target, err := filepath.EvalSymlinks(link)
	if err != nil || unix.Lstat(target, &stat) != nil {
		return sighting{}
	}
	kind := kindOf(&stat)
	verdict := j.restriction(policy.Target{Path: link, Dir: kind == unix.DT_DIR})
	// A link back to the project, or to /dev/null, leads to no secret.
	if verdict.Verb == "" || tree.Within(j.policy.Root, target) || kind == unix.DT_CHR || tree.Within(target, "/proc") {
		return sighting{}
	}
	return sighting{Point: plan.Point{Path: target, Facts: factsOf(&stat)}, verdict: verdict, link: link}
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
