package keeper

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/history"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/text"
)

const longestLabel = 16 << 10

// command is something that changes can be put down to.
type command struct {
	label      string
	run        *run
	pid        int  // of a shell; 0 for a run's own command
	idle       bool // it mostly waits for its shells, so it overlaps none of them
	overlapped bool
	step       int // that it last recorded into, and may amend
	span       span
}

// stepState says whose the next changes are: the command that started last,
// or the one that is ending. Commands may overlap; the history stays one line.
type stepState struct {
	active    []*command
	roster    roster
	announced *command // owns what changes while no command runs
	unclaimed bool     // the next run takes announced's label
	runs      int
	finished  bool
	activity  *stage.Activity
	thorough  bool // the next recording is for a review, and looks at everything
	lull      lull
}

func (s *stepState) current() *command {
	if len(s.active) > 0 {
		return s.active[len(s.active)-1]
	}
	if s.announced == nil {
		s.announced = &command{label: "background processes"}
	}
	return s.announced
}

func (s *stepState) begin(next *command) {
	s.seal()
	for _, other := range s.active {
		if !other.idle && !next.idle {
			other.overlapped, next.overlapped = true, true
		}
	}
	s.active = append(s.active, next)
	next.span.restart(0)
	s.roster.set(s.active)
}

func (s *stepState) beginRun(own *command) {
	if s.unclaimed && s.announced.step == 0 {
		own.label = s.announced.label
	}
	s.announced, s.unclaimed = nil, false
	s.begin(own)
}

func (s *stepState) end(ended *command) {
	s.active = slices.DeleteFunc(s.active, func(c *command) bool { return c == ended })
	s.roster.set(s.active)
}

func (s *stepState) endRun(ended *run) {
	s.active = slices.DeleteFunc(s.active, func(c *command) bool { return c.run == ended })
	s.roster.set(s.active)
}

// seal makes whatever changes next a new step.
func (s *stepState) seal() {
	for _, c := range s.active {
		c.step = 0
	}
	if s.announced != nil {
		s.announced.step = 0
	}
}

// announce gives the changes from now on a label from outside.
func (s *stepState) announce(label string) {
	s.seal()
	if len(s.active) > 0 {
		s.current().label = label
		s.current().span.restart(0)
		return
	}
	s.announced, s.unclaimed = &command{label: label}, true
}

func (s *stepState) shell(pid int) *command {
	if i := slices.IndexFunc(s.active, func(c *command) bool { return c.pid == pid }); i >= 0 {
		return s.active[i]
	}
	return nil
}

// checkpoint records the changes so far as owner's, and then brings the
// sandbox up to date with the host and the history. The caller holds k.mutex.
func (k *keeper) checkpoint(owner *command, then func() error) error {
	if k.steps.finished {
		return nil
	}
	unlock, err := k.dir.Lock(k.notices.add)
	if err != nil {
		return err
	}
	defer unlock()
	// What was copied up before the refresh is judged by the refresh before it.
	refresh, err := k.refresh()
	if err = errors.Join(err, k.record(owner, false)); err != nil {
		return err
	}
	if err := k.catchUp(refresh); err != nil || then == nil {
		return err
	}
	return then()
}

// record needs both of checkpoint's locks.
func (k *keeper) record(owner *command, final bool) error {
	ledger := k.recorder.Ledger
	replaced, err := ledger.Refresh()
	if err != nil {
		return err
	}
	if replaced {
		k.steps.seal()
		owner.step, k.view.outdated = 0, true
	}
	how := k.recording()
	if how.Final = final; !final && !k.steps.thorough {
		how.Activity = k.watchActivity()
	}
	k.steps.thorough, k.steps.lull.recorded = false, false
	how.Step = history.Step{Label: text.Shorten(audit.Redact(owner.label), longestLabel), Overlapped: owner.overlapped}
	if owner.step == ledger.LastStep {
		how.Step.Number = owner.step
	}
	step, changed, err := k.recorder.Record(how)
	if err != nil {
		err = fmt.Errorf("cannot record the step: %w", err)
		if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
			err = hint.Wrap(err, "the changes are still staged: free some space for %s, then see `escrow status`", k.dir.State)
		}
		return err
	}
	k.renames.age()
	k.logStep(owner, step, changed)
	if step != 0 {
		owner.step = step
	}
	return nil
}

// watchActivity starts watching the stage once it is large enough for that to pay.
func (k *keeper) watchActivity() *stage.Activity {
	const worthIt, linux67 = 1000, 4
	if k.steps.activity == nil && (k.steps.lull.wanted || k.recorder.Size() >= worthIt) && (k.copied != nil || k.plan.LandlockABI >= linux67) {
		k.steps.activity = k.recorder.Stage.WatchActivity()
	}
	return k.steps.activity
}

func (k *keeper) recording() history.Recording {
	found := k.view.checkout()
	return history.Recording{Fresh: k.view.freshAt, Mounted: k.view.mounted, Renamed: k.renames.covers, Checkout: found.state, Index: found.index}
}

// relabel starts a new step of the command that pid belongs to.
func (k *keeper) relabel(pid int, label string) error {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	owner := k.ownerOf(pid)
	if owner == nil {
		owner = k.steps.current()
	}
	err := k.checkpoint(owner, nil)
	k.steps.seal()
	owner.label, owner.overlapped = label, false
	owner.span.restart(0)
	if owner.run != nil && owner.pid == 0 {
		owner.run.hooked.Store(true)
	}
	return err
}

// ownerOf finds the nearest shell step or run that a process descends from. It needs no lock.
func (k *keeper) ownerOf(pid int) *command {
	const deepest = 1000
	for depth := 0; pid > 1 && depth < deepest; depth++ {
		for _, c := range slices.Backward(k.steps.roster.list()) {
			if c.pid == pid || c.pid == 0 && int(c.run.program.Load()) == pid {
				return c
			}
		}
		pid = k.sandbox.Process(pid).Parent
	}
	return nil
}
