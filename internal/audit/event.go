// Package audit keeps a session's append-only record of what the sandbox did.
package audit

import "time"

// Kind is the family of an Event.
type Kind string

// The kinds of event.
const (
	File    Kind = "file"
	Network Kind = "network"
	Process Kind = "process"
	MCP     Kind = "mcp"
	// Gap marks where events were dropped. It passes every Filter.
	Gap Kind = "gap"
)

// The verdicts of an Event.
const (
	Allowed = "allowed"
	Staged  = "staged"
	Denied  = "denied"
)

// The operations of file and process events.
const (
	OpExec     = "exec"
	OpOpen     = "open" // for reading
	OpWrite    = "write"
	OpCreate   = "create"
	OpMkdir    = "mkdir"
	OpDelete   = "delete"
	OpRename   = "rename"    // the old name
	OpRenameTo = "rename-to" // the new name
	OpChmod    = "chmod"
	OpConnect  = "connect" // to a Unix socket of the host
	OpStat     = "stat"    // a stat, access or chdir; recorded only if it is denied
)

// Event is one line of the log. Process and Target come from the sandbox.
type Event struct {
	Time    time.Time `json:"time"`
	Session string    `json:"session"`
	Step    int       `json:"step"`
	PID     int       `json:"pid"`
	Process string    `json:"process"`
	Kind    Kind      `json:"kind"`
	Op      string    `json:"op"`
	Target  string    `json:"target"`
	Verdict string    `json:"verdict"`
	Rule    string    `json:"rule"`
	Alert   bool      `json:"alert"`
	Dropped int       `json:"dropped,omitempty"` // of a Gap: how many events are missing
	Parent  int       `json:"parent,omitempty"`  // of an exec: the nearest ancestor that has an exec event
	// Span stands for a step that has no number yet: see Log.Number. Readers get the Step instead.
	Span int64 `json:"span,omitempty"`
}
