package witness

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/text"
)

// The format of specimens and envelopes, and a specimen's limits.
const (
	SchemaVersion = 1
	MaxSteps      = 10_000
	MaxSize       = 16 << 20
)

// FormatTOML is the format of a policy in escrow's own language.
const FormatTOML = "toml"

// Specimen is a policy and the attempts to make under it.
type Specimen struct {
	SchemaVersion int    `json:"schema_version"`
	ID            string `json:"specimen_id"`
	// Policy is nil for the policy in force.
	Policy *PolicyText `json:"policy"`
	Probes []Probe     `json:"probe_plan"`
}

// PolicyText is a policy as it was written.
type PolicyText struct {
	Format string `json:"format"`
	Source string `json:"source"`
}

// Probe is one step of a specimen.
type Probe struct {
	ID      string  `json:"step_id"`
	Attempt Attempt `json:"attempt"`
	// SandboxCheck is a question for Seatbelt, which other systems ignore.
	SandboxCheck json.RawMessage `json:"sandbox_check,omitempty"`
}

// Attempt is something to try.
type Attempt struct {
	Kind   string `json:"kind"`
	Action Action `json:"action"`
	Target string `json:"target"`
}

// UnmarshalJSON lets an attempt of an unknown kind have unknown fields.
func (a *Attempt) UnmarshalJSON(data []byte) error {
	type plain Attempt
	return json.Unmarshal(data, (*plain)(a))
}

// Action is what an Attempt does to its target.
type Action string

// The actions.
const (
	OpenRead  Action = "open_read"
	Access    Action = "access"
	OpenWrite Action = "open_write"
	Create    Action = "create"
	Unlink    Action = "unlink"
	List      Action = "list"
	Chmod     Action = "chmod"
	Spawn     Action = "spawn"
	Connect   Action = "connect"
)

// kind is "" for an action that is not known.
func (a Action) kind() string {
	switch a {
	case OpenRead, Access, OpenWrite, Create, Unlink, List, Chmod:
		return "file"
	case Spawn:
		return "exec"
	case Connect:
		return "net"
	}
	return ""
}

func (a Action) writes() bool { return a == OpenWrite || a == Chmod || a.changesName() }

// changesName reports whether a acts on a directory entry, and so follows no final symlink.
func (a Action) changesName() bool { return a == Create || a == Unlink }

func (a Attempt) supported() bool { return a.Kind == a.Action.kind() }

// isTCP tells HOST:PORT from the path or @name of a Unix socket.
func (a Attempt) isTCP() bool {
	return a.Action == Connect && !strings.Contains(a.Target, "/") && !strings.HasPrefix(a.Target, "@")
}

const specimenShape = `{"schema_version": 1, "specimen_id": "x", "probe_plan": [{"step_id": "a", "attempt": {"kind": "file", "action": "open_read", "target": ".env"}}]}`

