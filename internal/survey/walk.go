package survey

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
)

const (
	// maxDirLength leaves room for one more name and a mount prefix within PATH_MAX.
	maxDirLength = 3500
	// dirsBeforeParallel is how many directories are visited before more threads pay off.
	dirsBeforeParallel = 48
	maxWorkers         = 8
)

// entry is a name in a directory that the walk has a use for.
type entry struct {
	name     string
	kind     uint8 // a DT_ constant
	mayMatch bool  // a rule may match it
}

// listing is what a scan keeps of a directory: subdirectories, and names that a rule may match.
type listing struct {
	stamp        stamp
	entries      []entry
	foreignFiles bool
}

// walk goes through directory trees once, for all patterns together.
type walk struct {
	classifier *classifier
	// known has the listings of an earlier walk. Each is valid while its directory's stamp is unchanged.
	known map[string]listing
	// checkOwners says whether to look for foreign entries in the project.
	checkOwners bool
	// beforeRead, if set, is called for each directory before it is read.
	beforeRead func(dir string)
	// changeTimes, if set, gets the time at which each directory last changed.
	changeTimes map[string]int64

	started  time.Time
	uid, gid uint32
	stamped  sync.Map // device number to whether its file system keeps stamps

	mutex   sync.Mutex
	wake    sync.Cond
	pending []string
	busy    int
	result  walkResult
}

// walkResult is the outcome of a walk.
type walkResult struct {
	matches      []ruleMatch
	listings     map[string]listing
	foreignDirs  []string
	foreignFiles bool
	visited      int
	scanned      int // entries read from disk that a cache could have saved
}

// dirResult is the outcome for one directory.
type dirResult struct {
	listing  listing
	reusable bool
	foreign  bool
	scanned  int
	matches  []ruleMatch
	subdirs  []string
}

func (w *walk) run(roots []string) walkResult {
	w.started, w.uid, w.gid = time.Now(), uint32(os.Geteuid()), uint32(os.Getegid())
	w.wake.L = &w.mutex
	// A ** can match a root, or a directory above it.
	for _, root := range roots {
		seen, descend := w.classifier.classify(root, unix.DT_DIR, true)
		if seen.Path != "" {
			w.result.matches = append(w.result.matches, seen)
		}
		if descend {
			w.pending = append(w.pending, root)
		}
	}
	w.result.listings = make(map[string]listing, len(w.known))
	var workers sync.WaitGroup
	w.work(func() {
		for range min(runtime.GOMAXPROCS(0), maxWorkers) - 1 {
			workers.Go(func() { w.work(nil) })
		}
	})
	workers.Wait()
	return w.result
}

// work visits directories until none is left. It calls startWorkers once the tree proves large.
func (w *walk) work(startWorkers func()) {
	var buffer [16 << 10]byte
	var v dirResult
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for len(w.pending) > 0 || w.busy > 0 {
		if len(w.pending) == 0 {
			w.wake.Wait()
			continue
		}
		if startWorkers != nil && w.result.visited >= dirsBeforeParallel {
			startWorkers()
			startWorkers = nil
		}
		dir := w.pending[len(w.pending)-1]
		w.pending = w.pending[:len(w.pending)-1]
		w.busy++
		w.mutex.Unlock()
		v = dirResult{matches: v.matches[:0], subdirs: v.subdirs[:0]}
		w.visit(dir, buffer[:], &v)
		w.mutex.Lock()
		w.busy--
		w.record(dir, &v)
		w.wake.Broadcast()
	}
}

func (w *walk) record(dir string, v *dirResult) {
	r := &w.result
	w.pending = append(w.pending, v.subdirs...)
	r.visited++
	if w.changeTimes != nil {
		w.changeTimes[dir] = v.listing.stamp.ctime
	}
	r.matches = append(r.matches, v.matches...)
	r.foreignFiles = r.foreignFiles || v.listing.foreignFiles
	if v.foreign {
		r.foreignDirs = append(r.foreignDirs, dir)
	}
	if v.reusable {
		r.listings[dir] = v.listing
		r.scanned += v.scanned
	}
}

