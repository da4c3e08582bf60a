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
	// PauseWrites keeps a live sandbox from starting to write until resume, and waits for a write to path that it has just started.
	PauseWrites func(path string) (resume func())
	// RefreshView makes a live overlay look its names up again.
	RefreshView func() error

	overlay   *stage.Overlay // the Stage, if it is one
	copy      *stage.Copy    // likewise
	layout    *CopyLayout
	standIns  map[string]bool // as of the last Mirror
	index     *index
	loadIndex func() error // on first use: a review needs none
	scans     uint32
	unlinked  bool // the stage may have separate files for names that are hard links

	liveState
}

// liveState is what a Recorder knows only while its sandbox runs.
type liveState struct {
	hostEdits    map[string]HostEdit
	formerBases  formerBases
	seenStacks   seenStacks
	droppedBases map[string]Base // of the versions that are no longer pending, while the stage still has them
	postponed    map[string]bool // where the stage is behind, because it was in use
	staleDirs    map[string]bool
	replaced     []string
	recent       recentContents
	news         News // that Follow is working on
}

// OpenRecorder opens the history and the stage in a session's directory.
func OpenRecorder(dir string, rules *policy.Policy) (*Recorder, error) {
	return openRecorder(dir, stage.KindIn(dir), rules)
}

func openRecorder(dir string, kind stage.Kind, rules *policy.Policy) (r *Recorder, err error) {
	gitrepo.RecognizeProject(rules.Root)
	r = &Recorder{Policy: rules, Notify: func(string) {}, PauseWrites: func(string) func() { return func() {} }}
	r.hostEdits, r.formerBases, r.droppedBases = map[string]HostEdit{}, formerBases{}, map[string]Base{}
	r.postponed, r.staleDirs = map[string]bool{}, map[string]bool{}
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

// GoLive says that the stage has been attached to a sandbox.
func (r *Recorder) GoLive() {
	r.index.edited = map[string]bool{}
	for path := range r.index.entries { // in a copy, nothing says when a stack is about to be written
		r.seenStacks.remember(path)
	}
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
	// Only, unless nil, is all that is recorded.
	Only *Scope
	// Write says what is known of the writes to a path. inPlace says that its staged inode is the one last recorded.
	Write func(path string, inPlace bool) Write
	// Mounted is when the sandbox started.
	Mounted int64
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
	r.noteHardLinks(sightings)
	recheckHiding(sightings)
	for _, s := range sightings {
		if s.change == nil || s.route == toHost {
			continue
		}
		r.warnOfStandIn(s)
		changed = append(changed, s.change)
		if err := r.doubtRemoval(s.missedEditTo); err != nil {
			return 0, nil, err
		}
		if s.restarts || s.sawHost && r.moveBaseOn(s.change) {
			if err := r.restart(s.change); err != nil {
				return 0, nil, err
			}
		}
	}
	if changed, err = r.pinTables(how, r.withoutExpiries(changed)); err != nil {
		return 0, nil, err
	}
	if step, err = r.addStep(how, changed); err != nil {
		return 0, nil, err
	}
	r.passThrough(sightings, how)
	for _, s := range sightings {
		if s.route != ignored {
			r.noteRecorded(s)
		} else if s.guarded && r.copy != nil {
			r.disown(s)
		}
	}
	return step, changed, nil
}

func (r *Recorder) noteRecorded(s *sighting) {
	r.index.entries[s.path] = &s.held
	r.index.touch(s.path)
	if s.hostTime != 0 {
		r.addFormerBase(s.path, formerBase{unknownBefore: s.hostTime})
	}
	if s.change != nil {
		delete(r.droppedBases, s.path)
	}
	if s.contested {
		r.postponed[s.path] = true
	}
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
		head, clashes := track.Head(), track.Links[len(track.Links)-1].Clashes
		track.Links = track.Links[:len(track.Links)-1]
		// After a rewind, the sandbox may have built on a version that clashes.
		earlier := r.Ledger.Tracks[track.Path]
		clashes = clashes || earlier.Differs() && earlier.ClashesAt(step.Number) && !head.Equal(track.Base.Version)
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
	same := maps.Equal(known.Refs, fresh.Refs) && maps.Equal(known.Loose, fresh.Loose)
	if same || !slices.ContainsFunc(changed, movesRefs) || r.anyDiffers(movesRefs) {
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