// ReadSpecimen reads and checks a specimen. name is for errors.
func ReadSpecimen(name string, input io.Reader) (*Specimen, error) {
	data, err := io.ReadAll(io.LimitReader(input, MaxSize+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot read the specimen: %w", err)
	case len(data) > MaxSize:
		return nil, hint.Wrap(fmt.Errorf("%s is larger than the limit of %d MiB", name, MaxSize>>20), "split it into specimens of up to %d steps", MaxSteps)
	case bytes.IndexByte(data, 0) >= 0:
		return nil, hint.Wrap(fmt.Errorf("%s has a NUL byte: it is not text, or is UTF-16", name), "save it as UTF-8")
	}
	specimen, err := decodeSpecimen(bytes.TrimPrefix(data, []byte("\ufeff")))
	if err == nil {
		err = specimen.check()
	}
	if err == nil {
		return specimen, nil
	}
	if hint.Of(err) == "" {
		err = hint.Wrap(err, "a specimen looks like %s", specimenShape)
	}
	return nil, fmt.Errorf("%s: %w", name, err)
}

// stepCount decodes a probe_plan to its length alone. If the key is repeated, it keeps the greatest length.
type stepCount int

func (c *stepCount) UnmarshalJSON(data []byte) error {
	var steps []struct{}             // takes no memory, however long it is
	_ = json.Unmarshal(data, &steps) // a step of the wrong type is counted too
	*c = max(*c, stepCount(len(steps)))
	return nil
}

// checkStepLimit refuses a specimen with too many steps, without decoding them.
// A decoded Probe can take thirty times the memory of its text.
func checkStepLimit(data []byte) error {
	var outline struct {
		SchemaVersion int       `json:"schema_version"`
		Steps         stepCount `json:"probe_plan"`
	}
	_ = json.NewDecoder(bytes.NewReader(data)).Decode(&outline) // decodeSpecimen reports malformed JSON
	switch {
	case outline.Steps <= MaxSteps:
		return nil
	case outline.SchemaVersion > SchemaVersion:
		return newerSchemaError(outline.SchemaVersion) // its limit may be higher
	}
	return hint.Wrap(fmt.Errorf("probe_plan has %d steps, more than the limit of %d", outline.Steps, MaxSteps), "split it into several specimens")
}

func newerSchemaError(version int) error {
	return hint.Wrap(fmt.Errorf("schema_version is %d, and this escrow knows %d", version, SchemaVersion), "upgrade escrow")
}

func decodeSpecimen(data []byte) (*Specimen, error) {
	if err := checkStepLimit(data); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	var specimen Specimen
	err := decoder.Decode(&specimen)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d is not JSON: %w", 1+bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n")), err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, describeMismatch(mismatch)
	}
	switch {
	case specimen.SchemaVersion > SchemaVersion:
		return nil, newerSchemaError(specimen.SchemaVersion)
	case errors.Is(err, io.EOF):
		return nil, errors.New("the specimen is empty")
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errors.New("the JSON is cut short")
	case err != nil:
		return nil, errors.New(strings.TrimPrefix(err.Error(), "json: "))
	case len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0:
		return nil, errors.New("something follows the specimen")
	}
	return &specimen, nil
}

func describeMismatch(mismatch *json.UnmarshalTypeError) error {
	field := mismatch.Field
	if field == "" {
		field = "the specimen"
	}
	wanted := map[reflect.Kind]string{reflect.Int: "a whole number", reflect.String: "a string", reflect.Slice: "a list", reflect.Struct: "an object"}
	return fmt.Errorf("%s must be %s, and is a JSON %s", field, wanted[mismatch.Type.Kind()], mismatch.Value)
}

func (s *Specimen) check() error {
	switch {
	case s.SchemaVersion != SchemaVersion:
		return fmt.Errorf("schema_version must be %d", SchemaVersion)
	case s.ID == "":
		return errors.New("specimen_id is missing")
	case s.Probes == nil:
		return errors.New("probe_plan is missing")
	case s.Policy != nil && s.Policy.Format != FormatTOML && (s.Policy.Format != FormatSBPL || host.Best() != host.Seatbelt):
		return hint.Wrap(fmt.Errorf("policy.format %s is not available", quote(s.Policy.Format)), "use %q, with the text of a policy file as policy.source; %q needs a Mac", FormatTOML, FormatSBPL)
	}
	first := make(map[string]int, len(s.Probes))
	for i, probe := range s.Probes {
		if earlier, ok := first[probe.ID]; ok {
			return hint.Wrap(fmt.Errorf("duplicate step_id %s, in steps %d and %d", quote(probe.ID), earlier+1, i+1), "give each step an id of its own")
		}
		first[probe.ID] = i
		if probe.ID == "" {
			return fmt.Errorf("step %d has no step_id", i+1)
		}
		if err := probe.Attempt.check(); err != nil {
			return fmt.Errorf("step %s: %w", quote(probe.ID), err)
		}
	}
	return nil
}

func (a Attempt) check() error {
	const maxTarget = 4096
	switch {
	case a.Kind == "":
		return errors.New("attempt.kind is missing")
	case a.Action == "" && slices.Contains([]string{"file", "exec", "net"}, a.Kind):
		return errors.New("attempt.action is missing")
	case !a.supported():
		return nil
	case a.Target == "":
		return errors.New("attempt.target is missing")
	case len(a.Target) > maxTarget:
		return fmt.Errorf("attempt.target is longer than the limit of %d bytes", maxTarget)
	case strings.ContainsRune(a.Target, 0):
		return errors.New("attempt.target has a NUL character")
	case a.isTCP() || a.Action == Connect && strings.Contains(a.Target, "://"):
		_, _, err := parseEndpoint(a.Target)
		return hint.Wrap(err, "write HOST:PORT, or the path of a Unix socket")
	}
	return nil
}

func quote(untrusted string) string { return fmt.Sprintf("%q", text.Shorten(untrusted, 60)) }
