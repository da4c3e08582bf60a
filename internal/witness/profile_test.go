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
	in, orders, err := prepareProfile(&Specimen{Policy: &PolicyText{Format: FormatSBPL, Source: "(version 1)"}, Probes: []Probe{
		{ID: "agrees", Attempt: read},
		{ID: "unsupported", Attempt: Attempt{Kind: "mach"}},
		{ID: "drifts", Attempt: read, SandboxCheck: json.RawMessage(`{"operation": "file-read*", "filter": {"kind": "none"}, "outcome": "allow"}`)},
		{ID: "unanswered", Attempt: read, SandboxCheck: json.RawMessage(`{"operation": "x", "filter": {"kind": "new"}}`)},
	}}, &policy.Policy{Root: dir, Cwd: dir, Home: dir})
	if err != nil || len(orders) != 3 {
		t.Fatal(orders, err)
	}
	if c := orders[0].Check; c.Operation != "file-read-data" || c.Filter.Value != dir+"/file" || orders[1].Check.Operation != "file-read*" || orders[1].Check.Outcome != "" {
		t.Errorf("asked %+v and %+v", c, orders[1].Check)
	}
	orders[0].Check.Outcome, orders[1].Check.Outcome = Deny, Deny
	in.concludeByChecks([]result{{Errno: unix.EPERM, Check: orders[0].Check}, {Check: orders[1].Check}, orders[2].answer()})

	steps := in.envelope.Steps
	if got := in.envelope.Summary; got != (Summary{Agreed: 1, Drifted: 1, Inconclusive: 2}) || *steps[0].Drift || !*steps[2].Drift {
		t.Errorf("%+v", got)
	}
	if steps[0].Prediction.Outcome != Deny || steps[3].Prediction != nil || !strings.Contains(steps[3].SandboxCheck.Error, "global_name") {
		t.Errorf("%+v", steps)
	}
}
