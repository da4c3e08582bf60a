package survey

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// addNamed looks at the paths that rules name without a **.
func (s *surveyor) addNamed() {
	isRedundant, absent := redundantScratch(s.policy), make(absences, len(s.policy.Rules))
	for _, rules := range [][]policy.Rule{s.policy.Rules, s.policy.Linked} {
		for _, rule := range rules {
			switch path, literal := rule.Literal(); {
			case (rule.Verb.Narrows() || rule.IsPublic()) && !rule.Floating() && absent.lacks(rule.Prefix()):
			case rule.IsPublic():
				s.addPublic(rule)
			case rule.Verb == policy.VerbCancel, literal && isRedundant(rule, path):
			case literal:
				s.addLiteral(rule, path)
			default:
				s.addExpansion(rule)
			}
		}
	}
	// A mask on the root would cover the sandbox's own files too.
	if s.classifier.restriction(policy.Target{Path: "/", Dir: true}).Verb == policy.VerbDeny {
		s.addDeniedAncestor("/")
	}
}

// redundantScratch returns a test for the dozens of builtin scratch rules in the
// home. If the home is staged and no other rule covers their paths, they change
// no mount or grant, so their paths need not be examined.
func redundantScratch(p *policy.Policy) func(rule policy.Rule, path string) bool {
	home := p.Decide(policy.OpCreate, policy.Target{Path: p.Home, Dir: true})
	var others []string
	for _, rule := range p.Rules {
		if rule.Soft || rule.Verb.Writes() && rule.Verb != policy.VerbScratch && rule.Verb != policy.VerbStage {
			others = append(others, rule.Prefix())
		}
	}
	return func(rule policy.Rule, path string) bool {
		isBuiltinInHome := rule.Verb == policy.VerbScratch && rule.Builtin() && tree.Within(path, p.Home)
		return home.Decision == policy.Staged && isBuiltinInHome &&
			!slices.ContainsFunc(others, func(other string) bool { return tree.Within(path, other) })
	}
}

func (s *surveyor) addLiteral(rule policy.Rule, path string) {
	// An ignore file's paths are not resolved at load time, and other rules' symlinks may have changed since then.
	if rule.List != policy.NoList || s.resolveAgain {
		s.addUnresolved(rule, path)
		return
	}
	s.addResolved(rule, path)
}

// addPublic finds the readable files in a denied directory. They need what a grant there needs.
func (s *surveyor) addPublic(rule policy.Rule) {
	for _, path := range rule.Expand() {
		if seen, err := s.classifier.examine(path, true); err == nil && seen.link == "" && seen.Path != "" && seen.verdict.Verb != policy.VerbDeny {
			s.points = append(s.points, seen.Point)
		}
	}
}

func (s *surveyor) addExpansion(rule policy.Rule) {
	if rule.Recursive() {
		return
	}
	s.addUnlistable(rule)
	for _, path := range rule.Expand() {
		s.addUnresolved(rule, path)
	}
}

func (s *surveyor) addUnresolved(rule policy.Rule, path string) {
	switch dir, err := filepath.EvalSymlinks(filepath.Dir(path)); {
	case err != nil || dir == filepath.Dir(path):
		s.addResolved(rule, path)
	case rule.Verb.Narrows():
		if seen := s.classifier.examineLinkTarget(path); seen.Path != "" {
			s.addMatch(seen)
		}
	}
}

func (s *surveyor) addResolved(rule policy.Rule, path string) {
	seen, err := s.classifier.examine(path, isGrant(rule))
	switch {
	case err == nil && seen.Path != "":
		s.addMatch(seen)
		if rule.Verb == policy.VerbSocket && seen.Has(plan.IsDir) {
			s.addSocketsBelow(path)
		}
	case errors.Is(err, unix.EACCES) && rule.Verb.Narrows():
		s.addInaccessible(path)
	// A builtin names the places of every system, most of which this one will never have.
	case errors.Is(err, unix.ENOENT) && rule.Verb.Writes() && (!rule.Builtin() || tree.Within(path, s.policy.Home)):
		parent, stat := nearestExisting(path)
		// What the user could not create outside, such as another system's /private/tmp, needs no rights inside.
		forbidden := !rule.Builtin() && int(stat.Uid) != os.Geteuid() && errors.Is(unix.Access(parent, unix.W_OK), unix.EACCES)
		if kindOf(&stat) == unix.DT_DIR && !forbidden {
			s.missing = append(s.missing, plan.Missing{Path: path, Parent: parent})
		}
	}
}

