package keeper

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/record"
	"github.com/escrow/escrow/internal/tree"
)

// write is what the traps have seen the sandbox do to one path.
type write struct {
	// since is the earliest moment at which a writer could have read the path, or noEarlierRead. It is 0 for no write.
	since   int64
	trapped time.Time
	// overwrites says that contents may be dropped, and updates that a descriptor may still do so at any time.
	overwrites, updates bool
	subtree             bool // it concerns all that is below the path too
	arrives             bool // by a rename
	leaves              bool // likewise
	setMode             bool
	byCommand           bool // it drops contents that pass through, and no agent's own process made it
	byAgent             bool // the agent itself saves a file of logins
	byGit               bool // git drops the contents of a stand-in
	found               *ledger.Base
}

// noEarlierRead is the since of a write that works on whatever the view has, as an append or a rename does.
const noEarlierRead = math.MaxInt64

// writeLog holds the writes that no recording has taken yet. A call is trapped
// before it happens, so those from before the last recording count too.
type writeLog struct {
	// gate is held while a write is noted, and while escrow edits the stage.
	gate sync.Mutex
	// untrapped says that a command has run without traps, so that the log is incomplete.
	untrapped atomic.Bool

	mutex         sync.Mutex
	recent, older writeBatch
	updating      map[string]int64 // the since of the last write to each path that updates
}

type writeBatch struct {
	byPath map[string]write
	// unplaced is the earliest since of the writes whose path is not in byPath, or 0.
	unplaced int64
}

// add notes a write that is about to happen. describe is told whether it is the first to path.
func (l *writeLog) add(path string, describe func(first bool) write) {
	const most = 200_000
	l.gate.Lock()
	defer l.gate.Unlock()
	l.mutex.Lock()
	_, again := l.recent.byPath[path]
	l.mutex.Unlock()
	w := describe(!again)
	w.trapped = time.Now()

	l.mutex.Lock()
	defer l.mutex.Unlock()
	if w.updates && len(l.updating) < most {
		if l.updating == nil {
			l.updating = map[string]int64{}
		}
		l.updating[path] = w.since
	}
	if earlier, again := l.recent.byPath[path]; again {
		w.since, w.found = min(w.since, earlier.since), earlier.found
		w.overwrites, w.byCommand = w.overwrites || earlier.overwrites, w.byCommand || earlier.byCommand
		w.byGit, w.byAgent = w.byGit || earlier.byGit, w.byAgent && earlier.byAgent
		w.subtree, w.arrives, w.setMode = w.subtree || earlier.subtree, w.arrives || earlier.arrives, w.setMode || earlier.setMode
	} else if len(l.recent.byPath) >= most {
		l.recent.addUnplaced(w.since)
		return
	} else if l.recent.byPath == nil {
		l.recent.byPath = map[string]write{}
	}
	l.recent.byPath[path] = w
}

// addUnplaced notes a write whose path could not be read.
func (l *writeLog) addUnplaced(since int64) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.recent.addUnplaced(since)
}

func (b *writeBatch) addUnplaced(since int64) { b.unplaced = min(cmp.Or(b.unplaced, since), since) }

// latest needs the mutex.
func (l *writeLog) latest(path string) (write, bool) {
	if w, ok := l.recent.byPath[path]; ok {
		return w, true
	}
	w, ok := l.older.byPath[path]
	return w, ok
}

// describe gives what is known of the writes to path. It leaves Fresh unset. If no trap has seen a write, Since is defaultSince.
// inPlace says that the stage has the same inode there as at the last recording.
func (l *writeLog) describe(path string, inPlace bool, defaultSince int64) record.Write {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	own, _ := l.latest(path)
	complete := !l.untrapped.Load() && l.recent.unplaced == 0
	described := record.Write{Since: own.since, Renamed: own.arrives, KeptMode: complete && !own.setMode, Found: own.found}
	described.ByCommand, described.ByGit, described.ByAgent = own.byCommand, own.byGit, own.byAgent && complete
	described.Untouched = complete && own.since == 0
	described.KeptContents = complete && own.since != 0 && !own.overwrites
	if described.Since == 0 && inPlace {
		// It was written through a descriptor, and the view has not changed since that was opened.
		described.Since = cmp.Or(l.updating[path], noEarlierRead)
	}
	for dir := tree.Parent(path); dir != "/"; dir = tree.Parent(dir) {
		if above, _ := l.latest(dir); above.subtree {
			described.Since, described.ByCommand = cmp.Or(described.Since, above.since), described.ByCommand || above.byCommand
			described.ByAgent = false
			if above.arrives {
				described.Since, described.Renamed, described.KeptContents = min(described.Since, above.since), true, false
			}
		}
	}
	if described.Since == 0 || l.untrapped.Load() {
		described.Since = min(cmp.Or(described.Since, defaultSince), defaultSince)
	}
	described.Since = min(described.Since, cmp.Or(l.recent.unplaced, described.Since))
	return described
}

// recorded follows a recording that began at started, and found the given changes. fullScan says that it looked everywhere.
func (l *writeLog) recorded(started time.Time, changed []*ledger.Track, fullScan bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if fullScan {
		l.older, l.recent = l.recent, writeBatch{}
	}
	for _, batch := range []map[string]write{l.recent.byPath, l.older.byPath} {
		for i := 0; i < len(changed) && len(batch) > 0; i++ {
			if w, ok := batch[changed[i].Path]; ok && w.trapped.Before(started.Add(-inFlight)) {
				delete(batch, changed[i].Path)
			}
		}
	}
}

// inFlight is how long a call may take from its trap to its file.
const inFlight = 5 * time.Millisecond

// pause is workspace.Editor.PauseWrites.
func (l *writeLog) pause(path string) (resume func()) {
	l.gate.Lock()
	l.mutex.Lock()
	w, _ := l.latest(path)
	l.mutex.Unlock()
	time.Sleep(inFlight - time.Since(w.trapped))
	return l.gate.Unlock
}

// noteAdopted logs that escrow is about to stage a file for the sandbox, which is no change in itself.
func (k *keeper) noteAdopted(path string) {
	k.writes.add(path, func(first bool) write {
		w := write{since: noEarlierRead}
		if first {
			w.found = k.recorder.BeforeWrite(path, k.view.fresh.Load())
		}
		return w
	})
}
