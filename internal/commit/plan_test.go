package commit_test

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/commit"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/testenv/fixture"
)

const startingFiles = "seq 5 >f; mkdir d; echo g >d/g"

// startingListing is what HostFiles gives for startingFiles.
const startingListing = "d/ d/g=g f=1,2,3,4,5"

func describe(findings []commit.Finding, root string) string {
	var lines []string
	for _, finding := range findings {
		lines = append(lines, strings.TrimPrefix(finding.Path, root+"/")+": "+finding.Reason)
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
			p := fixture.New(t, startingFiles)
			for _, script := range test.steps {
				p.Step(script)
			}
			p.OnHost(test.host)
			before := p.HostFiles()
			var plan *commit.Plan
			var remaining int
			err := p.Locked(func(target commit.Target) (err error) {
				plan, err = commit.NewPlan(p.Review(), test.request(p.Root))
				p.Check(err)
				p.Want("the host after planning", p.HostFiles(), before)
				remaining = plan.Remaining()
				return plan.Apply(target)
			})
			if test.blocked != "" {
				if got := describe(append(plan.Conflicts, plan.Risky...), p.Root); !errors.Is(err, commit.ErrNeedsDecision) || !strings.HasPrefix(got, test.blocked) {
					t.Fatalf("got %v for %q; want it blocked by %q", err, got, test.blocked)
				}
				p.Want("the host", p.HostFiles(), before)
				return
			}
			p.Check(err)
			p.Want("the host", p.HostFiles(), test.want)
			r := p.Review()
			if pending := len(r.Net(r.Tracks(), review.Latest)); pending != test.remaining || remaining != test.remaining {
				t.Errorf("%d changes are pending and the plan said %d, want %d", pending, remaining, test.remaining)
			}
			p.Check(p.UndoCommit())
			p.Want("the host after the undo", p.HostFiles(), before)
		})
	}
}
