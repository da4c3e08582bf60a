package mask

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/testenv/scratch"
	"github.com/escrow/escrow/internal/tree"
)

// A world is a home with a repository in ~/src/app.
type world struct {
	*testing.T
	home, root string
	env        []string
}

func newWorld(t *testing.T) world {
	t.Helper()
	testenv.Need(t, "git")
	w := world{T: t, home: policy.Resolve(t.TempDir())}
	w.root = w.home + "/src/app"
	var err error
	if w.env, err = scratch.NewHome(w.home); err == nil {
		err = os.MkdirAll(w.root, 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
	w.sh("git init -q")
	return w
}

func (w world) sh(script string) {
	w.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = w.root, w.env
	if output, err := cmd.CombinedOutput(); err != nil {
		w.Fatalf("%s: %v\n%s", script, err, output)
	}
}

func (w world) judge(flags policy.Flags) *Judge {
	w.Helper()
	p, err := policy.Load(policy.Options{Cwd: w.root, Home: w.home, StateDir: w.home + "/state", Environ: w.env, Flags: flags})
	if err != nil {
		w.Fatal(err)
	}
	return NewJudge(p)
}

func (w world) show(j *Judge, name string) Shown {
	w.Helper()
	path := filepath.Join(w.root, name)
	kind := tree.File
	if info, err := os.Lstat(path); err != nil {
		w.Fatal(err)
	} else if info.IsDir() {
		kind = tree.Dir
	}
	shown := j.Show(path, kind)
	if shown.Kind != Plain && !j.Concerns(path, kind) {
		w.Errorf("%s is not plain, but does not concern the judge", name)
	}
	return shown
}

func (w world) want(j *Judge, kind Kind, names ...string) {
	w.Helper()
	for _, name := range names {
		if got := w.show(j, name).Kind; got != kind {
			w.Errorf("%s is of kind %d, want %d", name, got, kind)
		}
	}
}

func TestEachNameIsShownInItsWay(t *testing.T) {
	w := newWorld(t)
	standIns := []string{".env", ".env.swp", ".env.bak", "a/.env.local", "../../.env", "../../.npmrc", "../../far/.env", "../../.bash_history"}
	refused := []string{"id_rsa", "id_rsa.bak", ".env~", "#.env#", "k.pem", ".k.pem.swp", "%" + strings.ReplaceAll(w.root[1:], "/", "%") + "%k.pem.swp", "../../.npmrc.orig", "../../.ssh/key"}
	plain := []string{"main.go", "main.go~", ".env.example", "node_modules/a/.env", "../../.ssh/known_hosts", "../../.ssh/key.pub"}
	for _, name := range slices.Concat(standIns, refused, plain) {
		w.sh(`mkdir -p "$(dirname '` + name + `')"; echo KEY=hunter > '` + name + "'")
	}
	j := w.judge(policy.Flags{Deny: []string{"*.pem"}})
	w.want(j, StandIn, standIns...)
	w.want(j, Refused, refused...)
	w.want(j, Plain, plain...)
	for _, name := range slices.Concat(standIns, refused) {
		if data := w.show(j, name).Data; strings.Contains(string(data), "hunter") {
			t.Errorf("%s is shown as %q", name, data)
		}
	}
	w.want(w.judge(policy.Flags{Rules: []string{"deny:**/.env"}}), Refused, ".env", "../../far/.env")
	w.want(w.judge(policy.Flags{AllowCred: []string{"dotenv"}}), Plain, ".env", ".env.swp")
}

func TestOnlyTheContentsThatGitTracksAreSpared(t *testing.T) {
	w := newWorld(t)
	w.sh("echo KEY=public > .env; echo NAME=shared > .env.example; git add .env .env.example")
	j := w.judge(policy.Flags{})
	w.want(j, Tracked, ".env")
	w.sh(`printf 'KEY=hunter\nNAME=shared\n' > .env`)
	if shown := w.show(j, ".env"); shown.Kind != StandIn || strings.Contains(string(shown.Data), "hunter") || !strings.Contains(string(shown.Data), "NAME=shared") {
		t.Errorf("the edited file is shown as %q", shown.Data)
	}
}

func TestARepositoryThatAppearsBesideTheProjectIsRefused(t *testing.T) {
	w := newWorld(t)
	j := w.judge(policy.Flags{})
	w.sh("mkdir ../new; touch ../new/notes")
	w.want(j, Plain, "../new/notes")
	w.sh("git init -q ../new")
	w.want(j, Refused, "../new/notes", "../new")
}

func TestConversationsGoByTheDirectoryInWhichTheyWereHeld(t *testing.T) {
	w := newWorld(t)
	const projects = "../../.claude/projects/"
	folderOf := func(dir string) string {
		return projects + strings.NewReplacer("/", "-", "_", "-", ".", "-").Replace(dir)
	}
	// The folders of app/docs and of app-site both start with that of app.
	for _, dir := range []string{w.root, w.root + "/docs", w.root + "-site"} {
		w.sh("mkdir -p " + folderOf(dir) + `; echo '{"cwd": "` + dir + `"}' > ` + folderOf(dir) + "/a.jsonl")
		w.sh(`echo '{"project":"` + dir + `"}' >> ~/.claude/history.jsonl`)
	}
	j := w.judge(policy.Flags{Agent: "claude"})
	w.want(j, Plain, folderOf(w.root)+"/a.jsonl", folderOf(w.root+"/docs")+"/a.jsonl")
	w.want(j, Refused, folderOf(w.root+"-site"), folderOf(w.root+"-site")+"/a.jsonl")
	if prompts := string(w.show(j, "../../.claude/history.jsonl").Data); strings.Count(prompts, "\n") != 2 || strings.Contains(prompts, "site") {
		t.Errorf("the prompts are %q", prompts)
	}
	w.want(w.judge(policy.Flags{Agent: "codex"}), Refused, folderOf(w.root)+"/a.jsonl", "../../.claude/history.jsonl")
}
