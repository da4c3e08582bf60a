package view

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
)

// Config is what New needs. Its paths hold no links.
type Config struct {
	Plan  *plan.Plan
	Judge *mask.Judge
	// Upper is the stage. Own is a directory on the same file system, which New fills with the sandbox's own files.
	Upper, Own string
	Executable string
	// OwnFiles are contents by path. Each replaces the host's file, or is made below /run.
	OwnFiles map[string][]byte
	// RuntimeDir, if it is below /run, is made empty and writable.
	RuntimeDir string

	// OnHiddenRead hears of a thread's attempt to read what is hidden, and reports whether a stand-in must be refused too.
	OnHiddenRead func(thread int, path string, shown mask.Shown) (refuse bool)
	// OnRead hears that a staged path is being opened for reading.
	OnRead func(path string)
}

// A Caller is the thread for which a call is made.
type Caller struct {
	Thread int
	// Waiter is nil for the keeper's own calls.
	Waiter Waiter
}

// A Waiter is a call that waits for its answer.
type Waiter interface {
	// MayBlock is called before anything that can take long.
	MayBlock()
	// Interruption returns the error with which a long wait must end, or nil.
	Interruption() error
}

func (c Caller) mayBlock() {
	if c.Waiter != nil {
		c.Waiter.MayBlock()
	}
}

// View is safe for concurrent use.
type View struct {
	Config
	upper, proc, ownFDs int // handles on the stage, /proc and /proc/self/fd
	drafts, births      int // handles on the directories in which entries are made whole before they enter the stage
	uid                 uint32
	processes           processes
	terminals           terminals

	// writing is shared by the sandbox's changes, so that Pause can keep them out. It is taken before mutex.
	writing sync.RWMutex

	// mutex is held for each lookup and each change of a name. It guards all below it.
	mutex      sync.Mutex
	mounts     []*mount // children before parents
	grants     []plan.Grant
	stagedDirs stagedDirs
	copies     copies
	covers     covers
	handles    handles
	listing    listing
	shortcuts  shortcuts
	watchers   []*watcher
}

// New builds a View on a stage that shows the ledger.
func New(config Config) (*View, error) {
	v := &View{Config: config, uid: uint32(os.Geteuid()), grants: slices.Clone(config.Plan.Grants)}
	v.covers, v.handles = newCovers(), newHandles()
	v.shortcuts.entering, v.stagedDirs.merged = map[int]string{}, map[fileID]bool{}
	if err := v.furnish(); err != nil {
		return nil, err
	}
	var failures error
	for path, handle := range map[string]*int{config.Upper: &v.upper, "/proc": &v.proc, "/proc/self/fd": &v.ownFDs, v.own(draftsDir): &v.drafts, v.own(birthsDir): &v.births} {
		fd, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		*handle, failures = fd, errors.Join(failures, os.NewSyscallError("open "+path, err))
	}
	var st unix.Stat_t
	failures = errors.Join(failures, unix.Fstat(v.upper, &st))
	v.stagedDirs.device = st.Dev
	v.processes.begin(v.proc)
	v.addMounts()
	return v, errors.Join(failures, v.Cover(config.Plan.Mounts))
}

// Pause waits for the sandbox's changes that are under way, and keeps it from starting another until resume.
func (v *View) Pause() (resume func()) {
	v.writing.Lock()
	return v.writing.Unlock
}

// lockToChange is for a call of the sandbox's that may change something.
func (v *View) lockToChange() (unlock func()) {
	v.writing.RLock()
	v.mutex.Lock()
	return func() {
		v.mutex.Unlock()
		v.writing.RUnlock()
	}
}

// unlocked runs slow work while other calls go on. What was looked up before it has to be looked up again.
func (v *View) unlocked(work func() error) error {
	v.mutex.Unlock()
	defer v.mutex.Lock()
	return work()
}

// openHandle returns an O_PATH descriptor. A link at the end of path is not followed, and one on the way gives ELOOP.
func openHandle(dir int, path string) (int, error) {
	if cut := strings.LastIndexByte(path[:min(len(path), unix.PathMax)], '/'); len(path) >= unix.PathMax && cut > 0 {
		nearer, err := openHandle(dir, path[:cut])
		if err != nil {
			return -1, err
		}
		defer unix.Close(nearer)
		return openHandle(nearer, path[cut+1:])
	}
	return unix.Openat2(dir, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// reopen opens the very file that a handle is on.
func (v *View) reopen(handle, flags int) (int, error) {
	return unix.Openat(v.ownFDs, strconv.Itoa(handle), flags&^(unix.O_NOFOLLOW|unix.O_CREAT|unix.O_EXCL)|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
}

// rebase moves a path from below one directory to below another.
func rebase(path, from, to string) string {
	if path == from {
		return to
	}
	return tree.Join(to, path[len(tree.Join(from, "")):])
}
