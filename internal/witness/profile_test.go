package witness

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/policy"
)

func TestSandboxCheckPredictsForAProfile(t *testing.T) {
	dir := policy.Resolve(t.TempDir())
	if err := os.WriteFile(dir+"/file", nil, 0o644); err != nil {
		t.Fatal(err)
	}
	read := Attempt{Kind: "file", Action: OpenRead, Target: "file"}
	run, tasks, err := prepareProfile(&Specimen{Policy: &PolicyText{Format: FormatSBPL, Source: "(version 1)"}, Probes: []Probe{
		{ID: "agrees", Attempt: read},
		{ID: "unsupported", Attempt: Attempt{Kind: "mach"}},
		{ID: "drifts", Attempt: read, SandboxCheck: json.RawMessage(`{"operation": "file-read*", "filter": {"kind": "none"}, "outcome": "allow"}`)},
		{ID: "unanswered", Attempt: read, SandboxCheck: json.RawMessage(`{"operation": "x", "filter": {"kind": "new"}}`)},
	}}, &policy.Policy{Root: dir, Cwd: dir, Home: dir})
	if err != nil || len(tasks) != 3 {
		t.Fatal(tasks, err)
	}
	if c := tasks[0].Check; c.Operation != "file-read-data" || c.Filter.Value != dir+"/file" || tasks[1].Check.Operation != "file-read*" || tasks[1].Check.Outcome != "" {
		t.Errorf("asked %+v and %+v", c, tasks[1].Check)
	}
	tasks[0].Check.Outcome, tasks[1].Check.Outcome = Deny, Deny
	run.recordStepsByChecks([]result{{Errno: unix.EPERM, Check: tasks[0].Check}, {Check: tasks[1].Check}, tasks[2].run()})

	steps := run.envelope.Steps
	if got := run.envelope.Summary; got != (Summary{Agreed: 1, Drifted: 1, Inconclusive: 2}) || *steps[0].Drift || !*steps[2].Drift {
		t.Errorf("%+v", got)
	}
	if steps[0].Prediction.Outcome != Deny || steps[3].Prediction != nil || !strings.Contains(steps[3].SandboxCheck.Error, "global_name") {
		t.Errorf("%+v", steps)
	}
}
