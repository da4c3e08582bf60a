package keeper

import (
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/tree"
)

// The mask layer and a served view hear of each attempt to read a hidden file. Without either every open is trapped, to the same
// two ends: the attempt is logged, and a file that no wall covers yet is refused. A trap is no wall, since
// a program can change a path after it has been looked at, so the mounts are still put up.

// hidingTraps are the calls that this needs trapped.
func (k *keeper) hidingTraps() seccomp.Traps {
	if k.plan.JudgesLookups() {
		return 0
	}
	return seccomp.TrapFiles
}

// recentReads keeps a program that tries one file several times over from filling the log.
type recentReads struct {
	mutex sync.Mutex
	seen  map[string]bool
	since time.Time
}

func (r *recentReads) isNew(pid int, path string) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if time.Since(r.since) > time.Second {
		r.seen, r.since = map[string]bool{}, time.Now()
	}
	key := strconv.Itoa(pid) + path
	isNew := !r.seen[key]
	r.seen[key] = true
	return isNew
}

// logHiddenRead logs a thread's attempt to read what is hidden. It reports whether a stand-in must be refused too.
func (k *keeper) logHiddenRead(thread int, path string, shown mask.Shown) (refuse bool) {
	if !k.isOpen.Load() {
		return false
	}
	process := k.sandbox.Process(thread)
	if process.PID == 0 || process.PID == os.Getpid() {
		return false
	}
	// git is told to pass over these files. If it is made to read one anyway, no commit is to have the stand-in.
	refuse = process.Name == "git" && shown.Kind == mask.StandIn
	verdict := audit.Denied
	if shown.Kind.HasData() && !refuse {
		verdict = audit.Masked
		k.copies.possible.Store(true)
	}
	// In a full log the traps record each open. An agent reads its prompts as a matter of course.
	if !k.policy.Load().Audit.Full && shown.Kind != mask.Excerpt && k.recentReads.isNew(process.PID, path) {
		k.logEvent(audit.Event{PID: process.PID, Process: process.Name, Kind: audit.File, Op: audit.OpOpen, Target: path, Verdict: verdict, Rule: shown.Verdict.Rule})
	}
	return refuse
}

// keepsHidden answers a call that would use one of the host's hidden files, and reports whether it did.
func (t *trapper) keepsHidden(call *seccomp.Call) bool {
	uses := call.Effect == seccomp.Opens || call.Trap == seccomp.TrapWrite || call.Trap == seccomp.TrapRename || call.Trap == seccomp.TrapExec
	if t.plan.JudgesLookups() || !uses || call.Effect == seccomp.Opens && call.OpenFlags()&unix.O_PATH != 0 {
		return false
	}
	args, _ := call.Paths()
	for _, arg := range args {
		arg.NoFollow = arg.NoFollow || namesEntry(call.Effect)
		if file, ok := t.locate(call.PID, arg); ok && !sandboxOwn(file.path) && t.judge.Concerns(file.path, file.kind) && t.answerHidden(call, file) {
			return true
		}
	}
	return false
}

// opensToRead reports whether a call is an open that can neither write, create nor truncate.
func opensToRead(call *seccomp.Call) bool {
	return call.Effect == seccomp.Opens && call.OpenFlags()&(unix.O_ACCMODE|unix.O_CREAT|unix.O_TRUNC) == unix.O_RDONLY
}

// answerHidden is keepsHidden for one path that concerns the judge.
func (t *trapper) answerHidden(call *seccomp.Call, file namedFile) (answered bool) {
	onlyReads := opensToRead(call)
	shown, errno := t.showNearest(file.path), unix.EACCES
	switch {
	case !shown.Kind.Hides() || shown.LeadsOn || file.absent() && shown.Kind != mask.Refused:
		// The host could make the file between now and the call.
		if !onlyReads || !file.absent() {
			return false
		}
		errno = unix.ENOENT
	case shown.Kind == mask.Refused:
		if onlyReads {
			t.logHiddenRead(call.PID, file.path, shown)
		}
	case onlyReads && t.logHiddenRead(call.PID, file.path, shown):
	case call.Trap != seccomp.TrapExec && t.hasStagedStandIn(file.path, shown):
		return false
	case onlyReads && returnData(call, shown.Data):
		return true
	}
	call.Refuse(errno)
	return true
}

// showNearest is show, but a path that the host lacks is refused if the directory that it would be in is.
func (k *keeper) showNearest(path string) mask.Shown {
	for above := path; above != "/"; above = tree.Parent(above) {
		if onHost, _ := tree.StatAt(unix.AT_FDCWD, above); onHost.Type != tree.Absent {
			if shown := k.judge.Show(above, onHost.Type); above == path || shown.Kind == mask.Refused && !shown.LeadsOn {
				return shown
			}
			break
		}
	}
	return mask.Shown{}
}

// hasStagedStandIn sees to it that the upper layer has a file at path, and reports whether it has.
func (k *keeper) hasStagedStandIn(path string, shown mask.Shown) bool {
	if !k.stagesStandIn(path, shown) {
		return false
	}
	if !k.isInUpper(path) {
		k.hideFound([]plan.Mount{{Kind: plan.Mask, Path: path, StandIn: true}})
	}
	return k.isInUpper(path)
}

func (k *keeper) isInUpper(path string) bool {
	upper := k.overlay.Files().Fork()
	defer upper.Forget()
	staged, _ := upper.Stat(path)
	return staged.Type != tree.Absent
}

// returnData ends an open with a file in memory, where a stand-in cannot be put in the host's place.
func returnData(call *seccomp.Call, data []byte) bool {
	fd, err := unix.MemfdCreate("stand-in", unix.MFD_CLOEXEC)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	if written, err := unix.Pwrite(fd, data, 0); err != nil || written != len(data) {
		return false
	}
	call.ReturnFile(fd)
	return true
}
