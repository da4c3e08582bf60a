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
	err := d.BeginStaging()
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

// Recover records what a killed sandbox left in the stage, or what a damaged
// ledger has lost. The session is locked, and nothing runs in it.
func (d Dir) Recover(recorder *record.Recorder) error {
	w := recorder.Workspace
	phase, run := d.Phase()
	// A failure leaves the damage as it was, to be met again.
	if stored, _ := w.Repair.StoreAgain(); stored > 0 {
		w.Notify("stored " + text.Count(stored, "damaged version") + " again from the staged files")
	}
	var err error
	if phase == Running {
		err = w.Stage.RollBackInterruptedRenames(func(path string) bool { return w.Ledger.Tracks[path] != nil })
	}
	switch {
	case err != nil:
	case phase == Staging:
		err = w.Repair.MarkAllStale()
	case phase == Idle && !w.Repair.LedgerWasCut():
		return nil
	case phase == Idle:
		w.Notify(fmt.Sprintf("the history of session %s was cut short; what is missing from it is recorded again from the staged files", d.Name))
		w.Repair.ForgetChanges()
		if err = d.recordLeftovers(recorder, run); err == nil {
			err = w.Ledger.Save()
		}
	case run.Boot != tree.BootID():
		w.Notify(fmt.Sprintf("a restart cut session %s short: check its last step, whose files may be incomplete; its scratch files were dropped", d.Name))
		w.Ledger.DropDamaged()
		_, err = w.Scratch.Drop([]string{"/"}, 0)
		w.Repair.ForgetChanges()
		if err = errors.Join(err, w.Ledger.Save()); err == nil {
			err = d.recordLeftovers(recorder, run)
		}
	default:
		err = d.recordLeftovers(recorder, run)
	}
	if err != nil {
		return hint.Wrap(fmt.Errorf("cannot record what the last run left: %w", err),
			"it is still staged: free some space in %s, or drop what is large with `escrow discard PATH`", d.State)
	}
	d.Materialize(w)
	return nil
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
