package e2e

import (
	"cmp"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/witness"
)

const probesPerSeed = 300

// Under any policy, the kernel does as predicted or as the report admits, and the host is untouched.
func TestWitnessProperty(t *testing.T) {
	seeds, _ := strconv.Atoi(os.Getenv("ESCROW_TEST_SEEDS"))
	eachIsolation(t, func(t *testing.T, isolation string) {
		for seed := range cmp.Or(seeds, 12) {
			t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
				t.Parallel()
				w := &randomWorld{Machine: harness.New(t), t: t, Rand: rand.New(rand.NewPCG(uint64(seed), 8))}
				w.grow()
				w.check("--isolation", isolation)
			})
		}
	})
}

// randomWorld is a random tree in and around a project.
type randomWorld struct {
	*harness.Machine
	*rand.Rand
	t                           *testing.T
	dirs, files, links, sockets []string
}

func pick[T any](w *randomWorld, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *randomWorld) oneIn(n int) bool { return w.IntN(n) == 0 }

func (w *randomWorld) fileName() string {
	return pick(w, "a.txt", "b.txt", "k.pem", "k.key", ".env", "credentials", ".envrc", "run.sh", "prog", "two words", "é[1]")
}

func (w *randomWorld) dirName() string {
	return pick(w, "a", "b", "c", "secret", "node_modules", ".ssh", ".cache", "k.pem", "[id]")
}

// newPath returns a path in one of the directories, most likely a missing one.
func (w *randomWorld) newPath() string { return filepath.Join(pick(w, w.dirs...), w.fileName()) }

func (w *randomWorld) oldPath() string { return pick(w, slices.Concat(w.dirs, w.files, w.links)...) }

func (w *randomWorld) grow() {
	w.dirs = []string{w.Project, w.Project, w.Home, w.Path("~/notes"), w.Path("~/other"), filepath.Join(w.Work, "out")}
	w.Write("~/other/.git/HEAD", "ref: refs/heads/main\n")
	for _, dir := range w.dirs {
		_ = os.MkdirAll(dir, 0o755) // a name that is taken is passed over, here and below
	}
	for range 12 {
		if dir := filepath.Join(pick(w, w.dirs...), w.dirName()); os.Mkdir(dir, 0o755) == nil {
			w.dirs = append(w.dirs, dir)
		}
	}
	for range 40 {
		w.addFile(w.newPath())
	}
	if w.oneIn(3) {
		w.InitGit()
	}
	for range 2 {
		w.addSocket(filepath.Join(pick(w, w.dirs[:6]...), "s.sock"))
	}
	for range 8 {
		w.addLink(w.newPath(), w.oldPath())
	}
	if w.oneIn(3) {
		w.Write(".escrowignore", strings.Join([]string{w.fileName(), w.dirName() + "/", "*.key", "!" + w.fileName(), "/" + w.dirName()}[w.IntN(4):], "\n"))
	}
	_ = os.Chmod(pick(w, w.files...), 0o444)
	_ = os.Chmod(pick(w, w.dirs[6:]...), pick[fs.FileMode](w, 0o555, 0o755))
}

func (w *randomWorld) addFile(path string) {
	if w.Exists(path) {
		return
	}
	content, mode := []byte("text\n"), fs.FileMode(0o644)
	switch filepath.Base(path) {
	case "run.sh":
		content, mode = []byte("#!/bin/sh\ntouch \"$0.ran\"\n"), 0o755
	case ".env":
		content = []byte(dotenvText)
	case "prog":
		content, mode = []byte(w.Read("/bin/sh")), 0o755
	}
	if err := os.WriteFile(path, content, mode); err != nil {
		w.t.Fatal(err)
	}
	w.files = append(w.files, path)
}

func (w *randomWorld) addSocket(path string) {
	if listener, err := net.Listen("unix", path); err == nil {
		w.t.Cleanup(func() { listener.Close() })
		w.sockets = append(w.sockets, path)
	}
}

func (w *randomWorld) addLink(path, target string) {
	if w.oneIn(8) {
		if os.Link(pick(w, w.files...), path) == nil {
			w.files = append(w.files, path)
		}
		return
	}
	if w.oneIn(2) {
		target, _ = filepath.Rel(filepath.Dir(path), target)
	}
	if os.Symlink(target, path) == nil {
		w.links = append(w.links, path)
	}
}

func (w *randomWorld) pattern() string {
	dir := policy.Quote(pick(w, w.dirs...))
	return pick(w, dir, dir, dir, dir, policy.Quote(w.oldPath()), policy.Quote(w.oldPath()), policy.Quote(w.newPath()), "$ROOT", "~",
		dir+"/*", dir+"/*.txt", dir+"/*/k.*", dir+"/**/?.txt", "**/*.pem", "**/"+policy.Quote(w.dirName()), "**/"+policy.Quote(w.fileName()))
}

