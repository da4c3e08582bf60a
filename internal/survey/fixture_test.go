package survey

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/tree"
)

// fixture is a scratch home with a project at src/app. Relative paths are the project's.
type fixture struct {
	testing.TB
	home, root string
	direct     bool
}

func newFixture(t testing.TB, files ...string) *fixture {
	t.Helper()
	home, err := filepath.EvalSymlinks(t.TempDir())
	f := &fixture{TB: t, home: home, root: home + "/src/app"}
	f.must(err)
	f.create("./")
	f.create(files...)
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) path(name string) string {
	if rest, ok := strings.CutPrefix(name, "~"); ok {
		return filepath.Join(f.home, rest)
	}
	return filepath.Join(f.root, name)
}

// create makes "file", "dir/" and "link -> target".
func (f *fixture) create(names ...string) {
	f.Helper()
	for _, name := range names {
		name, target, isLink := strings.Cut(name, " -> ")
		f.must(os.MkdirAll(filepath.Dir(f.path(name)), 0o755))
		switch {
		case isLink:
			f.must(os.Symlink(f.path(target), f.path(name)))
		case strings.HasSuffix(name, "/"):
			f.must(os.MkdirAll(f.path(name), 0o755))
		default:
			f.write(name, name)
		}
	}
}

func (f *fixture) write(name, content string) {
	f.Helper()
	f.must(os.WriteFile(f.path(name), []byte(content), 0o644))
}

func (f *fixture) git(args ...string) {
	f.Helper()
	testenv.Need(f.TB, "git")
	git := exec.Command("git", args...)
	git.Dir, git.Env = f.root, []string{"HOME=" + f.home, "GIT_CONFIG_NOSYSTEM=1"}
	if out, err := git.CombinedOutput(); err != nil {
		f.Fatalf("git %v: %v\n%s", args, err, out)
	}
}

func (f *fixture) load(flags policy.Flags) *policy.Policy {
	f.Helper()
	flags.Root = f.root
	p, err := policy.Load(policy.Options{Cwd: f.root, Home: f.home, StateDir: f.path("~/state"), Direct: f.direct, Flags: flags})
	f.must(err)
	return p
}

func (f *fixture) find(rules ...string) *Findings {
	f.Helper()
	findings, err := Find(f.load(policy.Flags{Rules: rules}), f.path("~/state/cache"))
	f.must(err)
	return findings
}

func compile(findings *Findings) (*plan.Plan, plan.Report) {
	return plan.Compile(findings, host.Host{OS: "linux", LandlockABI: host.NewestLandlockABI})
}

// namesOf spells the mounts of one kind in the home as create takes them.
func (f *fixture) namesOf(kind plan.MountKind, mounts []plan.Mount) []string {
	var names []string
	for _, m := range mounts {
		if m.Kind != kind || !tree.Within(m.Path, f.home) || m.Path == f.path("~/state") {
			continue
		}
		name, inProject := strings.CutPrefix(m.Path, f.root+"/")
		if !inProject {
			name = "~" + strings.TrimPrefix(m.Path, f.home)
		}
		names = append(names, name)
	}
	return names
}

func (f *fixture) expect(findings *Findings, kind plan.MountKind, want ...string) {
	f.Helper()
	compiled, _ := compile(findings)
	if got := f.namesOf(kind, compiled.Mounts); !slices.Equal(got, want) {
		f.Errorf("%s mounts are %q, want %q", kind, got, want)
	}
}
