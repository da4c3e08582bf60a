package state

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/escrow/escrow/internal/wire"
)

// Phase says how a session's stage stands to its ledger.
//
//	Idle -> Materializing -> Running -> Materializing -> Idle     a run
//	Idle -> Materializing -> Idle                                 a commit, discard, rewind or undo with no run
//
// Only the holder of the session's lock changes the phase. A session that is not Live
// and not Idle was cut short, and Recover makes it Idle again.
//
// The phase is stored, so it outlasts a kill. It is synced only at the end of a long run,
// so after a power cut it may be one that the session had in the last half minute.
type Phase string

// The phases.
const (
	// Idle says that everything in the stage is recorded. The stage may lag behind the ledger, so every run materializes first.
	Idle Phase = "idle"
	// Materializing says that everything is recorded, and that escrow is writing the stage from the ledger.
	Materializing Phase = "materializing"
	// Running says that a sandbox has the stage, which may hold changes that are not recorded yet.
	Running Phase = "running"
)

// Run describes the sandbox of a session that is Running.
type Run struct {
	Boot    string // the run of the machine
	Mounted int64  // when the sandbox started
	Label   string // of the command that started it
}

func (r *Run) fields(c *wire.Codec) {
	c.String(1, &r.Boot)
	wire.Int(c, 2, &r.Mounted)
	c.String(3, &r.Label)
}

// The file starts with the phase, padded to a line of phaseWidth bytes, and goes on with a frame for the Run.
// So the phase can be overwritten in place, which needs no space on a full disk.
const (
	phaseFile  = "phase"
	phaseWidth = 16
)

func (p Phase) line() []byte { return fmt.Appendf(nil, "%-*s\n", phaseWidth-1, p) }

// Phase returns the session's phase, and for Running the run. What cannot be read is taken
// for a run from before a restart of the machine, of which nothing is assumed.
func (d Dir) Phase() (phase Phase, run Run) {
	data, err := os.ReadFile(d.Path(phaseFile))
	switch {
	case errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0 || bytes.HasPrefix(data, Idle.line()):
		return Idle, Run{}
	case bytes.HasPrefix(data, Materializing.line()):
		return Materializing, Run{}
	}
	if payload, _, err := wire.CutFrame(bytes.TrimPrefix(data, Running.line())); err == nil {
		_ = wire.Unmarshal(payload, run.fields)
	}
	return Running, run
}

// NeedsRecovery reports whether a session that is not live needs Recover.
func (d Dir) NeedsRecovery() bool {
	phase, _ := d.Phase()
	return phase != Idle
}

// BeginMaterializing comes before escrow edits a stage that no sandbox has.
func (d Dir) BeginMaterializing() error { return d.writePhase(Materializing.line()) }

// BeginRunning comes before a sandbox's first command.
func (d Dir) BeginRunning(run Run) error {
	payload := wire.Marshal(run.fields)
	return d.writePhase(append(wire.AppendFrameHeader(Running.line(), payload), payload...))
}

// SyncPhase makes the phase durable.
func (d Dir) SyncPhase() error { return errors.Join(wire.Sync(d.Path(phaseFile)), wire.Sync(d.Path())) }

func (d Dir) becomeIdle() error { return d.writePhase(Idle.line()) }

func (d Dir) writePhase(data []byte) error {
	file, err := os.OpenFile(d.Path(phaseFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}
