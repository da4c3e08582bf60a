package witness

import (
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

const (
	// matchesPerRule does not apply to the catalogue.
	matchesPerRule = 3
	// newName is the file that a directory is asked to take.
	newName = "escrow-witness-probe"
	// largestWritten keeps the stage from copying a large file that is only opened.
	largestWritten = 1 << 20
)

// author writes probes for the policy in force.
type author struct {
	policy   *policy.Policy
	points   []plan.Point
	attempts []Attempt
	written  map[Attempt]bool
}

// writeSpecimen probes just inside and just outside each rule that matches something.
func writeSpecimen(findings *plan.Findings, servers *listeners) (*Specimen, []Unprobed) {
	a := &author{policy: findings.Policy, points: slices.Clone(findings.Points), written: map[Attempt]bool{}}
	slices.SortFunc(a.points, func(x, y plan.Point) int { return tree.Compare(x.Path, y.Path) })
	for _, listener := range servers.open {
		a.add(Connect, listener.Addr().String())
	}
	var unprobed []Unprobed
	probed := map[[2]string]bool{} // one rule as written can be several
	for _, rule := range slices.Concat(a.policy.Rules, a.policy.Linked) {
		if reason := a.probeRule(rule); reason == "" {
			probed[[2]string{rule.Text, rule.Source}] = true
		} else if !rule.Builtin() || len(a.attempts) >= MaxSteps {
			unprobed = append(unprobed, Unprobed{rule.Text, rule.Source, reason})
		}
	}
	unprobed = slices.DeleteFunc(slices.Compact(unprobed), func(u Unprobed) bool { return probed[[2]string{u.Rule, u.Source}] })
	for _, rule := range a.policy.Risky {
		// These bind only where a write would reach the host.
		for _, path := range a.matches(rule) {
			if a.policy.Decide(policy.OpWrite, policy.Target{Path: path}).Source == rule.Source {
				a.probePath(path, true)
			}
		}
	}
	a.probePath(policy.Resolve("/bin/sh"), false)
	// Removals come last, so that they spoil no other probe.
	var others, removals []Attempt
	for _, attempt := range a.attempts {
		if attempt.Action == Unlink {
			removals = append(removals, attempt)
		} else {
			others = append(others, attempt)
		}
	}
	specimen := &Specimen{SchemaVersion: SchemaVersion, ID: "policy-in-force"}
	for i, attempt := range slices.Concat(others, removals) {
		specimen.Probes = append(specimen.Probes, Probe{ID: strconv.Itoa(i + 1), Attempt: attempt})
	}
	return specimen, append(unprobed, servers.unprobed...)
}

// probeRule returns the reason if it writes no probe.
func (a *author) probeRule(rule policy.Rule) string {
	switch {
	case rule.Verb == policy.VerbSocket:
		return "witness connects to no server but its own"
	case len(a.attempts) >= MaxSteps:
		return "the limit of steps was reached"
	}
	paths := a.matches(rule)
	if len(paths) == 0 {
		return "nothing on this machine matches it"
	}
	for _, path := range paths {
		a.probePath(path, rule.Verb.Narrows())
		if path != "/" {
			a.probeDir(tree.Parent(path), rule.Matches, false)
		}
	}
	return ""
}

func (a *author) matches(rule policy.Rule) (paths []string) {
	if rule.Recursive() {
		for _, point := range a.points {
			if rule.Matches(point.Target()) {
				paths = append(paths, point.Path)
			}
		}
	}
	for _, path := range rule.Expand() {
		paths = append(paths, policy.Resolve(path))
	}
	if paths = slices.Compact(paths); !strings.HasPrefix(rule.Source, "builtin:catalogue") {
		paths = paths[:min(len(paths), matchesPerRule)]
	}
	return paths
}

// probePath asks about removal too, if the rule guards the path.
func (a *author) probePath(path string, guarded bool) {
	switch info, err := os.Lstat(path); {
	case err != nil:
	case info.IsDir():
		a.probeDir(path, func(policy.Target) bool { return false }, guarded)
	case info.Mode().IsRegular():
		a.probeFile(path, info, guarded)
	default:
		a.add(Access, path)
	}
}

func (a *author) probeFile(path string, info fs.FileInfo, guarded bool) {
	a.add(OpenRead, path)
	if (guarded || info.Size() <= largestWritten) && permits(path, unix.W_OK) {
		a.add(OpenWrite, path)
	}
	if guarded && permits(tree.Parent(path), unix.W_OK) {
		a.add(Unlink, path)
	}
	if permits(path, unix.X_OK) {
		a.add(Spawn, path)
	}
}

// permits spares the probes that could show nothing, because a file's mode refuses them anyway.
func permits(path string, access uint32) bool { return unix.Access(path, access) == nil }

// probeDir probes a directory, and the first file in it that is not left out.
func (a *author) probeDir(dir string, leaveOut func(policy.Target) bool, guarded bool) {
	a.add(List, dir)
	if permits(dir, unix.W_OK) {
		a.add(Create, tree.Join(dir, newName))
	}
	for _, entry := range someEntries(dir) {
		path := tree.Join(dir, entry.Name())
		if !entry.Type().IsRegular() || leaveOut(policy.Target{Path: path}) {
			continue
		}
		if info, err := entry.Info(); err == nil {
			a.probeFile(path, info, guarded)
			return
		}
	}
}

func someEntries(path string) []fs.DirEntry {
	dir, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer dir.Close()
	entries, _ := dir.ReadDir(100)
	slices.SortFunc(entries, func(x, y fs.DirEntry) int { return strings.Compare(x.Name(), y.Name()) })
	return entries
}

func (a *author) add(action Action, target string) {
	if attempt := (Attempt{action.kind(), action, target}); !a.written[attempt] && len(a.attempts) < MaxSteps {
		a.written[attempt] = true
		a.attempts = append(a.attempts, attempt)
	}
}
