package gitrepo

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/testenv"
)

// fixture is a real repository, in a scratch home, that real git works on.
type fixture struct {
	t         *testing.T
	home, dir string
}

func newHome(t *testing.T) fixture {
	t.Helper()
	testenv.Need(t, "git")
	home, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("GIT_CONFIG_GLOBAL", "")
	t.Setenv("GIT_CONFIG_SYSTEM", filepath.Join(home, "system"))
	f := fixture{t, home, home}
	f.write(".gitconfig", "[user]\nname=T\nemail=t@example.com\n[init]\ndefaultBranch=main\n[protocol \"file\"]\nallow=always\n")
	return f
}

// newRepo has one commit on main, of a, b and dir/c.
func newRepo(t *testing.T, initFlags ...string) fixture {
	t.Helper()
	f := newHome(t)
	f.sh("git init -q " + strings.Join(initFlags, " ") + " app; cd app; mkdir dir; echo a >a; echo b >b; echo c >dir/c; git add .; git commit -qm first")
	return f.in("app")
}

func (f fixture) in(dir string) fixture { return fixture{f.t, f.home, filepath.Join(f.dir, dir)} }

func (f fixture) command(script string) *exec.Cmd {
	cmd := exec.Command("sh", "-ec", "commit() { git commit -q --allow-empty -m \"$1\"; }\n"+script)
	cmd.Dir = f.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + f.home, "GIT_CONFIG_SYSTEM=" + filepath.Join(f.home, "system")}
	return cmd
}

func (f fixture) sh(script string) string {
	f.t.Helper()
	out, err := f.command(script).CombinedOutput()
	if err != nil {
		f.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSuffix(string(out), "\n")
}

func (f fixture) read(rel string) []byte {
	f.t.Helper()
	data, err := os.ReadFile(filepath.Join(f.dir, rel))
	if err != nil {
		f.t.Fatal(err)
	}
	return data
}

func (f fixture) write(rel, contents string) {
	f.t.Helper()
	if err := os.WriteFile(filepath.Join(f.dir, rel), []byte(contents), 0o600); err != nil {
		f.t.Fatal(err)
	}
}

func (f fixture) open() *Repo {
	f.t.Helper()
	repo, err := Open(f.dir)
	if err != nil {
		f.t.Fatal(err)
	}
	return repo
}

func (f fixture) state() State {
	f.t.Helper()
	state, err := f.open().State()
	if err != nil {
		f.t.Fatal(err)
	}
	return state
}

// snapshot reads every file below a directory.
func (f fixture) snapshot(dir string) map[string]string {
	files := map[string]string{}
	for name := range strings.SplitSeq(f.in(dir).sh("find . -type f"), "\n") {
		if name != "" {
			files[name[2:]] = string(f.in(dir).read(name))
		}
	}
	return files
}
