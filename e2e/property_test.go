package e2e

import (
	"cmp"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/testenv/scratch"
)

// chosenSeeds returns a few seeds, or ESCROW_TEST_SEEDS of them, from ESCROW_TEST_FIRST_SEED on.
func chosenSeeds(t *testing.T, few int) []int {
	t.Helper()
	number := func(variable string, unset int) int {
		n, err := strconv.Atoi(cmp.Or(os.Getenv(variable), strconv.Itoa(unset)))
		if err != nil || n < 0 {
			t.Fatalf("%s is %q, and not a whole number", variable, os.Getenv(variable))
		}
		return n
	}
	seeds, first := make([]int, number("ESCROW_TEST_SEEDS", few)), number("ESCROW_TEST_FIRST_SEED", 0)
	for i := range seeds {
		seeds[i] = first + i
	}
	return seeds
}

// eachSeed runs a property for each of the chosen seeds.
func eachSeed(t *testing.T, property func(*trial)) {
	t.Helper()
	for _, seed := range chosenSeeds(t, 12) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			tr := &trial{T: t, Machine: harness.New(t), random: rand.New(rand.NewPCG(uint64(seed), 0)), live: seed%2 == 1}
			for _, op := range startingOps() {
				op.apply(tr.Project)
			}
			tr.rebuildTwin(nil)
			property(tr)
			tr.leave()
		})
	}
}

// trial pairs a staged project with a twin on which the same operations run natively.
type trial struct {
	*testing.T
	*harness.Machine
	random *rand.Rand
	twin   string
	twins  int
	// live keeps one run going throughout; otherwise each step is a run.
	live    bool
	sandbox *harness.Process
	story   []string
}

func (tr *trial) failf(format string, args ...any) {
	tr.Helper()
	tr.Fatalf("%s\nafter:\n%s\n%s", fmt.Sprintf(format, args...), strings.Join(tr.story, "\n"), tr.Escrow("status", "--level", "strict"))
}

func (tr *trial) rebuildTwin(ops []fileOp) {
	tr.twins++
	tr.twin = filepath.Join(tr.Work, fmt.Sprint("twin", tr.twins))
	if err := os.Mkdir(tr.twin, 0o755); err != nil {
		tr.Fatal(err)
	}
	for _, op := range append(startingOps(), ops...) {
		op.apply(tr.twin)
	}
}

func (tr *trial) inside(op fileOp) string {
	if tr.sandbox == nil {
		tr.sandbox = tr.Start(tr.Command("escrow", "run", "-q", "--", scratch.Current().Self(), "fileops"))
	}
	tr.sandbox.Send(op.String())
	return tr.sandbox.Expect(";\n")
}

func (tr *trial) leave() {
	if tr.sandbox != nil {
		if result := tr.sandbox.Wait().Want(0); result.Stderr != "" {
			tr.failf("the run said: %s", result.Stderr)
		}
		tr.sandbox = nil
	}
}

func (tr *trial) endStep() {
	tr.story = append(tr.story, "-- end of step")
	if !tr.live {
		tr.leave()
	} else if result := tr.inside(fileOp{kind: "step", arg: "next"}); result != "ok" {
		tr.failf("escrow step: %s", result)
	}
}

// mirror runs random operations in the sandbox and on the twin, and wants the same answers.
func (tr *trial) mirror(count int) (done []fileOp) {
	for range count {
		for _, op := range randomOps(tr.random, tr.twin) {
			tr.story = append(tr.story, op.String())
			if staged, native := tr.inside(op), op.apply(tr.twin); staged != native {
				tr.failf("%s gave %q staged and %q natively", op, staged, native)
			}
			done = append(done, op)
		}
	}
	return done
}

func (tr *trial) escrow(args ...string) harness.Result {
	tr.story = append(tr.story, "escrow "+strings.Join(args, " "))
	return tr.Escrow(args...)
}

func (tr *trial) must(args ...string) {
	tr.Helper()
	if result := tr.escrow(args...); result.Status != 0 || strings.Contains(result.Stderr, "still sees") {
		tr.failf("%s", result)
	}
}

func (tr *trial) wantView() {
	tr.Helper()
	describe := fileOp{kind: "describe"}
	if staged, native := tr.inside(describe), describe.apply(tr.twin); staged != native {
		tr.failf("the sandbox sees\n%s\nand should see\n%s", staged, native)
	}
	if !tr.live {
		tr.leave()
	}
}

