package witness

import (
	"runtime"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/hint"
)

func TestTooManyStepsAreRefusedInLittleMemory(t *testing.T) {
	const tooMany = "2000001 steps, more than the limit of 10000"
	plan := `"specimen_id":"x","probe_plan":[` + strings.Repeat("{},", 2_000_000) + "{}]"
	for name, test := range map[string]struct{ specimen, want string }{
		"alone":                {`{"schema_version":1,` + plan + `}`, tooMany},
		"before a second plan": {`{"schema_version":1,` + plan + `,"probe_plan":[]}`, tooMany},
		"before trailing text": {`{"schema_version":1,` + plan + `} x`, tooMany},
		"in a newer schema":    {`{"schema_version":2,` + plan + `}`, "schema_version is 2"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := ReadSpecimen("s.json", strings.NewReader(test.specimen))
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
		if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; allocated > 120 {
			t.Errorf("%s: refusing a specimen of 6 MB allocated %d MB", name, allocated)
		}
	}
}

func TestMalformedSpecimens(t *testing.T) {
	const head, step = `{"schema_version": 1, "specimen_id": "x", `, `{"step_id": "a", "attempt": {"kind": "file", "action": "list", "target": "/"}}`
	with := func(attempt string) string {
		return head + `"probe_plan": [{"step_id": "a", "attempt": ` + attempt + `}]}`
	}
	for specimen, want := range map[string]string{
		"":                                      "the specimen is empty",
		"{\n\n,}":                               "line 3 is not JSON",
		head:                                    "cut short",
		"[]":                                    "the specimen must be an object",
		"null":                                  "schema_version must be 1",
		"{\x00":                                 "NUL byte",
		`{"schema_version": 2, "new": 1}`:       "schema_version is 2",
		`{"schema_version": 1}`:                 "specimen_id is missing",
		head + `"policy": null}`:                "probe_plan is missing",
		head + `"polcy": {}}`:                   `unknown field "polcy"`,
		head + `"probe_plan": {}}`:              "probe_plan must be a list",
		head + `"probe_plan": []} {}`:           "something follows",
		head + `"probe_plan": [{}]}`:            "step 1 has no step_id",
		strings.Repeat(" ", MaxSize+1):          "larger than the limit of 16 MiB",
		with(`{}`):                              "attempt.kind is missing",
		with(`{"kind": "file"}`):                "attempt.action is missing",
		with(`{"kind": "file", "target": 1}`):   "target must be a string",
		with(`{"kind":"file","action":"list"}`): "attempt.target is missing",

		with(`{"kind": "file", "action": "list", "target": "a\u0000"}`):             "NUL character",
		with(`{"kind": "net", "action": "connect", "target": "example.com"}`):       "is not a host with a port",
		with(`{"kind": "net", "action": "connect", "target": "https://a.test:80"}`): "is not a host",
		head + `"policy": {"format": "yaml"}, "probe_plan": []}`:                    `policy.format "yaml"`,
		head + `"probe_plan": [` + step + "," + step + "]}":                         `duplicate step_id "a", in steps 1 and 2`,
		head + `"probe_plan": [` + strings.Repeat(step+",", MaxSteps) + step + "]}": "10001 steps, more than the limit of 10000",
	} {
		if _, err := ReadSpecimen("s.json", strings.NewReader(specimen)); err == nil || !strings.Contains(err.Error(), want) || hint.Of(err) == "" {
			t.Errorf("%.80q: got %v, want %q and a hint", specimen, err, want)
		}
	}
	if _, err := ReadSpecimen("s.json", strings.NewReader("\ufeff"+head+"\r\n"+`"probe_plan": [`+step+"]}\r\n")); err != nil {
		t.Errorf("as Windows saves it: %v", err)
	}
}
