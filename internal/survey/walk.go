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
	// longestDir leaves room for one more name and a mount prefix within PATH_MAX.
	longestDir = 3500
	// soloDirs is how many directories are visited before more threads pay off.
	soloDirs   = 48
	maxWorkers = 8
)

// entry is a name in a directory that the walk has a use for.
type entry struct {
	name    string
	kind    uint8 // a DT_ constant
	notable bool  // a rule may match it
}

// listing is what a scan keeps of a directory: subdirectories and notable names.
type listing struct {
	stamp        stamp
	entries      []entry
	foreignFiles bool
}

// walk goes through directory trees once, for all patterns together.
type walk struct {
	judge *judge
	// known holds earlier listings, each good while its stamp is.
	known map[string]listing
	// owners says whether to look for foreign entries in the project.
	owners bool
	// before, if set, is called for each directory before it is read.
	before func(dir string)

	started  time.Time
	uid, gid uint32
	stamped  sync.Map // device number to whether its file system keeps stamps

	mutex   sync.Mutex
	wake    sync.Cond
	pending []string
	busy    int
	result  walked
}

// walked is the outcome of a walk.
type walked struct {
	sightings    []sighting
	listings     map[string]listing
	foreignDirs  []string
	foreignFiles bool
	visited      int
	scanned      int // entries read from disk that a cache could have saved
}

// visit is the outcome for one directory.
type visit struct {
	listing   listing
	reusable  bool
	foreign   bool
	scanned   int
	sightings []sighting
	subdirs   []string
}

func (w *walk) run(roots []string) walked {
	w.started, w.uid, w.gid = time.Now(), uint32(os.Geteuid()), uint32(os.Getegid())
	w.wake.L = &w.mutex
	// A ** can match a root, or a directory above it.
	for _, root := range roots {
		seen, descend := w.judge.judgeEntry(root, unix.DT_DIR, true)
		if seen.Path != "" {
			w.result.sightings = append(w.result.sightings, seen)
		}
		if descend {
			w.pending = append(w.pending, root)
		}
	}
	w.result.listings = make(map[string]listing, len(w.known))
	var helpers sync.WaitGroup
	w.work(func() {
		for range min(runtime.GOMAXPROCS(0), maxWorkers) - 1 {
			helpers.Go(func() { w.work(nil) })
		}
	})
	helpers.Wait()
	return w.result
}

// work visits directories until none is left, calling hire once the tree proves large.
func (w *walk) work(hire func()) {
	var buffer [16 << 10]byte
	var v visit
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for len(w.pending) > 0 || w.busy > 0 {
		if len(w.pending) == 0 {
			w.wake.Wait()
			continue
		}
		if hire != nil && w.result.visited >= soloDirs {
			hire()
			hire = nil
		}
		dir := w.pending[len(w.pending)-1]
		w.pending = w.pending[:len(w.pending)-1]
		w.busy++
		w.mutex.Unlock()
		v = visit{sightings: v.sightings[:0], subdirs: v.subdirs[:0]}
		w.visit(dir, buffer[:], &v)
		w.mutex.Lock()
		w.busy--
		w.record(dir, &v)
		w.wake.Broadcast()
	}
}

func (w *walk) record(dir string, v *visit) {
	r := &w.result
	w.pending = append(w.pending, v.subdirs...)
	r.visited++
	r.sightings = append(r.sightings, v.sightings...)
	r.foreignFiles = r.foreignFiles || v.listing.foreignFiles
	if v.foreign {
		r.foreignDirs = append(r.foreignDirs, dir)
	}
	if v.reusable {
		r.listings[dir] = v.listing
		r.scanned += v.scanned
	}
}

func (w *walk) visit(dir string, buffer []byte, v *visit) {
	if w.before != nil {
		w.before(dir)
	}
	var stat unix.Stat_t
	if err := w.list(dir, &stat, buffer, v); err != nil {
		if !tree.Missing(err) && (stat.Uid == w.uid || unix.Access(dir, unix.X_OK) == nil || !errors.Is(err, unix.EACCES)) {
			v.sightings = append(v.sightings, sighting{Point: plan.Point{Path: dir, Facts: plan.IsDir | plan.Unsearched}})
		}
		return
	}
	for _, e := range v.listing.entries {
		path := tree.Join(dir, e.name)
		seen, descend := w.judge.judgeEntry(path, e.kind, e.notable)
		if seen.Path != "" {
			v.sightings = append(v.sightings, seen)
		}
		if descend {
			v.subdirs = append(v.subdirs, path)
		}
	}
}

// list fills v.listing, from w.known if the directory has not changed.
func (w *walk) list(dir string, stat *unix.Stat_t, buffer []byte, v *visit) error {
	owners := w.owners && tree.Within(dir, w.judge.policy.Root)
	if old, ok := w.known[dir]; ok && unix.Lstat(dir, stat) == nil && stampOf(stat) == old.stamp {
		v.listing, v.reusable, v.foreign = old, true, owners && w.isForeign(stat)
		return nil
	}
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		if statErr := unix.Lstat(dir, stat); statErr != nil {
			stat.Uid = ^w.uid // The directory above cannot be entered, and was judged by itself.
		}
		return err
	}
	defer unix.Close(fd)
	if err := unix.Fstat(fd, stat); err != nil {
		return err
	}
	if len(dir) > longestDir {
		return unix.ENAMETOOLONG
	}
	if stat.Uid == w.uid && w.uid != 0 && stat.Mode&unix.S_IXUSR == 0 {
		return unix.EACCES // Its names can be read, but nothing in it can be examined.
	}
	v.listing.stamp, v.foreign = stampOf(stat), owners && w.isForeign(stat)
	err = readDir(fd, buffer, func(name string, kind uint8) {
		v.scanned++
		w.scanEntry(fd, dir, name, kind, owners, &v.listing)
	})
	v.reusable = err == nil && v.listing.stamp.settledBy(w.started) && w.keepsStamps(fd, v.listing.stamp.device)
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
	if notable := w.judge.notable(dir, name, kind); notable || kind == unix.DT_DIR {
		l.entries = append(l.entries, entry{name, kind, notable})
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
