package keeper

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/tree"
)

func (t *trapper) rename(call *seccomp.Call) {
	places := t.places(call, false)
	if len(places) != 2 || places[0].Type == tree.Absent || places[0].Mount != places[1].Mount {
		return
	}
	from, to := places[0], places[1]
	t.renames.add(to.Path)
	t.adopt(from)
	if call.RenameFlags()&unix.RENAME_EXCHANGE != 0 {
		t.renames.add(from.Path)
		t.adopt(to)
	}
	if verdict := t.policy.Load().Decide(policy.OpWrite, policy.Target{Path: to.Path}); verdict.Verb == policy.VerbPassthrough && from.Type == tree.File {
		time.AfterFunc(10*time.Millisecond, func() { t.passThrough(to.Path) })
	}
}

func (t *trapper) write(call *seccomp.Call) {
	if places := t.places(call, true); len(places) == 1 && places[0].Type != tree.Dir {
		t.adopt(places[0])
	}
}

func (t *trapper) removeDir(call *seccomp.Call) {
	places := t.places(call, false)
	if len(places) != 1 || !t.removable[places[0].Path] ||
		t.policy.Load().Decide(policy.OpWrite, policy.Target{Path: places[0].Path, Dir: true}).Decision != policy.Staged {
		return
	}
	view := t.mounts.View.Fork()
	defer view.Forget()
	if names, err := view.Names(places[0].Path); err == nil && len(names) == 0 {
		_ = t.mounts.Detach(places[0].Path) // or else the call fails, as it would have
	}
}

// adopt does for the kernel the copying up that it would refuse. If that fails, so will the call.
func (k *keeper) adopt(place sandbox.Place) {
	isDir := place.Type == tree.Dir
	if k.overlay == nil || place.Type == tree.Absent || !isDir && !k.plan.ForeignFiles ||
		k.policy.Load().Decide(policy.OpWrite, policy.Target{Path: place.Path, Dir: isDir}).Decision != policy.Staged {
		return
	}
	k.mutex.Lock()
	defer k.mutex.Unlock()
	switch {
	case k.steps.finished:
	case k.removable[place.Path]:
		_ = k.overlay.AdoptDir(place.Path, func() error { return k.mounts.Detach(place.Path) })
	case isDir:
		_ = k.overlay.AdoptDir(place.Path, nil)
	default:
		_ = k.overlay.AdoptFile(place.Path)
	}
}

// passThrough copies out a login that was just saved, without waiting for the step to end.
func (k *keeper) passThrough(path string) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if k.steps.finished {
		return
	}
	unlock, err := k.dir.Lock(k.notices.add)
	if err == nil {
		defer unlock()
		err = k.recorder.PassThrough(path, k.recording())
	}
	k.report(err)
}
