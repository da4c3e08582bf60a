package policy

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/testenv"
)

// A world is a scratch home with a project in ~/src/app.
type world struct {
	testing.TB
	Options
	root string
}

func newWorld(t testing.TB) *world {
	t.Helper()
	home := Resolve(t.TempDir()) + "/home"
	w := &world{TB: t, root: home + "/src/app"}
	w.Options = Options{Cwd: w.root, Home: home, StateDir: home + "/state", Environ: []string{"HOME=" + home, "TMPDIR=" + filepath.Dir(home)}}
	w.write(".git/HEAD", "ref: refs/heads/main\n")
	return w
}

// path takes name from the project, or from the home if it starts with ~.
func (w *world) path(name string) string {
	if rest, ok := strings.CutPrefix(name, "~"); ok {
		return filepath.Clean(w.Home + rest)
	}
	return filepath.Clean(absolute(w.root, name))
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) write(name, content string) {
	w.Helper()
	w.must(os.MkdirAll(filepath.Dir(w.path(name)), 0o755))
	w.must(os.WriteFile(w.path(name), []byte(content), 0o644))
}

func (w *world) link(name, target string) {
	w.Helper()
	w.must(os.MkdirAll(filepath.Dir(w.path(name)), 0o755))
	w.must(os.Symlink(w.path(target), w.path(name)))
}

func (w *world) user(content string) { w.write("~/.config/escrow/escrow.toml", content) }

func (w *world) load() *Policy {
	w.Helper()
	p, err := Load(w.Options)
	w.must(err)
	return p
}

func (w *world) trust() {
	w.Helper()
	request, err := RequestTrust(w.Options)
	w.must(err)
	w.must(request.Approve())
}

// refuses checks that loading fails with an error or hint that holds each of parts.
func (w *world) refuses(parts ...string) {
	w.Helper()
	_, err := Load(w.Options)
	if err == nil {
		w.Fatalf("loaded, want an error with %q", parts)
	}
	for _, part := range parts {
		if got := err.Error() + "\n" + hint.Of(err); !strings.Contains(got, part) {
			w.Errorf("error lacks %q:\n%s", part, got)
		}
	}
}

func (w *world) target(name string) Target {
	return Target{Path: w.path(name), Dir: strings.HasSuffix(name, "/")}
}

// expect checks lines of "OP PATH DECISION [VERB]", before and after encoding.
func (w *world) expect(lines ...string) {
	w.Helper()
	p := w.load()
	decoded, err := Decode(p.Encode())
	w.must(err)
	for _, line := range lines {
		words := strings.Fields(line)
		op, target := Op(words[0]), w.target(words[1])
		got := p.Decide(op, target)
		if string(got.Decision) != words[2] || len(words) > 3 && string(got.Verb) != words[3] {
			w.Errorf("want %s, got %+v", line, got)
		}
		if again := decoded.Decide(op, target); again != got {
			w.Errorf("%s: decoded policy says %+v, not %+v", line, again, got)
		}
	}
}

func (w *world) gitCommand(dir string, args ...string) *exec.Cmd {
	testenv.Need(w.TB, "git")
	cmd := exec.CommandContext(w.Context(), "git", append([]string{"-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "protocol.file.allow=always"}, args...)...)
	cmd.Dir, cmd.Env = w.path(dir), []string{"HOME=" + w.Home, "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	return cmd
}

func (w *world) git(dir string, args ...string) {
	w.Helper()
	if out, err := w.gitCommand(dir, args...).CombinedOutput(); err != nil {
		w.Fatalf("git %v: %v\n%s", args, err, out)
	}
}
