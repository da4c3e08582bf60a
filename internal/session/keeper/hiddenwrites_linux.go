package keeper

import (
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/tree"
)

// refuses answers a call that is about to change a place, if the walls would let it and it must not.
func (t *trapper) refuses(call *seccomp.Call, place sandbox.Place) bool {
	return t.refusesChange(call, place) || t.refusesDatabase(call, place)
}

// hideBelow hides the secrets in one of the host's directories, which no search may have reached.
func (k *keeper) hideBelow(dir string) {
	host := k.workspace.Host.Fork()
	defer host.Forget()
	var mutex sync.Mutex
	var masks []plan.Mount
	_ = host.Walk(dir, func(name []byte, stat tree.Stat) (enter bool) { // what cannot be listed cannot be moved either
		shown := k.judge.Show(string(name), stat.Type)
		if !shown.Kind.Hides() || shown.LeadsOn {
			return stat.Type == tree.Dir
		}
		mutex.Lock()
		defer mutex.Unlock()
		masks = append(masks, plan.Mount{Kind: plan.Mask, Path: string(name), Dir: stat.Type == tree.Dir})
		return false
	})
	if len(masks) > 0 {
		k.hideFound(masks)
	}
}

// refusesChange keeps a command from removing or replacing a hidden file, which the mask layer cannot do. The host's would
// be safe, but the command would be told that it had worked. git may, or it could not switch to a branch that has another.
func (t *trapper) refusesChange(call *seccomp.Call, place sandbox.Place) bool {
	if !t.plan.JudgesLookups() || place.Type == tree.Absent || !t.judge.Concerns(place.Path, place.Type) {
		return false
	}
	onHost, _ := tree.StatAt(unix.AT_FDCWD, place.Path)
	shown := t.judge.Show(place.Path, onHost.Type)
	isProtected := shown.Kind == mask.StandIn && t.judge.Policy().Beneath(policy.OpWrite, policy.Target{Path: place.Path}).Decision == policy.Denied
	if shown.Kind != mask.Refused && !isProtected || place.Type != tree.Dir && (t.isInUpper(place.Path) || t.callers.find(t.keeper, call.PID).name == "git") {
		return false
	}
	call.Refuse(unix.EACCES)
	return true
}

// refusesDatabase keeps an agent's commands from the database of its conversations, which is written on the host and has no history.
func (t *trapper) refusesDatabase(call *seccomp.Call, place sandbox.Place) bool {
	if place.Type != tree.File || !t.judge.Conversations.Holds(place.Path) || t.plan.Above(place.Path).Kind != plan.Pass {
		return false
	}
	// An agent that npx or a script has started is known only by its name.
	name := t.sandbox.Process(t.callers.find(t.keeper, call.PID).pid).Name
	if t.callers.writer(t, call.PID).isAgent || slices.ContainsFunc(policy.Agents(), func(agent string) bool { return strings.Contains(name, agent) }) {
		return false
	}
	call.Refuse(unix.EACCES)
	return true
}
