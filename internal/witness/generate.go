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
	// matchesPerRule is how many of a rule's paths are probed. For the catalogue of credentials, all are.
	matchesPerRule = 3
	// probeFileName is the file that a probe tries to create in a directory.
	probeFileName = "escrow-witness-probe"
	// maxWrittenSize keeps the stage from copying a large file that is only opened.
	maxWrittenSize = 1 << 20
)

// generator writes probes for the policy in force.
type generator struct {
	policy   *policy.Policy
	points   []plan.Point
	attempts []Attempt
	added    map[Attempt]bool
}

// generateSpecimen probes just inside and just outside each rule that matches something.
func generateSpecimen(findings *plan.Findings, servers *listeners) (*Specimen, []Unprobed) {
	g := &generator{policy: findings.Policy, points: slices.Clone(findings.Points), added: map[Attempt]bool{}}
	slices.SortFunc(g.points, func(x, y plan.Point) int { return tree.Compare(x.Path, y.Path) })
	for _, listener := range servers.open {
		g.add(Connect, listener.Addr().String())
	}
	var unprobed []Unprobed
	probed := map[[2]string]bool{} // one rule as written can be several
	for _, rule := range slices.Concat(g.policy.Rules, sampleLinked(g.policy.Linked)) {
		if reason := g.probeRule(rule); reason == "" {
			probed[[2]string{rule.Text, rule.Source}] = true
		} else if !rule.Builtin() || len(g.attempts) >= MaxSteps {
			unprobed = append(unprobed, Unprobed{rule.Text, rule.Source, reason})
		}
	}
	unprobed = slices.DeleteFunc(slices.Compact(unprobed), func(u Unprobed) bool { return probed[[2]string{u.Rule, u.Source}] })
	for _, rule := range g.policy.Risky {
		// These bind only where a write would reach the host.
		for _, path := range g.matches(rule) {
			if g.policy.Decide(policy.OpWrite, policy.Target{Path: path}).Source == rule.Source {
				g.probePath(path, true)
			}
		}
	}
	g.probePath(policy.Resolve("/bin/sh"), false)
	// Removals come last, so that they spoil no other probe.
	var others, removals []Attempt
	for _, attempt := range g.attempts {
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

// sampleLinked keeps the first few of the denies that were found for one rule. There is one for each of an agent's conversations.
func sampleLinked(linked []policy.Rule) []policy.Rule {
	counts := map[[2]string]int{}
	return slices.DeleteFunc(slices.Clone(linked), func(rule policy.Rule) bool {
		key := [2]string{rule.Text, rule.Source}
		counts[key]++
		return counts[key] > matchesPerRule && !isInCatalogue(rule)
	})
}

func isInCatalogue(rule policy.Rule) bool { return strings.HasPrefix(rule.Source, "builtin:catalogue") }

// probeRule adds the probes for a rule. If it adds none, it returns the reason.
func (g *generator) probeRule(rule policy.Rule) string {
	switch {
	case rule.Verb == policy.VerbSocket:
		return "witness connects to no server but its own"
	case len(g.attempts) >= MaxSteps:
		return "the limit of steps was reached"
	}
	paths := g.matches(rule)
	if len(paths) == 0 {
		return "nothing on this machine matches it"
	}
	for _, path := range paths {
		g.probePath(path, rule.Verb.Narrows())
		if path != "/" {
			g.probeDir(tree.Parent(path), rule.Matches, false)
		}
	}
	return ""
}

func (g *generator) matches(rule policy.Rule) (paths []string) {
	if rule.Recursive() {
		for _, point := range g.points {
			if rule.Matches(point.Target()) {
				paths = append(paths, point.Path)
			}
		}
	}
	for _, path := range rule.Expand() {
		paths = append(paths, policy.Resolve(path))
	}
	paths = slices.Compact(paths)
	if !isInCatalogue(rule) {
		paths = paths[:min(len(paths), matchesPerRule)]
	}
	return paths
}

// probePath adds the probes for one path. If a rule guards the path, they include its removal.
func (g *generator) probePath(path string, guarded bool) {
	switch info, err := os.Lstat(path); {
	case err != nil:
	case info.IsDir():
		g.probeDir(path, func(policy.Target) bool { return false }, guarded)
	case info.Mode().IsRegular():
		g.probeFile(path, info, guarded)
	default:
		g.add(Access, path)
	}
}

func (g *generator) probeFile(path string, info fs.FileInfo, guarded bool) {
	g.add(OpenRead, path)
	if (guarded || info.Size() <= maxWrittenSize) && modePermits(path, unix.W_OK) {
		g.add(OpenWrite, path)
	}
	if guarded && modePermits(tree.Parent(path), unix.W_OK) {
		g.add(Unlink, path)
	}
	if modePermits(path, unix.X_OK) {
		g.add(Spawn, path)
	}
}

// modePermits reports whether a file's mode allows access. If it does not, a probe would show nothing about the policy.
func modePermits(path string, access uint32) bool { return unix.Access(path, access) == nil }

// probeDir probes a directory, and the first file in it that is not left out.
func (g *generator) probeDir(dir string, leaveOut func(policy.Target) bool, guarded bool) {
	g.add(List, dir)
	if modePermits(dir, unix.W_OK) {
		g.add(Create, tree.Join(dir, probeFileName))
	}
	for _, entry := range someEntries(dir) {
		path := tree.Join(dir, entry.Name())
		if !entry.Type().IsRegular() || leaveOut(policy.Target{Path: path}) {
			continue
		}
		if info, err := entry.Info(); err == nil {
			g.probeFile(path, info, guarded)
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

func (g *generator) add(action Action, target string) {
	if attempt := (Attempt{action.kind(), action, target}); !g.added[attempt] && len(g.attempts) < MaxSteps {
		g.added[attempt] = true
		g.attempts = append(g.attempts, attempt)
	}
}