func (tr *trial) wantHost(want harness.Tree) {
	tr.Helper()
	if diff := want.Diff(tr.Tree(tr.Project)); diff != "" {
		tr.failf("the host differs (-native +committed):\n%s", diff)
	}
}

func TestStagedAndCommittedEqualsNative(t *testing.T) {
	eachSeed(t, func(tr *trial) {
		wantUntouched := tr.Snapshot(tr.Home)
		for range 3 {
			tr.mirror(15)
			tr.endStep()
			tr.wantView()
		}
		wantUntouched()
		tr.must("commit")
		tr.wantHost(tr.Tree(tr.twin))
		tr.wantView()
		if result := tr.Escrow("status"); !strings.Contains(result.Stdout, "Nothing is pending") {
			tr.failf("still pending")
		}
	})
}

// model is what a session should hold.
type model struct {
	steps     []modelStep // committed ones too
	committed int
	host      harness.Tree
}

type modelStep struct {
	number int
	ops    []fileOp
	tree   harness.Tree
}

func (m model) upTo(number int) model {
	m.steps = slices.DeleteFunc(slices.Clone(m.steps), func(step modelStep) bool { return step.number > number })
	return m
}

func (m model) ops() (ops []fileOp) {
	for _, step := range m.steps {
		ops = append(ops, step.ops...)
	}
	return ops
}

func TestStepsCommitsRewindsAndUndoMatchNative(t *testing.T) {
	eachSeed(t, func(tr *trial) {
		now, lastNumber := model{host: tr.Tree(tr.Project)}, 0
		var undoable []model
		if tr.live && tr.random.IntN(2) == 0 {
			// In a large stage, a step looks only where something has happened.
			tr.Inside("mkdir ~/bulk; cd ~/bulk; seq 1100 | xargs touch", "-q").Want(0)
			tr.must("commit", "--all")
			lastNumber, now.committed = 1, 1
			for i := range 1100 {
				tr.inside(fileOp{kind: "touch", path: fmt.Sprint("../bulk/", i+1)})
			}
			tr.endStep()
		}
		for range 16 {
			pending := slices.DeleteFunc(slices.Clone(now.steps), func(step modelStep) bool { return step.number <= now.committed })
			switch choice := tr.random.IntN(9); {
			case choice == 0 && len(undoable) > 0, choice == 1 && len(undoable) > 0:
				tr.must("undo")
				now, undoable = undoable[len(undoable)-1], undoable[:len(undoable)-1]
			case choice < 4 && len(pending) > 0:
				step := pending[tr.random.IntN(len(pending))]
				tr.must("commit", "--upto", strconv.Itoa(step.number))
				undoable = append(undoable, now)
				now.committed, now.host = step.number, step.tree
			case choice == 4 && len(pending) > 1:
				step := pending[tr.random.IntN(len(pending)-1)]
				tr.must("rewind", strconv.Itoa(step.number))
				undoable, now = append(undoable, now), now.upTo(step.number)
			case choice == 5 && len(pending) > 0:
				tr.must("discard")
				undoable, now = append(undoable, now), now.upTo(now.committed)
			default:
				before := tr.Tree(tr.twin)
				ops := tr.mirror(4)
				tr.endStep()
				if after := tr.Tree(tr.twin); before.Diff(after) != "" {
					lastNumber++
					now.steps, undoable = append(slices.Clone(now.steps), modelStep{lastNumber, ops, after}), nil
				}
			}
			tr.rebuildTwin(now.ops())
			tr.wantHost(now.host)
			tr.wantView()
		}
		tr.must("commit")
		tr.wantHost(tr.Tree(tr.twin))
	})
}