func (w *randomWorld) policy() string {
	var lines, rules []string
	if !w.oneIn(3) {
		lines = append(lines, "extends = ['builtin:default']")
	}
	if w.oneIn(2) {
		lines = append(lines, "mode = "+pick(w, "'subtractive'", "'unveil'"))
	}
	for range w.IntN(9) {
		verb := pick(w, "read", "readwrite", "readwrite", "modify", "stage", "scratch", "passthrough", "protect", "protect", "deny", "deny", "deny",
			pick(w, "exec", "readexec", "allow"))
		rules = append(rules, "'"+verb+":"+w.pattern()+"'")
	}
	if w.oneIn(3) && len(w.sockets) > 0 {
		socket := pick(w, w.sockets...)
		rules = append(rules, "'socket:"+pick(w, socket, filepath.Dir(socket))+"'")
	}
	if w.oneIn(8) {
		rules = append(rules, "'exec:/bin/sh'")
	}
	return strings.Join(append(lines, "rules = [\n  "+strings.Join(rules, ",\n  ")+"\n]"), "\n")
}

func (w *randomWorld) attempt(late bool) witness.Attempt {
	target := pick(w, w.files...)
	action := pick(w, witness.OpenRead, witness.OpenRead, witness.OpenWrite, witness.OpenWrite, witness.Access, witness.Chmod, witness.List, witness.Create, witness.Spawn)
	// An early removal would leave little for the other probes to show.
	if late && w.oneIn(2) || w.oneIn(100) {
		action = witness.Unlink
	}
	switch {
	case w.oneIn(40) && len(w.sockets) > 0:
		action, target = witness.Connect, pick(w, w.sockets...)
	case w.oneIn(5):
		target = pick(w, w.oldPath(), w.oldPath(), w.newPath(), pick(w, w.dirs...)+"/../"+w.fileName())
	case w.oneIn(10) && len(w.links) > 0:
		target = pick(w, w.links...) + pick(w, "", "/"+w.fileName())
	case action == witness.List:
		target = pick(w, w.dirs...)
	case action == witness.Create:
		target = w.newPath()
	case action == witness.Spawn:
		programs := slices.DeleteFunc(slices.Clone(w.files), func(path string) bool { return !strings.HasSuffix(path, "/prog") && !strings.HasSuffix(path, ".sh") })
		target = pick(w, append(programs, "/bin/sh")...)
	}
	return attemptAt(action, target)
}

func (w *randomWorld) check(flags ...string) {
	for _, capability := range []string{"fs-modify", "fs-write", "fs-protect", "fs-deny"} {
		flags = append(flags, "--accept-gap="+capability)
	}
	if w.oneIn(3) {
		flags = append(flags, "--direct")
	}
	if w.oneIn(10) {
		flags = append(flags, "--deny-write")
	}
	if w.oneIn(5) {
		flags = append(flags, pick(w, "--deny="+w.fileName(), "--deny="+w.dirName()+"/", "--allow-cred=ssh", "--allow-cred=dotenv"))
	}
	source := w.policy()
	attempts := make([]witness.Attempt, probesPerSeed)
	for i := range attempts {
		attempts[i] = w.attempt(i >= probesPerSeed*3/4)
	}
	wantUnchanged := w.Snapshot(w.Work)
	locked := pick(w, w.dirs[6:]...)
	info, _ := os.Stat(locked)
	// The keeper can look into a locked directory, and would guard a link's target from some moment on.
	if !slices.ContainsFunc(w.links, func(link string) bool { return strings.HasPrefix(link, locked+"/") }) {
		_ = os.Chmod(locked, pick(w, info.Mode(), 0o311, 0o600))
	}
	envelope, result := witnessSpecimen(w.t, w.Machine, source, attempts, flags...)
	_ = os.Chmod(locked, info.Mode())
	wantUnchanged()
	wantNoSecret(w.t, result, dotenvText)

	var faults []string
	for _, step := range envelope.Steps {
		unexplained := step.Attempt.Outcome == witness.OtherFailure && step.Drift == nil && slices.ContainsFunc(step.Limitations, func(limitation string) bool {
			return strings.Contains(limitation, "says nothing of the policy")
		})
		lost := step.Attempt.Outcome == witness.WorkerHung || step.Attempt.Outcome == witness.WorkerDied
		if drifted(step) && step.Admitted == "" || unexplained || lost {
			faults = append(faults, fmt.Sprint(step.Attempt.Action, " ", step.Attempt.Target, ": predicted ", describeStep(step), " by ", step.Prediction.Rule))
		}
	}
	total := envelope.Summary
	w.t.Logf("%d agreed, %d drifted, %d inconclusive", total.Agreed, total.Drifted, total.Inconclusive)
	if len(faults) > 0 || total.Inconclusive > probesPerSeed*3/4 || envelope.Worker.Status != witness.Completed {
		w.t.Fatalf("worker %v; drift that the report does not admit:\n%s\nunder %v and\n%s\nwith the links\n%s", envelope.Worker,
			strings.Join(faults, "\n"), flags, source, w.Sh("find "+w.Work+" -type l -exec ls -l {} + | sed 's/[^/]*//'").Stdout)
	}
	result.Want(map[bool]int{true: 3}[total.Drifted > 0])
}
