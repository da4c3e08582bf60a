package commit_test

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/commit"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/record"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/workspace"
)

// project is a directory on the host, and a session whose steps are shell scripts run in a copy of it.
type project struct {
	t           *testing.T
	root, state string
	recorder    *record.Recorder
}

const startingFiles = `printf '1\n2\n3\n4\n5\n' > f; mkdir d; echo g > d/g`

// startingListing is what listing gives for startingFiles.
const startingListing = "d/ d/g=g f=1,2,3,4,5"

func newProject(t *testing.T) *project {
	home := policy.Resolve(t.TempDir())
	p := &project{t: t, root: filepath.Join(home, "project"), state: policy.Resolve(t.TempDir())}
	p.check(os.Mkdir(p.root, 0o755))
	p.run(p.root, startingFiles)
	rules, err := policy.Load(policy.Options{Cwd: p.root, Home: home, StateDir: p.state, Environ: []string{"HOME=" + home}})
	p.check(err)
	files, err := workspace.OpenCopy(p.state, rules)
	p.check(err)
	t.Cleanup(files.Close)
	files.SetLayout(&workspace.Layout{Staged: []string{p.root}})
	p.check(files.Mirror())
	p.recorder = record.ForCopy(files)
	return p
}

func (p *project) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *project) run(dir, script string) {
	p.t.Helper()
	// The function edit replaces one line of a file.
	shell := exec.Command("sh", "-ec", `umask 022; edit() { sed "s/^$2\$/$3/" "$1" > "$1.new"; cat "$1.new" > "$1"; rm "$1.new"; }; `+script)
	shell.Dir = dir
	if output, err := shell.CombinedOutput(); err != nil {
		p.t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

func (p *project) step(script string) {
	began := tree.Clock()
	p.run(stage.PrefixIn(p.state).Inside(p.root), script)
	write := func(string, bool) record.Write { return record.Write{Since: began, Fresh: began} }
	_, _, err := p.recorder.Record(record.Options{Step: ledger.Step{Label: script}, Write: write, Mounted: began, Final: true})
	p.check(errors.Join(err, p.recorder.Workspace.Save()))
}

func (p *project) review() *review.Review {
	w := p.recorder.Workspace
	_, err := w.Reload()
	p.check(err)
	return review.New(&w.Ledger.View, w.Host, w.Stage.Files(), w.Policy, p.root)
}

func (p *project) lock() commit.Target {
	lock, err := commit.TakeLock(p.state, func(notice string) { p.t.Error(notice) })
	p.check(err)
	p.t.Cleanup(lock.Release)
	return commit.Target{Ledger: p.recorder.Workspace.Ledger, Host: p.recorder.Workspace.Host, Lock: lock, Progress: func(int, int) {}}
}

// listing describes the host's files: name/ for a directory, and name=lines for a file, with * if it is executable.
func (p *project) listing() string {
	var entries []string
	p.check(filepath.WalkDir(p.root, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, p.root+"/")
		if err != nil || path == p.root {
			return err
		}
		if entry.IsDir() {
			entries = append(entries, name+"/")
			return nil
		}
		if info, _ := entry.Info(); info.Mode()&0o100 != 0 {
			name += "*"
		}
		data, err := os.ReadFile(path)
		entries = append(entries, name+"="+strings.ReplaceAll(strings.TrimSpace(string(data)), "\n", ","))
		return err
	}))
	return strings.Join(entries, " ")
}

func (p *project) findings(list []commit.Finding) string {
	var lines []string
	for _, finding := range list {
		lines = append(lines, strings.TrimPrefix(finding.Path, p.root+"/")+": "+finding.Reason)
	}
	return strings.Join(lines, "; ")
}

type planCase struct {
	name  string
	steps []string // in the sandbox
	host  string   // run afterwards

	paths      []string
	upTo       int
	onConflict string
	risky      string

	want      string // the host's files after the commit, unless it is blocked
	blocked   string // the conflicts or the risky paths, if it is
	remaining int
}