// hostEdit writes a line that nothing else has, as an editor would, and returns it if that worked.
func (tr *trial) hostEdit() (written []string) {
	files, dirs := []string{"d.txt"}, []string{"."}
	walkTree(tr.Project, func(rel string, info fs.FileInfo) {
		if info.Mode().IsRegular() {
			files = append(files, rel)
		} else if info.IsDir() {
			dirs = append(dirs, rel)
		}
	})
	line := fmt.Sprintf("host %d\n", tr.random.Uint64())
	file, dir := files[tr.random.IntN(len(files))], dirs[tr.random.IntN(len(dirs))]
	if info, err := os.Lstat(tr.Path(file)); err == nil && !info.Mode().IsRegular() {
		return nil
	}
	old, _ := os.ReadFile(tr.Path(file))
	ops := [][]fileOp{
		{{kind: "append", path: file, arg: line}},
		{{kind: "write", path: file + "~", arg: line + string(old)}, {kind: "rename", path: file + "~", arg: file}},
		{{kind: "write", path: fmt.Sprint(dir, "/host", tr.random.Uint32()), arg: line}},
	}[tr.random.IntN(3)]
	for _, op := range ops {
		if tr.story = append(tr.story, "host: "+op.String()); op.apply(tr.Project) != "ok" {
			return nil
		}
	}
	return []string{line}
}

func TestNoByteThatTheHostWroteIsLost(t *testing.T) {
	eachSeed(t, func(tr *trial) {
		for round := range 5 {
			// The sandbox may see these lines, but did not have them when its step began.
			var lines []string
			for range 6 {
				for _, op := range randomOps(tr.random, tr.Project) {
					tr.story = append(tr.story, op.String()+": "+tr.inside(op))
				}
				if tr.random.IntN(2) == 0 {
					lines = append(lines, tr.hostEdit()...)
				}
			}
			tr.endStep()
			lines = slices.Concat(lines, tr.hostEdit(), tr.hostEdit())
			wantUntouched := tr.Snapshot(tr.Project)
			if tr.escrow("commit", "--on-conflict", []string{"stop", "markers"}[round%2]).Status != 0 {
				wantUntouched()
				tr.must("commit", "--on-conflict", "host")
			}
			var all strings.Builder
			walkTree(tr.Project, func(rel string, info fs.FileInfo) {
				if info.Mode().IsRegular() {
					all.WriteString(tr.Read(rel))
				}
			})
			for _, line := range lines {
				if !strings.Contains(all.String(), line) {
					tr.failf("lost %q", line)
				}
			}
			// With nothing pending, the sandbox sees the host.
			tr.twin = tr.Project
			tr.wantView()
		}
	})
}

// interlude does something to an idle session that should change nothing in it.
func (tr *trial) interlude() {
	paths := []string{"."}
	for _, root := range []string{tr.twin, tr.Project} {
		walkTree(root, func(rel string, _ fs.FileInfo) { paths = append(paths, rel) })
	}
	path := filepath.Join(tr.Project, paths[tr.random.IntN(len(paths))])
	flags := [][]string{
		{"--rule", "scratch:" + policy.Quote(path)}, {"--rule", "scratch:" + policy.Quote(filepath.Dir(path))},
		{"--rule", "stage:" + policy.Quote(path)}, {"--rule", "protect:" + policy.Quote(path)}, {"--rule", "deny:" + policy.Quote(path)},
		{"--mode", "unveil"}, {"--isolation", "landlock"}, nil,
	}[tr.random.IntN(8)]
	if flags == nil {
		sessions, _ := filepath.Glob(tr.Home + "/.local/state/escrow/sessions/*")
		tr.story = append(tr.story, "lost from the stage: "+path)
		for _, kind := range []string{"/upper", "/copy"} {
			_ = os.RemoveAll(sessions[0] + kind + path) // a directory may be closed
		}
	}
	// Some of these rules keep the command from starting.
	tr.escrow(slices.Concat([]string{"run"}, flags, []string{"--", "true"})...)
	if tr.random.IntN(3) == 0 && strings.Contains(tr.escrow("discard").Stderr, "discarded") {
		tr.must("undo")
	}
}

func TestRunsUnderOtherPoliciesChangeNothing(t *testing.T) {
	eachSeed(t, func(tr *trial) {
		tr.live = false
		wantUntouched := tr.Snapshot(tr.Project)
		for range 4 {
			tr.mirror(6)
			tr.endStep()
			before := stepLines(tr.Machine, "--level", "strict")
			tr.interlude()
			tr.interlude()
			tr.wantView()
			if after := stepLines(tr.Machine, "--level", "strict"); after != before {
				tr.failf("the steps were\n%s\nand are\n%s", before, after)
			}
		}
		wantUntouched()
		tr.must("commit")
		tr.wantHost(tr.Tree(tr.twin))
	})
}
