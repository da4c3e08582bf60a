package record_test

import (
	"strings"
	"testing"
	"time"

	"github.com/escrow/escrow/internal/record"
	"github.com/escrow/escrow/internal/testenv/fixture"
	"github.com/escrow/escrow/internal/workspace"
)

func TestWhatAStepRecords(t *testing.T) {
	for name, test := range map[string]struct {
		rule  string
		steps []string
		want  string
	}{
		"an edit and its base":       {steps: []string{"echo new >f"}, want: "f old 1:new"},
		"a new tree":                 {steps: []string{"mkdir n; echo x >n/x"}, want: "n - 1:dir; n/x - 1:x"},
		"a removed tree":             {steps: []string{"rm -r d"}, want: "d dir 1:-; d/g g 1:-"},
		"the same contents again":    {steps: []string{"echo old >f; touch d/g"}},
		"an edit of the same length": {steps: []string{"echo one >f", "echo two >f"}, want: "f old 1:one 2:two"},
		"a step with no change":      {steps: []string{"echo one >f", "cat f", "echo two >d/g"}, want: "d/g g 2:two; f old 1:one"},
		"scratch and its directory":  {rule: "scratch:$ROOT/n/cache", steps: []string{"mkdir -p n/cache; echo x >n/cache/x"}},
		"a protected file":           {rule: "protect:$ROOT/f", steps: []string{"echo new >f"}},
		"a link into the copy":       {steps: []string{`ln -s "$PWD/f" l; test "$(readlink l)" = "$PWD/f"`}, want: "l - 1:ROOT/f"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := fixture.New(t, "echo old >f; mkdir d; echo g >d/g", strings.Fields(test.rule)...)
			for _, script := range test.steps {
				p.Step(script)
			}
			p.Want("the ledger", strings.ReplaceAll(p.Tracks(), p.Root, "ROOT"), test.want)
		})
	}
}

func TestLinkedNamesAreOneFile(t *testing.T) {
	p := fixture.New(t, "echo old >f")
	p.Step("ln f g")
	p.Want("the file that g is the same as", p.Ledger.Tracks[p.Path("g")].Head().SameAs, p.Path("f"))
	p.Step("echo more >>g")
	p.Want("the ledger", p.Tracks(), "f old 2:old,more; g - 1:old 2:old,more")
}

// The user saves a file while a command runs, and the view follows. Then the command writes the file.
func TestTheBaseIsWhatTheWriterCouldHaveRead(t *testing.T) {
	for name, test := range map[string]struct {
		beganBefore bool // the save
		write, want string
	}{
		"a command that began afterwards":  {write: "1,2,3,4,x", want: "f h,2,3,4,5 1:1,2,3,4,x"},
		"a write from the old version":     {beganBefore: true, write: "1,2,3,4,x", want: "f 1,2,3,4,5 1:1,2,3,4,x"},
		"a write that has the user's edit": {beganBefore: true, write: "h,2,3,4,x", want: "f h,2,3,4,5 1:h,2,3,4,x"},
		"the old version, put back":        {beganBefore: true, write: "1,2,3,4,5", want: "f h,2,3,4,5! 1:1,2,3,4,5"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := fixture.New(t, "seq 5 >f")
			p.Files.Attach()
			began := time.Now().UnixNano()
			p.OnHost("edit f 1 h")
			p.Check(p.Follower.Follow(workspace.News{Changed: []string{p.Path("f")}}))
			if !test.beganBefore {
				began = time.Now().UnixNano()
			}
			p.Inside("echo " + test.write + " | tr , '\\n' >f")
			_, _, err := p.Recorder.Record(record.Options{Write: func(string, bool) record.Write { return record.Write{Since: began, Fresh: began} }})
			p.Check(err)
			p.Want("the ledger", p.Tracks(), test.want)
		})
	}
}
