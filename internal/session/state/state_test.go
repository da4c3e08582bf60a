package state_test

import (
	"os"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/session/state"
	"github.com/escrow/escrow/internal/testenv/fixture"
	"github.com/escrow/escrow/internal/tree"
)

func TestRecoveryGoesByThePhase(t *testing.T) {
	running := func(boot string) func(state.Dir) error {
		return func(d state.Dir) error {
			return d.BeginRunning(state.Run{Boot: boot, Mounted: tree.Clock(), Label: "make"})
		}
	}
	for name, test := range map[string]struct {
		begin         func(state.Dir) error
		phase         state.Phase
		tracks, label string
	}{
		"what a killed run left is recorded": {running(tree.BootID()), state.Running, "f - 1:recorded 2:left", "make (recovered)"},
		"and so it is after a restart":       {running("another boot"), state.Running, "f - 1:recorded 2:left", "make (recovered)"},
		"escrow's own edit is made again":    {state.Dir.BeginMaterializing, state.Materializing, "f - 1:recorded", ""},
		"a phase that cannot be read": {
			func(d state.Dir) error { return os.WriteFile(d.Path("phase"), []byte("?"), 0o600) }, state.Running, "f - 1:recorded 2:left", "(recovered)",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := fixture.New(t, "true")
			p.Step("echo recorded >f")
			p.Check(test.begin(p.Session))
			p.Inside("echo left >f")
			phase, _ := p.Session.Phase()
			p.Want("the phase", string(phase), string(test.phase))

			p.Check(p.Session.Recover(p.Recorder))
			p.Want("the ledger", p.Tracks(), test.tracks)
			p.Want("the label", p.Ledger.Steps[2].Label, test.label)
			p.Want("the stage", p.StagedFiles(), "f="+test.tracks[strings.LastIndex(test.tracks, ":")+1:])
			if p.Session.NeedsRecovery() {
				t.Error("the session is not idle")
			}
		})
	}
}