// addInaccessible masks the directory that keeps path from being examined, if the
// sandbox could unlock it.
func (s *surveyor) addInaccessible(path string) {
	if dir, stat := nearestExisting(path); kindOf(&stat) == unix.DT_DIR && int(stat.Uid) == os.Geteuid() {
		s.points = append(s.points, plan.Point{Path: dir, Facts: plan.IsDir | plan.Unsearched})
	}
}

// addUnlistable masks the directories in which a deny's wildcard cannot be
// tried, if the sandbox could get into them.
func (s *surveyor) addUnlistable(rule policy.Rule) {
	if rule.Verb != policy.VerbDeny || os.Geteuid() == 0 {
		return
	}
	forEachAncestor(rule, func(dir, _ string) (goOn bool) {
		var stat unix.Stat_t
		if !tree.Within(dir, rule.Prefix()) || tree.Within(s.policy.Root, dir) || !errors.Is(unix.Access(dir, unix.R_OK|unix.X_OK), unix.EACCES) {
			return true
		}
		if unix.Lstat(dir, &stat) != nil {
			s.addInaccessible(dir)
		} else if kindOf(&stat) == unix.DT_DIR && (int(stat.Uid) == os.Geteuid() || unix.Access(dir, unix.X_OK) == nil) {
			s.points = append(s.points, plan.Point{Path: dir, Facts: plan.IsDir | plan.Unsearched})
		}
		return true
	})
}

func nearestExisting(path string) (dir string, stat unix.Stat_t) {
	for dir = filepath.Dir(path); unix.Lstat(dir, &stat) != nil && dir != "/"; {
		dir = filepath.Dir(dir)
	}
	return dir, stat
}

func (s *surveyor) addSocketsBelow(dir string) {
	_ = filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err == nil && e.Type() == fs.ModeSocket {
			s.points = append(s.points, plan.Point{Path: path, Facts: plan.IsSocket | plan.Granted})
		}
		return nil // A socket that cannot be found stays out of reach.
	})
}

// addDeniedAncestors handles each grant or public file inside a denied directory. The directories down to
// the grant stay visible, so their other entries are masked one by one. Call it once all grants are found.
func (s *surveyor) addDeniedAncestors() {
	for _, rule := range s.policy.Rules {
		if !rule.Soft && (!rule.Builtin() || rule.Floating()) || rule.Verb != policy.VerbDeny {
			continue
		}
		top := rule.Prefix()
		for _, point := range s.points {
			if !point.Has(plan.Granted) || !tree.Within(point.Path, top) || s.classifier.restriction(point.Target()).Verb == policy.VerbDeny {
				continue
			}
			for dir := filepath.Dir(point.Path); tree.Within(dir, top) && !slices.Contains(s.deniedAncestors, dir); dir = filepath.Dir(dir) {
				if s.classifier.restriction(policy.Target{Path: dir, Dir: true}).Verb == policy.VerbDeny {
					s.addDeniedAncestor(dir)
				}
			}
		}
	}
}

func (s *surveyor) addDeniedAncestor(dir string) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		s.points = append(s.points, plan.Point{Path: dir, Facts: plan.IsDir | plan.Unsearched})
		return
	}
	s.deniedAncestors = append(s.deniedAncestors, dir)
	s.points = append(s.points, plan.Point{Path: dir, Facts: plan.IsDir | plan.DeniedAncestor})
	for _, e := range entries {
		if e.Type() == fs.ModeSymlink {
			continue
		}
		if seen, err := s.classifier.examine(tree.Join(dir, e.Name()), false); err == nil && seen.Path != "" {
			s.points = append(s.points, seen.Point)
		}
	}
}
