package workspace_test

import (
	"errors"
	"os"
	"runtime"
	"testing"

	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/testenv/fixture"
	"github.com/escrow/escrow/internal/workspace"
)

const startingFiles = "seq 5 >f; mkdir d; echo g >d/g"

func TestTheStageShowsThePendingVersionsAndElseTheHost(t *testing.T) {
	for name, test := range map[string]struct{ step, host, want string }{
		"the host's changes":           {host: "rm f; echo h >d/h", want: "d/ d/g=g d/h=h"},
		"a pending deletion":           {step: "rm -r d", host: "echo h >n", want: "f=1,2,3,4,5 n=h"},
		"a merge":                      {step: "edit f 1 x", host: "edit f 5 h", want: "d/ d/g=g f=x,2,3,4,h"},
		"a conflict":                   {step: "edit f 1 x", host: "edit f 1 h", want: "d/ d/g=g f=x,2,3,4,5"},
		"a directory that was removed": {step: "echo x >d/x", host: "rm -r d", want: "d/ d/x=x f=1,2,3,4,5"},
		"no denied file":               {host: "echo secret >id_rsa", want: "d/ d/g=g f=1,2,3,4,5"},
		"a stand-in":                   {host: "printf 'PORT=1\\n# secret\\n' >.env", want: ".env=PORT=1 d/ d/g=g f=1,2,3,4,5"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := fixture.New(t, startingFiles)
			p.Step(test.step)
			p.OnHost(test.host)
			p.FollowHost()
			p.Want("the stage", p.StagedFiles(), test.want)
			// Nothing of that passes for the next command's work.
			tracks := p.Tracks()
			p.Step("true")
			p.Want("the ledger", p.Tracks(), tracks)
		})
	}
}

func TestALiveStageNeverLosesAWrite(t *testing.T) {
	p := fixture.New(t, startingFiles)
	p.Files.Attach()
	follow := func() { p.Check(p.Follower.Follow(workspace.News{Changed: []string{p.Path("f"), p.Path("d/g")}})) }
	p.Inside("echo unrecorded >d/g")
	open, err := os.OpenFile(p.Session.Copy().Inside(p.Path("f")), os.O_WRONLY, 0)
	p.Check(err)
	p.OnHost("echo host >f; echo host >d/g")
	follow()
	// macOS cannot tell that a file is open.
	if runtime.GOOS == "linux" {
		p.Want("the stage", p.StagedFiles(), "d/ d/g=unrecorded f=1,2,3,4,5")
	}
	p.Check(open.Close())
	p.Check(p.Follower.Follow(workspace.News{}))
	p.Want("the stage once the file is closed", p.StagedFiles(), "d/ d/g=unrecorded f=host")
}

func TestAStageCanBeWrittenAgainFromTheLedger(t *testing.T) {
	p := fixture.New(t, startingFiles, "scratch:$ROOT/cache")
	p.Step("edit f 1 x; rm d/g; mkdir cache; echo c >cache/c")
	want := p.StagedFiles()
	p.Inside("echo garbage >f; echo half >d/g")
	p.Check(p.Repair.MarkAllStale())
	p.FollowHost()
	p.Want("the stage", p.StagedFiles(), want)
}

func TestACopyGivesWayToAnOverlayWithItsScratch(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has overlays")
	}
	p := fixture.New(t, startingFiles, "scratch:$ROOT/cache")
	p.Step("edit f 1 x; mkdir cache; echo c >cache/c")
	_, err := workspace.Retire(p.Session.History(), stage.OverlayKind, p.Policy)
	p.Check(err)
	overlay, err := workspace.OpenOverlay(p.Session.History(), p.Policy)
	if err != nil {
		t.Skipf("this file system cannot hold an upper layer: %v", err)
	}
	defer overlay.Close()
	p.Check(errors.Join(overlay.Scratch.Restore(), overlay.Materialize()))
	upper := p.Session.Path(string(stage.OverlayKind)) + p.Root
	p.Want("the upper layer", p.OnHost("cd "+upper+"; find . -type f | sort | xargs head -qn1"), "c\nx\n")
}
