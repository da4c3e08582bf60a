package keeper

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/survey"
	"github.com/escrow/escrow/internal/tree"
)

// A run that is over by then never pays for watching the host.
const watchDelay = 40 * time.Millisecond

// viewState says how far the sandbox's view may lag behind the host. An overlay
// caches names, so it can show, and copy up, a file that the host has replaced.
type viewState struct {
	root     string
	mounted  int64 // before the view was built
	fresh    int64 // when the project's part was last refreshed
	checkout func() checkout
	outdated bool // another process has changed the history

	watching sync.Mutex
	watcher  *survey.Watcher
}

func (v *viewState) begin(root string) {
	v.root, v.fresh = root, v.mounted
	v.readCheckout()
}

// checkout is the project's repository at a refresh. Git replaces its index
// by rename, so an open descriptor is as good as a copy.
type checkout struct {
	state *gitrepo.State
	index *os.File
}

func (v *viewState) readCheckout() {
	if v.checkout != nil {
		_ = v.checkout().index.Close()
	}
	root := v.root
	v.checkout = sync.OnceValue(func() (c checkout) {
		if repo, err := gitrepo.Open(root); err == nil {
			c.index, _ = os.OpenFile(tree.Join(repo.GitDir, "index"), os.O_RDONLY|unix.O_NONBLOCK, 0)
			c.state = gitrepo.Checkout(root)
		}
		return c
	})
	go v.checkout()
}

// settle waits until every file that the host writes from now on is stamped
// after the last refresh. File times come from a clock that ticks every few milliseconds.
func (v *viewState) settle() {
	v.checkout()
	tree.AwaitClock(v.fresh)
}

// freshAt is when path was last known to match the host. Only the project is watched.
func (v *viewState) freshAt(path string) int64 {
	if tree.Within(path, v.root) {
		return v.fresh
	}
	return v.mounted
}

func (v *viewState) stopWatching() {
	v.watching.Lock()
	defer v.watching.Unlock()
	if v.watcher != nil {
		_ = v.watcher.Close()
		v.watcher = nil
	}
}

// watch starts watching the host, to keep denies true and to know when to refresh.
func (k *keeper) watch() {
	k.view.watching.Lock()
	defer k.view.watching.Unlock()
	// Seatbelt matches patterns itself, and polling a Mac's files would cost more than a look at each step.
	if k.view.watcher != nil || k.plan.Isolation == plan.Seatbelt {
		return
	}
	rules := k.policy.Load()
	k.view.watcher = survey.Watch(rules, []string{rules.Home}, k.deny, k.plan.Mounts...)
	k.report(k.view.watcher.Degraded())
}

// settleIn does what a short run can do without.
func (k *keeper) settleIn() {
	k.watch()
	k.sandbox.StartCollecting()
	_ = stage.EmptyTrash(k.dir.Path()) // what is left goes next time
}

func (k *keeper) deny(mounts []plan.Mount) { k.failClosed(k.sandbox.Cover(mounts)) }

// failClosed ends every command if a wall could not go up.
func (k *keeper) failClosed(err error) {
	if err != nil {
		k.notices.add("stopped the sandbox: " + err.Error())
		sandbox.SignalAll(unix.SIGKILL)
	}
}

// refreshed is what the host changed before a refresh.
type refreshed struct {
	at    int64 // 0 if it changed nothing
	paths []string
	all   bool
}

// refresh drops the view's cached names, if the host has changed anything.
func (k *keeper) refresh() (r refreshed, err error) {
	k.watch()
	if k.view.watcher == nil {
		r.all = true
	} else if r.paths, r.all = k.view.watcher.Changed(); len(r.paths) == 0 && !r.all {
		return r, nil
	}
	r.at = time.Now().UnixNano()
	return r, k.sandbox.Refresh()
}

// catchUp follows a recording. It mends what a refresh cannot: copies in the
// stage with nothing pending, and names that a process was holding.
func (k *keeper) catchUp(r refreshed) error {
	if r.at != 0 {
		rebased, err := k.recorder.RebaseIndex()
		if k.view.outdated = k.view.outdated || rebased; err != nil {
			return err
		}
	}
	if k.copied != nil {
		return k.catchUpCopy(r)
	}
	stale := k.recorder.Shadows(func(path string) bool { return r.at != 0 || !tree.Within(path, k.view.root) })
	if r.at != 0 {
		k.view.fresh = r.at
		k.view.readCheckout()
		defer k.view.settle()
		stale = append(stale, r.paths...)
	}
	if k.view.outdated {
		k.view.outdated = false
		if err := k.recorder.Show(); err != nil {
			return err
		}
	}
	return k.recorder.Follow(stale)
}
