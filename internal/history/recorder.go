package history

import (
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/tree"
)

// Recorder keeps a ledger and a stage in step: Record carries the stage's
// changes into the ledger, and Show carries the ledger's back.
type Recorder struct {
	Ledger *Ledger
	Stage  stage.Stage
	Policy *policy.Policy
	Host   *tree.Tree

	// Notify hears what the user should know but is no failure.
	Notify func(message string)

	overlay   *stage.Overlay // the Stage, if it is one
	copy      *stage.Copy    // likewise
	layout    *CopyLayout
	standIns  map[string]bool // as of the last Mirror
	index     *index
	loadIndex func() error // on first use: a review needs none
	scans     uint32
}

// OpenRecorder opens the history and the stage in a session's directory.
func OpenRecorder(dir string, rules *policy.Policy) (*Recorder, error) {
	return openRecorder(dir, stage.KindIn(dir), rules)
}

func openRecorder(dir string, kind stage.Kind, rules *policy.Policy) (r *Recorder, err error) {
	r = &Recorder{Policy: rules, Notify: func(string) {}}
	r.loadIndex = sync.OnceValue(func() (err error) {
		r.index, err = loadIndex(dir)
		return err
	})
	if r.Host, err = tree.Open("/"); err != nil {
		return nil, err
	}
	if r.Stage, err = stage.Open(dir, kind, r.Host); err != nil {
		r.Host.Close()
		return nil, err
	}
	r.overlay, _ = r.Stage.(*stage.Overlay)
	r.copy, _ = r.Stage.(*stage.Copy)
	if r.Ledger, err = OpenLedger(dir); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Close releases the history and the stage.
func (r *Recorder) Close() {
	r.Ledger.Close()
	r.Stage.Close()
	r.Host.Close()
}

// Save makes the history durable and stores what is known of the stage.
func (r *Recorder) Save() error {
	if err := r.Ledger.Sync(); err != nil {
		return err
	}
	if r.index == nil {
		return nil
	}
	// An index without a ledger would mean that the ledger was lost.
	if r.Ledger.file == nil && len(r.index.entries) > 0 {
		if err := r.Ledger.create(); err != nil {
			return err
		}
	}
	return r.index.save(r.Ledger.dir)
}

// Size is the number of paths that a full recording has to look at.
func (r *Recorder) Size() int { return len(r.index.entries) }

// Forget drops what is known of the stage's changes, so that a recording reads
// them all. What a copy took from the host stays known: the host may have moved on.
func (r *Recorder) Forget() error {
	if err := r.loadIndex(); err != nil {
		return err
	}
	maps.DeleteFunc(r.index.entries, func(_ string, entry *held) bool { return r.copy == nil || !entry.fromHost() })
	r.index.dirty = true
	return nil
}

// Wipe empties an idle stage without recording it. Show puts back what is pending.
func (r *Recorder) Wipe() error {
	if err := r.Forget(); err != nil {
		return err
	}
	clear(r.index.entries)
	return errors.Join(r.Stage.Empty(), r.Stage.Finish())
}

// Recording says how to record.
type Recording struct {
	// Step takes the changes. With Number 0 it is a new step; else it amends the last one.
	Step Step
	// Fresh is when the sandbox's view of a path was last known to match the host.
	Fresh func(path string) int64
	// Mounted is when the sandbox started.
	Mounted int64
	// Renamed reports whether the sandbox is known to have moved something to path.
	Renamed func(path string) bool
	// Checkout is the project's repository as of the last refresh.
	Checkout *gitrepo.State
	// Index is that repository's index file, opened then.
	Index *os.File
	// Activity, if set, lets the recording pass over directories in which nothing has happened.
	Activity *stage.Activity
	// Final says that nothing runs in the sandbox any more.
	Final bool
	// Recovering says that the sandbox was killed, so that the index is out of date.
	Recovering bool

	recorded func() map[uint64]bool // the stage's inodes that the index knows, by any name
}

// taken is when the sandbox last had the host's version of a path. An entry that is older than
// the sandbox and was never recorded is an earlier policy's scratch, and so is what lies below it.
func (how Recording) taken(staged *tree.Tree, path string) int64 {
	entry, born := path, staged.Born(path)
	for born == 0 && entry != "/" {
		entry = tree.Parent(entry)
		if stat, _ := staged.Stat(entry); stat.Type == tree.Dir && !stage.Opaque(staged, entry) {
			break
		}
		born = staged.Born(entry)
	}
	if born == 0 || born >= how.Mounted || how.Renamed(path) {
		return how.Fresh(path)
	}
	// Whiteouts share their inodes.
	if stat, _ := staged.Stat(entry); !stat.Whiteout && how.recorded()[stat.Inode] {
		return how.Fresh(path)
	}
	return born
}

// Record adds the stage's new changes to the ledger. It returns their step's
// number, or 0 if there were none, and the paths that changed.
func (r *Recorder) Record(how Recording) (step int, changed []*Track, err error) {
	defer func() { err = errors.Join(err, r.Stage.Finish()) }()
	if how.Activity != nil {
		how.Activity.Collect()
		defer func() {
			if err == nil {
				how.Activity.Settle()
			}
		}()
	}
	how.recorded = sync.OnceValue(func() map[uint64]bool { return r.index.inodes() })
	started := tree.Clock()
	sightings, err := r.scan(how)
	if err != nil || len(sightings) == 0 {
		return 0, nil, err
	}
	sightings = r.dropRoutine(sightings, how, started)
	err = tree.Parallel(len(sightings), func(from, to int) error {
		o := r.observer(how, started, len(sightings))
		defer o.forget()
		for _, s := range sightings[from:to] {
			if err := o.observe(s); err != nil {
				return err
			}
		}
		return nil
	})
	if err = errors.Join(err, r.Ledger.Store.Flush()); err != nil {
		return 0, nil, err
	}
	r.dropHolders(sightings)
	r.dropCarriers(sightings)
	for _, s := range sightings {
		if s.change == nil || s.route == toHost {
			continue
		}
		r.warnOfStandIn(s)
		if changed = append(changed, s.change); s.restarts {
			if err := r.restart(s.change); err != nil {
				return 0, nil, err
			}
		}
	}
	if step, err = r.addStep(how, changed); err != nil {
		return 0, nil, err
	}
	r.passThrough(sightings, how)
	for _, s := range sightings {
		if s.route != ignored {
			r.index.entries[s.path], r.index.dirty = &s.held, true
		} else if s.guarded && r.copy != nil {
			r.disown(s)
		}
	}
	return step, changed, nil
}

func (r *Recorder) addStep(how Recording, changed []*Track) (int, error) {
	if len(changed) == 0 {
		return 0, nil
	}
	step := how.Step
	if step.Number == 0 {
		step.Number = r.Ledger.LastStep + 1
	}
	step.Time = time.Now()
	for _, track := range changed {
		// The last link is the new one. Any before it replace the track's earlier ones.
		head := track.Head()
		track.Links = track.Links[:len(track.Links)-1]
		// After a rewind, the sandbox may have built on a version that clashes.
		earlier := r.Ledger.Tracks[track.Path]
		clashes := earlier.Differs() && earlier.ClashesAt(step.Number) && !head.Equal(track.Base.Version)
		track.Links = append(track.Links[:track.Count(step.Number-1)], Link{step.Number, head, clashes})
	}
	return step.Number, r.Ledger.add(step, changed, r.checkoutFor(how.Checkout, changed))
}

// checkoutFor returns what to remember of the project's repository, or nil if
// that is known. The checkout stays the first one while anything is pending;
// the refs are those from which the sandbox's own ref changes started.
func (r *Recorder) checkoutFor(fresh *gitrepo.State, changed []*Track) *gitrepo.State {
	known := r.Ledger.Checkout
	if fresh == nil || known == nil || !r.anyDiffers(func(t *Track) bool { return t.Class == Project }) {
		return fresh
	}
	if !slices.ContainsFunc(changed, movesRefs) || maps.Equal(known.Refs, fresh.Refs) || r.anyDiffers(movesRefs) {
		return nil
	}
	updated := *known
	updated.Refs, updated.Loose = fresh.Refs, fresh.Loose
	return &updated
}

func (r *Recorder) anyDiffers(match func(*Track) bool) bool {
	for _, track := range r.Ledger.Tracks {
		if track.Differs() && match(track) {
			return true
		}
	}
	return false
}

func movesRefs(track *Track) bool {
	_, rel, ok := gitrepo.Split(track.Path)
	return ok && (gitrepo.Classify(rel) == gitrepo.Ref || gitrepo.Classify(rel) == gitrepo.PackedRefs)
}
