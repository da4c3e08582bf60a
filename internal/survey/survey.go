// Package survey looks at the host's files for all that compiling a policy
// needs, and watches them for changes while a sandbox runs.
//
// Mounts and Landlock rules need paths that exist, but a policy has patterns.
// [Find] bridges the two. It examines the paths that rules name, walks the search
// roots once for all the ** patterns, and returns the [Findings] for plan.Compile.
// It caches the listings of large trees between runs. Where the mask layer will judge
// each name, [FindToStart] walks nothing, and only glances at the top of the project.
//
// [Watch] reports the mounts that are needed for files that appear during a run,
// and collects the host's edits. It uses inotify, and polls where it cannot.
package survey

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// Findings are what Find gathers and plan.Compile takes.
type Findings = plan.Findings

// Find surveys this machine for p. What it learns of large trees is kept in
// cacheDir, which the sandbox must not be able to write; "" keeps nothing.
func Find(p *policy.Policy, cacheDir string) (*Findings, error) {
	return FindFor(p, cacheDir, host.Probe())
}

// FindFor is Find for a plan that will be compiled for h.
func FindFor(p *policy.Policy, cacheDir string, h host.Host) (*Findings, error) {
	return find(p, cacheDir, h, false) // whoever asks wants to hear of each hidden file
}

// FindToStart is FindFor, without the search that is needless where each name is judged as it is looked up.
func FindToStart(p *policy.Policy, cacheDir string, h host.Host) (*Findings, error) {
	return find(p, cacheDir, h, plan.UsesMaskLayer(p, h) || h.Serves())
}

func find(p *policy.Policy, cacheDir string, h host.Host, glancing bool) (*Findings, error) {
	p = p.WithFindings(nil, nil)
	s := newSurveyor(p, newClassifier(p))
	s.glancing = glancing
	s.addNamed()
	roots := s.classifier.roots
	if glancing {
		roots = s.glanceWhereLayered()
	} else {
		s.addUnlayered()
	}
	// Owners are not checked when the project contains the home, which is too large to examine file by file.
	mapsOwners := os.Geteuid() != 0 && h.Isolation != host.Landlock
	owners := mapsOwners && !tree.Within(p.Home, p.Root) && !glancing
	result := searchCached(&walk{classifier: s.classifier, checkOwners: owners}, roots, cacheDir)
	for _, seen := range result.matches {
		if seen.Path == p.Root && seen.Has(plan.Unsearched) {
			return nil, fmt.Errorf("cannot list the project %s to look for denied files", p.Root)
		}
		s.addMatch(seen)
	}
	s.addDeniedAncestors()
	if p.ExecAllowlist {
		s.addLoaders()
	}
	if h.LandlockABI < plan.SocketsABI && !h.Serves() {
		s.addListeningSockets()
	}
	f := s.finish()
	f.Searched, f.ForeignFiles = roots, glancing && mapsOwners // nobody has looked
	if owners {
		f.ForeignDirs, f.ForeignFiles = append(foreignAncestors(p.Root), result.foreignDirs...), result.foreignFiles
	}
	return f, nil
}

func searchCached(w *walk, roots []string, cacheDir string) walkResult {
	if cacheDir == "" || len(roots) == 0 {
		return w.run(roots)
	}
	saved := cacheFor(cacheDir, w.classifier.policy)
	w.known = saved.load()
	result := w.run(roots)
	if result.scanned >= worthCaching {
		_ = saved.save(result.listings) // Without it the next run is only slower.
	}
	return result
}

func foreignAncestors(root string) []string {
	var foreign []string
	uid, gid := uint32(os.Geteuid()), uint32(os.Getegid())
	for dir := filepath.Dir(root); dir != "/"; dir = filepath.Dir(dir) {
		var stat unix.Stat_t
		if unix.Lstat(dir, &stat) == nil && (stat.Uid != uid || stat.Gid != gid) {
			foreign = append(foreign, dir)
		}
	}
	return foreign
}

// surveyor turns ruleMatches into Findings.
type surveyor struct {
	policy       *policy.Policy
	classifier   *classifier
	repos        repositories
	glancing     bool // it reads no large git index
	partial      bool // a glance has left something out
	resolveAgain bool // the policy was loaded some time ago

	points          []plan.Point
	missing         []plan.Missing
	exempt          []string
	linked          map[string]policy.Rule // by the path that each denies
	linkTargets     []string
	protectedLinks  []string
	deniedAncestors []string // the denied directories above a grant
}

func newSurveyor(p *policy.Policy, j *classifier) *surveyor {
	s := &surveyor{policy: p, classifier: j, repos: repositories{}, linked: map[string]policy.Rule{}}
	for _, rule := range p.Linked {
		s.linked[rule.Prefix()] = rule
	}
	return s
}

// clone returns a surveyor that starts from what s has found, and reads git's index afresh.
func (s *surveyor) clone() *surveyor {
	c := newSurveyor(s.policy, s.classifier)
	c.points, c.missing, c.exempt = slices.Clone(s.points), slices.Clone(s.missing), slices.Clone(s.exempt)
	maps.Copy(c.linked, s.linked)
	return c
}

func (s *surveyor) addMatch(seen ruleMatch) {
	verdict := seen.verdict
	if verdict.UnlessTracked && s.repos.tracksContent(seen.Path) {
		s.exempt = append(s.exempt, seen.Path)
		if seen.link == "" {
			s.points = append(s.points, seen.Point)
		}
		return
	}
	switch {
	case seen.link == "":
	case verdict.Verb == policy.VerbDeny:
		// Of several links to one target, the same must win whatever the order of the walk.
		if old, ok := s.linked[seen.Path]; !ok || verdict.Source+verdict.Rule < old.Source+old.Text {
			format := s.policy.Decide(policy.OpRead, policy.Target{Path: seen.link, Dir: seen.Has(plan.IsDir)}).StandIn
			s.linked[seen.Path] = policy.Rule{Verb: policy.VerbDeny, Pattern: policy.Quote(seen.Path), Text: verdict.Rule, Source: verdict.Source, StandIn: format}
		}
		s.linkTargets = append(s.linkTargets, seen.Path)
	default:
		seen.Facts |= plan.BehindProtectedLink
		s.protectedLinks = append(s.protectedLinks, seen.link)
	}
	if verdict.Verb == policy.VerbDeny && tree.Within(seen.Path, s.policy.Root) && !s.leavesIndex(seen.Path) && s.repos.tracksPath(seen.Path) {
		seen.Facts |= plan.Tracked
	}
	s.points = append(s.points, seen.Point)
}

func (s *surveyor) finish() *Findings {
	slices.Sort(s.exempt)
	return &Findings{
		Policy:         s.policy.WithFindings(slices.Compact(s.exempt), s.linkedRules()),
		Points:         s.points,
		Missing:        s.missing,
		Searched:       s.classifier.roots,
		Partial:        s.partial,
		LinkTargets:    s.linkTargets,
		ProtectedLinks: s.protectedLinks,
	}
}

func (s *surveyor) linkedRules() []policy.Rule {
	var rules []policy.Rule
	for _, path := range slices.Sorted(maps.Keys(s.linked)) {
		rules = append(rules, s.linked[path])
	}
	return rules
}
