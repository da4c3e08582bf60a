package survey

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// walls is what a plan makes of one path, worked out the way the kernel would.
type walls struct {
	top    plan.MountKind
	access plan.Access
}

func wallsAt(compiled *plan.Plan, path string) (w walls) {
	for _, m := range compiled.Mounts {
		if m.Kind != plan.Pin && tree.Within(path, m.Path) {
			w.top = m.Kind
		}
	}
	for _, grant := range compiled.Grants {
		if tree.Within(path, grant.Path) && w.top != plan.Mask {
			w.access |= grant.Access
		}
	}
	return w
}

func (w walls) decide(op policy.Op) policy.Decision {
	switch {
	case op == policy.OpRead && w.access&plan.Read != 0, op == policy.OpExec && w.access&plan.Execute != 0:
		return policy.Allowed
	case op == policy.OpWrite && w.access&plan.Modify != 0 && w.top == plan.Stage:
		return policy.Staged
	case op == policy.OpWrite && w.access&plan.Modify != 0 && w.top == plan.Pass:
		return policy.Allowed
	}
	return policy.Denied
}

// TestPlanAgreesWithDecide compiles random policies, and compares the walls at
// every existing path with the policy's own verdict.
func TestPlanAgreesWithDecide(t *testing.T) {
	f := newFixture(t, "~/complete.toml", "~/src/lib/.git/HEAD")
	f.write("~/complete.toml", "")
	tops := []string{"~", "~/src/app", "~/src/lib"}
	dirs := []string{"", "/a", "/a/a", "/a/b", "/a-b", "/b", "/.vscode"}
	files := []string{"/x.pem", "/y", "/tasks.json"}
	for _, top := range tops {
		for _, dir := range dirs {
			for _, file := range files {
				f.create(top + dir + file)
			}
		}
	}
	verbs := []string{"read", "readwrite", "modify", "stage", "scratch", "passthrough", "protect", "deny", "exec"}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		flags := policy.Flags{Mode: pick("", "", "unveil"), Blueprint: pick("", f.path("~/complete.toml"))}
		for range 1 + random.IntN(6) {
			pattern := pick(tops...) + pick(dirs...) + pick("", "", "", "/y", "/*.pem", "/*/a", "/**/b", "/**/y")
			flags.Rules = append(flags.Rules, pick(verbs...)+":"+pattern)
		}
		f.direct = random.IntN(2) == 0
		findings, err := Find(f.load(flags), "")
		f.must(err)
		if fault := disagreement(f, findings); fault != "" {
			t.Fatalf("seed %d, direct %v, mode %q, blueprint %q, rules %q:\n%s", seed, f.direct, flags.Mode, flags.Blueprint, flags.Rules, fault)
		}
	}
}

func disagreement(f *fixture, findings *Findings) (fault string) {
	compiled, report := compile(findings)
	for i, m := range compiled.Mounts {
		for _, later := range compiled.Mounts[i+1:] {
			if tree.Within(m.Path, later.Path) || m.Kind == plan.Mask && tree.Within(later.Path, m.Path) {
				return fmt.Sprintf("%v precedes %v", m, later)
			}
		}
	}
	f.must(filepath.WalkDir(f.home, func(path string, e fs.DirEntry, err error) error {
		w := wallsAt(compiled, path)
		for _, op := range []policy.Op{policy.OpRead, policy.OpWrite, policy.OpExec} {
			want, got := findings.Policy.Decide(op, policy.Target{Path: path, Dir: e.IsDir()}), w.decide(op)
			switch {
			case got == want.Decision:
			case want.Soft && e.IsDir() && (op != policy.OpWrite || got != policy.Allowed) && leadsToAGrant(findings, path):
			case want.Verb == policy.VerbPassthrough && got == policy.Staged && !e.IsDir(): // It is copied out.
			case want.Decision == policy.Staged && got == policy.Denied && strings.Contains(report.Capabilities[plan.CapWrite].Reason, "is read-only"):
			default:
				fault = fmt.Sprintf("%s %s is %s, want %+v\n%+v", op, path, got, want, *compiled)
			}
		}
		return err
	}))
	return fault
}

func leadsToAGrant(findings *Findings, dir string) bool {
	for _, point := range findings.Points {
		if point.Has(plan.Granted) && tree.Within(point.Path, dir) {
			return true
		}
	}
	return false
}