func (w *walk) visit(dir string, buffer []byte, v *dirResult) {
	if w.beforeRead != nil {
		w.beforeRead(dir)
	}
	var stat unix.Stat_t
	if err := w.list(dir, &stat, buffer, v); err != nil {
		mayEnter := func() bool { return stat.Uid == w.uid || unix.Access(dir, unix.X_OK) == nil }
		if !tree.Missing(err) && (mayEnter() || !errors.Is(err, unix.EACCES)) {
			v.matches = append(v.matches, ruleMatch{Point: plan.Point{Path: dir, Facts: plan.IsDir | plan.Unsearched}})
		}
		return
	}
	for _, e := range v.listing.entries {
		path := tree.Join(dir, e.name)
		seen, descend := w.classifier.classify(path, e.kind, e.mayMatch)
		if seen.Path != "" {
			v.matches = append(v.matches, seen)
		}
		if descend {
			v.subdirs = append(v.subdirs, path)
		}
	}
}

// list fills v.listing, from w.known if the directory has not changed.
func (w *walk) list(dir string, stat *unix.Stat_t, buffer []byte, v *dirResult) error {
	owners := w.checkOwners && tree.Within(dir, w.classifier.policy.Root)
	if old, ok := w.known[dir]; ok && unix.Lstat(dir, stat) == nil && stampOf(stat) == old.stamp {
		v.listing = old
		v.reusable = true
		v.foreign = owners && w.isForeign(stat)
		return nil
	}
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		if statErr := unix.Lstat(dir, stat); statErr != nil {
			stat.Uid = ^w.uid // Not ours: the parent cannot be entered, and is reported in its own right.
		}
		return err
	}
	defer unix.Close(fd)
	if err := unix.Fstat(fd, stat); err != nil {
		return err
	}
	if len(dir) > maxDirLength {
		return unix.ENAMETOOLONG
	}
	if stat.Uid == w.uid && w.uid != 0 && stat.Mode&unix.S_IXUSR == 0 {
		return unix.EACCES // Its names can be read, but nothing in it can be examined.
	}
	v.listing.stamp = stampOf(stat)
	v.foreign = owners && w.isForeign(stat)
	err = readDir(fd, buffer, func(name string, kind uint8) {
		v.scanned++
		w.scanEntry(fd, dir, name, kind, owners, &v.listing)
	})
	v.reusable = err == nil && v.listing.stamp.isStableAt(w.started) && w.keepsStamps(fd, v.listing.stamp.device)
	return err
}

func (w *walk) scanEntry(fd int, dir, name string, kind uint8, owners bool, l *listing) {
	if kind == unix.DT_UNKNOWN || owners && kind != unix.DT_DIR && !l.foreignFiles {
		var stat unix.Stat_t
		if unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil {
			kind = kindOf(&stat)
			l.foreignFiles = l.foreignFiles || owners && kind != unix.DT_DIR && w.isForeign(&stat)
		}
	}
	if mayMatch := w.classifier.mayMatch(dir, name, kind); mayMatch || kind == unix.DT_DIR {
		l.entries = append(l.entries, entry{name, kind, mayMatch})
	}
}

func (w *walk) isForeign(stat *unix.Stat_t) bool { return stat.Uid != w.uid || stat.Gid != w.gid }

func (w *walk) keepsStamps(fd int, device uint64) bool {
	keeps, ok := w.stamped.Load(device)
	if !ok {
		keeps = hasReliableStamps(fd)
		w.stamped.Store(device, keeps)
	}
	return keeps == true
}

func kindOf(stat *unix.Stat_t) uint8 { return uint8(stat.Mode & unix.S_IFMT >> 12) }
