package witness

import (
	"encoding/json"
	"os"
	"slices"

	"github.com/escrow/escrow/internal/sandbox/seatbelt"
	"github.com/escrow/escrow/internal/sandbox/seatbelt/check"
)

// Check is a question for sandbox_check and, in a Step, its answer: what
// Seatbelt says that it would do, without being made to.
type Check struct {
	Operation string `json:"operation"`
	Filter    struct {
		Kind  string `json:"kind"`
		Value string `json:"value,omitempty"`
	} `json:"filter"`
	Outcome string `json:"outcome,omitempty"` // Allow, Deny or "error"
	Error   string `json:"error,omitempty"`
}

// checkFor returns the probe's own sandbox_check query, or else the query that matches its attempt. There is none for TCP.
func checkFor(p *preparedProbe) *Check {
	c := &Check{}
	if len(p.SandboxCheck) > 0 && string(p.SandboxCheck) != "null" {
		err := json.Unmarshal(p.SandboxCheck, c)
		c.Outcome, c.Error = "", "" // a specimen may not supply the answer
		if err != nil {
			c.Outcome, c.Error = "error", err.Error()
		}
		return c
	}
	if p.task.TCP {
		return nil
	}
	c.Operation = map[Action]string{
		OpenRead: "file-read-data", Access: "file-read-data", List: "file-read-data", OpenWrite: "file-write-data",
		Create: "file-write-create", Unlink: "file-write-unlink", Chmod: "file-write-mode", Spawn: "process-exec*", Connect: "network-outbound",
	}[p.Attempt.Action]
	c.Filter.Kind, c.Filter.Value = "path", string(p.task.Path)
	return c
}

func (c *Check) ask() {
	if c == nil || c.Outcome != "" {
		return
	}
	filter, known := map[string]check.Filter{"none": check.NoFilter, "path": check.Path, "global_name": check.GlobalName, "local_name": check.LocalName}[c.Filter.Kind]
	if !known || c.Operation == "" {
		c.Outcome, c.Error = "error", "it needs an operation, and a filter of kind none, path, global_name or local_name"
		return
	}
	switch allowed, err := (check.Query{Operation: c.Operation, Filter: filter, Value: c.Filter.Value}).Allowed(os.Getpid()); {
	case err != nil:
		c.Outcome, c.Error = "error", err.Error()
	case allowed:
		c.Outcome = Allow
	default:
		c.Outcome = Deny
	}
}

// run is all that the worker does for a task.
func (t task) run() result {
	if t.Profile != "" {
		return resultOf(check.Apply(t.Profile))
	}
	t.Check.ask()
	r := t.tryBothPaths()
	r.Check = t.Check
	return r
}

// addCheck records sandbox_check's answer, and notes if the attempt contradicts it.
// Only the attempt decides the drift, because that is what a program would meet.
func (s *Step) addCheck(c *Check) {
	s.SandboxCheck = c
	if c == nil {
		return
	}
	gotThrough := slices.Contains([]Outcome{Succeeded, MaskedRead, Leaked, OtherContents}, s.Attempt.Outcome)
	if c.Outcome == Allow && s.Attempt.Outcome == PermissionFailure || c.Outcome == Deny && gotThrough {
		s.addLimitation("sandbox_check says " + c.Outcome)
	}
}

func followUnifiedLog(sessionDir string) (collect func() DenyLog) {
	records := []string{}
	log, err := seatbelt.Follow(seatbelt.Tag(sessionDir), func(d seatbelt.Denial) { records = append(records, d.String()) })
	if err == nil {
		if err = log.Await(); err != nil {
			log.Close(0)
		}
	}
	return func() DenyLog {
		if err != nil {
			return noDenyLog(err.Error())
		}
		log.Close(seatbelt.LogLag)
		return DenyLog{Available: true, Source: "unified log", Reason: "the kernel leaves some denials out", Records: records}
	}
}