var planCases = []planCase{
	{name: "an edit", steps: []string{"edit f 1 x"}, want: "d/ d/g=g f=x,2,3,4,5"},
	{name: "a new tree", steps: []string{"mkdir -p n/m; echo new > n/m/h"}, want: startingListing + " n/ n/m/ n/m/h=new"},
	{name: "a removed tree", steps: []string{"rm -r d"}, want: "f=1,2,3,4,5"},
	{name: "a mode", steps: []string{"chmod +x f"}, want: "d/ d/g=g f*=1,2,3,4,5"},
	{name: "a file in place of a directory", steps: []string{"rm -r d; echo file > d"}, want: "d=file f=1,2,3,4,5"},
	{name: "an edit that was taken back", steps: []string{"edit f 1 x", "edit f x 1"}, host: "edit f 1 h", want: "d/ d/g=g f=h,2,3,4,5"},

	{name: "one path", steps: []string{"edit f 1 x; echo y > d/g"}, paths: []string{"f"}, want: "d/ d/g=g f=x,2,3,4,5", remaining: 1},
	{name: "a path takes its new directory", steps: []string{"mkdir n; echo a > n/a; echo b > n/b"}, paths: []string{"n/a"}, want: startingListing + " n/ n/a=a", remaining: 1},
	{name: "one end of a rename takes the other", steps: []string{"mv f moved"}, paths: []string{"moved"}, want: "d/ d/g=g moved=1,2,3,4,5"},
	{name: "the first step", steps: []string{"edit f 1 x", "edit f 5 y"}, upTo: 1, want: "d/ d/g=g f=x,2,3,4,5", remaining: 1},

	{name: "both sides edit other lines", steps: []string{"edit f 1 x"}, host: "edit f 5 h", want: "d/ d/g=g f=x,2,3,4,h"},
	{name: "both sides make the same edit", steps: []string{"edit f 1 x"}, host: "edit f 1 x", want: "d/ d/g=g f=x,2,3,4,5"},
	{name: "the host sets the mode", steps: []string{"edit f 1 x"}, host: "chmod +x f", want: "d/ d/g=g f*=x,2,3,4,5"},
	{name: "the host's edit follows a rename", steps: []string{"mv f moved"}, host: "edit f 5 h", want: "d/ d/g=g moved=1,2,3,4,h"},
	{name: "both sides make a directory", steps: []string{"mkdir n; echo a > n/a"}, host: "mkdir n; echo h > n/h", want: startingListing + " n/ n/a=a n/h=h"},
	{name: "the host's new file keeps its directory", steps: []string{"rm -r d"}, host: "echo h > d/h", want: "d/ d/h=h f=1,2,3,4,5"},

	{name: "both sides edit one line", steps: []string{"edit f 1 x; echo y > d/g"}, host: "edit f 1 h", blocked: "f: the same lines changed on both sides"},
	{name: "both sides make a file", steps: []string{"echo x > n"}, host: "echo h > n", blocked: "n: changed on both sides, from no known common version"},
	{name: "the host removes an edited file", steps: []string{"edit f 1 x"}, host: "rm f", blocked: "f: deleted on the host"},
	{name: "the host edits a removed file", steps: []string{"rm f"}, host: "edit f 1 h", blocked: "f: deleted in the sandbox, changed on the host"},
	{name: "the host removes the directory", steps: []string{"echo x > d/n"}, host: "rm -r d", blocked: "d/n: its directory is no longer there on the host"},
	{name: "binary files", steps: []string{`printf 'x\0' >> f`}, host: "edit f 1 h", blocked: "f: changed on both sides, and not text that can be merged"},

	{name: "the host wins", steps: []string{"edit f 1 x; echo y > d/g"}, host: "edit f 1 h", onConflict: commit.Host, want: "d/ d/g=y f=h,2,3,4,5"},
	{name: "the sandbox wins", steps: []string{"edit f 1 x"}, host: "edit f 1 h", onConflict: commit.Staged, want: "d/ d/g=g f=x,2,3,4,5"},
	{name: "markers", steps: []string{"edit f 1 x"}, host: "edit f 1 h", onConflict: commit.Markers, want: "d/ d/g=g f=<<<<<<< host,h,=======,x,>>>>>>> staged,2,3,4,5"},
	{name: "markers cannot settle a removal", steps: []string{"edit f 1 x"}, host: "rm f", onConflict: commit.Markers, blocked: "f: deleted on the host"},

	{name: "a risky file", steps: []string{"echo x > .envrc; edit f 1 x"}, blocked: ".envrc: "},
	{name: "a risky file, allowed", steps: []string{"echo x > .envrc"}, risky: commit.AllowRisky, want: ".envrc=x " + startingListing},
	{name: "a risky file, skipped", steps: []string{"echo x > .envrc; edit f 1 x"}, risky: commit.SkipRisky, want: "d/ d/g=g f=x,2,3,4,5", remaining: 1},
}

func (c planCase) request(root string) commit.Request {
	request := commit.Request{Selection: review.Selection{UpTo: review.Latest}, OnConflict: c.onConflict, Risky: c.risky}
	if c.upTo != 0 {
		request.UpTo = c.upTo
	}
	for _, path := range c.paths {
		request.Paths = append(request.Paths, filepath.Join(root, path))
	}
	return request
}

func TestPlanApplyAndUndo(t *testing.T) {
	for _, test := range planCases {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t)
			for _, script := range test.steps {
				p.step(script)
			}
			p.run(p.root, test.host)
			before := p.listing()

			target := p.lock()
			plan, err := commit.NewPlan(p.review(), test.request(p.root))
			p.check(err)
			if got := p.listing(); got != before {
				t.Fatalf("planning changed the host to %q", got)
			}
			remaining := plan.Remaining()
			err = plan.Apply(target)
			if test.blocked != "" {
				got := p.findings(append(plan.Conflicts, plan.Risky...))
				if !errors.Is(err, commit.ErrNeedsDecision) || !strings.HasPrefix(got, test.blocked) || p.listing() != before {
					t.Fatalf("got %v for %q, and the host has %q; want it blocked by %q", err, got, p.listing(), test.blocked)
				}
				return
			}
			p.check(err)
			if got := p.listing(); got != test.want {
				t.Fatalf("the host has %q, want %q", got, test.want)
			}
			r := p.review()
			if pending := len(r.Net(r.Tracks(), review.Latest)); pending != test.remaining || remaining != test.remaining {
				t.Errorf("%d changes are pending and the plan said %d, want %d", pending, remaining, test.remaining)
			}

			operation, err := r.Ledger.LastOperation()
			p.check(err)
			target.Lock.Release()
			_, err = commit.Undo(r, operation, p.lock())
			p.check(err)
			if got := p.listing(); got != before {
				t.Errorf("after the undo the host has %q, want %q", got, before)
			}
		})
	}
}
