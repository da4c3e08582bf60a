package state

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/record"
	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/workspace"
)

// Materialize makes an idle stage, with nothing unrecorded in it, show the history. That
// does not depend on it, so a failure is only a notice, and Recover does it again.
func (d Dir) Materialize(w *workspace.Workspace) {
	err := d.BeginMaterializing()
	if err == nil {
		err = errors.Join(w.Materialize(), w.Scratch.Restore(), w.Save())
	}
	if err == nil {
		err = d.becomeIdle()
	}
	if err != nil {
		first, _, _ := strings.Cut(err.Error(), "\n")
		if !errors.Is(err, versions.ErrDamaged) {
			first = "the history is safe, but the next run has to stage it again: " + first
		}
		w.Notify(first)
	}
}

// Full returns the part of err that says that a disk or a quota is full, or nil.
func Full(err error) error {
	for _, errno := range []error{syscall.ENOSPC, syscall.EDQUOT} {
		if errors.Is(err, errno) {
			return errno
		}
	}
	return nil
}

// Recover brings the ledger and the stage into agreement, after a kill, a restart of the machine or damage.
// The session is locked, and nothing runs in it. A commit that was cut short has been settled by Lock already.
// A restart while the session was Idle needs nothing here: package manifest then distrusts the whole stage.
func (d Dir) Recover(recorder *record.Recorder) error {
	w := recorder.Workspace
	phase, run := d.Phase()
	// A failure leaves the damage as it was, to be met again.
	if stored, _ := w.Repair.StoreAgain(); stored > 0 {
		w.Notify("stored " + text.Count(stored, "damaged version") + " again from the staged files")
	}
	var err error
	switch {
	case phase == Running:
		err = d.recoverRun(recorder, run)
	case phase == Materializing:
		// escrow was killed as it wrote the stage. The ledger is whole, so the stage is written again.
		err = w.Repair.MarkAllStale()
	case w.Repair.LedgerIsTornOrMissing():
		w.Notify(fmt.Sprintf("the history of session %s was cut short; what is missing from it is recorded again from the staged files", d.Name))
		w.Repair.ForgetChanges()
		if err = d.recordLeftovers(recorder, run); err == nil {
			err = w.Ledger.Save()
		}
	default:
		return nil
	}
	if err == nil {
		d.Materialize(w)
		return nil
	}
	err = fmt.Errorf("cannot record what the last run left: %w", err)
	if Full(err) == nil {
		return hint.Wrap(err, "it is still staged: remove the cause, and try again")
	}
	return hint.Wrap(err, "it is still staged: free some space in %s, or drop what is large with `escrow discard PATH`", d.State)
}

// recoverRun records, as one more step, what a run left in the stage when its keeper or the machine died.
func (d Dir) recoverRun(recorder *record.Recorder, run Run) error {
	w := recorder.Workspace
	if err := w.Stage.RollBackInterruptedRenames(func(path string) bool { return w.Ledger.Tracks[path] != nil }); err != nil {
		return err
	}
	if run.Boot != tree.BootID() {
		// Whatever was not synced may be incomplete: the latest contents in the store, the stage, and the manifest.
		w.Notify(fmt.Sprintf("a restart cut session %s short: check its last step, whose files may be incomplete; its scratch files were dropped", d.Name))
		w.Ledger.DropDamaged()
		_, err := w.Scratch.Drop([]string{"/"}, 0)
		w.Repair.ForgetChanges()
		if err = errors.Join(err, w.Ledger.Save()); err != nil {
			return err
		}
	}
	return d.recordLeftovers(recorder, run)
}

func (d Dir) recordLeftovers(recorder *record.Recorder, run Run) error {
	w := recorder.Workspace
	step, changed, err := recorder.Record(record.Options{
		Step:  ledger.Step{Label: strings.TrimSpace(run.Label + " (recovered)")},
		Write: func(string, bool) record.Write { return record.Write{Since: run.Mounted, Fresh: run.Mounted} }, Mounted: run.Mounted,
		Final: true, Recovering: true,
	})
	if err != nil {
		return err
	}
	log := audit.Open(d.AuditPath(), d.Name)
	defer log.Close() // a full log must not stop a recovery
	if rules, err := audit.ParseRules(w.Policy.Audit.Ignore, w.Policy.Audit.Alert); err == nil {
		log.SetRules(rules)
	}
	LogChanges(log, step, changed)
	return w.Ledger.SyncAll()
}

// LogChanges gives each path that a step changed its event.
func LogChanges(log *audit.Log, step int, changed []*ledger.Track) {
	for _, track := range changed {
		op := audit.OpWrite
		if track.Head().Type == tree.Absent {
			op = audit.OpDelete
		} else if track.Base.Type == tree.Absent {
			op = audit.OpCreate
		}
		log.Record(audit.Event{Step: step, Kind: audit.File, Op: op, Target: track.Path, Verdict: audit.Staged})
	}
}
