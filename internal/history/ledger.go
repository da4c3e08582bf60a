package history

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/wire"
)

const (
	ledgerName = "ledger"
	// PreparedName is the ledger that will be in force once a commit has been applied.
	PreparedName = "ledger.next"
)

// Ledger is a session's pending history. Its file is a snapshot followed by
// one frame per recording; a commit, discard or rewind replaces the file.
// Whoever uses it holds the session's lock.
type Ledger struct {
	batch
	Steps  map[int]Step
	Tracks map[string]*Track
	Store  *Store

	dir      string
	file     *os.File // held open, so that its inode tells whether it was replaced
	offset   int64    // how far it has been read
	unsynced bool
	// unchecked says that a sync has failed, and the latest versions have not been found whole since.
	unchecked bool
}

// OpenLedger reads the history in a session's directory.
func OpenLedger(dir string) (*Ledger, error) {
	l := &Ledger{dir: dir, Store: newStore(dir)}
	l.reset()
	_, err := l.Refresh()
	return l, err
}

func (l *Ledger) reset() {
	if l.file != nil {
		_ = l.file.Close()
	}
	l.batch, l.Steps, l.Tracks, l.file, l.offset = batch{}, map[int]Step{}, map[string]*Track{}, nil, 0
}

// Close releases the ledger's files.
func (l *Ledger) Close() {
	l.reset()
	l.Store.close()
}

func (l *Ledger) path() string { return filepath.Join(l.dir, ledgerName) }

// Refresh catches up with other processes, and reports whether one replaced the ledger.
func (l *Ledger) Refresh() (replaced bool, err error) {
	current, err := os.Stat(l.path())
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if held, err := l.file.Stat(); err != nil || !os.SameFile(held, current) {
		replaced = true
		l.reset()
		if l.file, err = os.OpenFile(l.path(), os.O_RDWR, 0); err != nil {
			return true, err
		}
	}
	if current.Size() <= l.offset && l.offset > 0 {
		return replaced, nil
	}
	data := make([]byte, current.Size()-l.offset)
	if _, err = l.file.ReadAt(data, l.offset); err == nil {
		err = l.replay(data)
	}
	if err != nil {
		err = fmt.Errorf("cannot read %s: %w", l.path(), err)
	}
	if errors.Is(err, wire.ErrDamaged) {
		err = hint.Wrap(err, "move that file away: the staged files then come back as one step")
	}
	return replaced, err
}

func (l *Ledger) replay(data []byte) (err error) {
	end := l.offset + int64(len(data))
	if l.offset == 0 {
		if data, err = wire.CutHeader(data, ledgerName); err != nil {
			return err
		}
	}
	for snapshot := l.offset == 0; len(data) > 0 || snapshot; snapshot = false {
		payload, rest, err := wire.CutFrame(data)
		if errors.Is(err, wire.ErrTorn) && !snapshot {
			break // the recording never finished, and will be made again
		} else if err != nil {
			return wire.ErrDamaged
		}
		r := wire.NewReader(payload)
		b := decodeBatch(r)
		if r.Err() != nil {
			return wire.ErrDamaged
		}
		l.apply(b)
		data = rest
	}
	l.offset = end - int64(len(data))
	return nil
}

// apply adds a batch. Its tracks hold only new links, the first of which may amend a step.
func (l *Ledger) apply(b batch) {
	l.LastStep, l.Committed, l.Actions = b.LastStep, b.Committed, b.Actions
	if b.Checkout != nil {
		l.Checkout = b.Checkout
	}
	for _, step := range b.steps {
		l.Steps[step.Number] = step
	}
	if len(l.Tracks) == 0 {
		l.Tracks = make(map[string]*Track, len(b.tracks))
	}
	for _, added := range b.tracks {
		track := l.Tracks[added.Path]
		if track == nil {
			l.Tracks[added.Path] = added
			continue
		}
		track.Class, track.Risk, track.Base = added.Class, added.Risk, added.Base
		track.Links = track.Links[:track.Count(added.Links[0].Step-1)]
		if len(added.Links) > 1 || !added.Head().identical(track.At(added.Links[0].Step)) {
			track.Links = append(track.Links, added.Links...)
		}
		if len(track.Links) == 0 {
			delete(l.Tracks, added.Path)
		}
	}
}

// add appends one recording. Sync makes it durable.
func (l *Ledger) add(step Step, tracks []*Track, checkout *gitrepo.State) error {
	if l.file == nil {
		if err := l.create(); err != nil {
			return err
		}
	}
	b := batch{max(l.LastStep, step.Number), l.Committed, l.Actions, checkout, []Step{step}, tracks}
	var w wire.Writer
	b.encode(&w)
	head := wire.AppendFrameHeader(nil, w.Data)
	_, err := l.file.WriteAt(head, l.offset)
	if err == nil {
		_, err = l.file.WriteAt(w.Data, l.offset+int64(len(head)))
	}
	if err == nil {
		l.offset += int64(len(head) + len(w.Data))
		l.unsynced = true
		l.apply(b)
	}
	// Cut off a torn frame, this one or one that a crash left.
	return errors.Join(err, l.file.Truncate(l.offset))
}

// replaceTracks gives tracks other bases and versions for the steps that they have.
func (l *Ledger) replaceTracks(tracks []*Track) error {
	return l.add(l.Steps[tracks[0].Links[0].Step], tracks, nil)
}

func (l *Ledger) create() error {
	var w wire.Writer
	l.encode(&w)
	if err := wire.WriteFile(l.path(), ledgerName, w.Data); err != nil {
		return err
	}
	_, err := l.Refresh()
	return err
}

// Sorted lists the tracks with each directory before its contents.
func (l *Ledger) Sorted() []*Track {
	tracks := slices.AppendSeq(make([]*Track, 0, len(l.Tracks)), maps.Values(l.Tracks))
	slices.SortFunc(tracks, func(a, b *Track) int { return tree.Compare(a.Path, b.Path) })
	return tracks
}

// Prepare writes the ledger as it is in memory beside the one in force.
func (l *Ledger) Prepare() error {
	b := l.batch
	b.tracks = slices.Collect(maps.Values(l.Tracks))
	b.steps = l.stepsOf(b.tracks)
	var w wire.Writer
	b.encode(&w)
	if err := l.syncContents(); err != nil {
		return err
	}
	return wire.WriteFile(filepath.Join(l.dir, PreparedName), ledgerName, w.Data)
}

// Install puts the prepared ledger of the session in dir into force, if there is one.
func Install(dir string) error {
	err := os.Rename(filepath.Join(dir, PreparedName), filepath.Join(dir, ledgerName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = wire.Sync(dir)
	}
	if err != nil {
		_ = markSyncing(dir) // so that the ledger is written again; a commit cannot stop here for want of space
	}
	return err
}

// Save replaces the stored ledger with the one in memory.
func (l *Ledger) Save() error {
	if err := l.Prepare(); err != nil {
		return err
	}
	if err := Install(l.dir); err != nil {
		return err
	}
	l.unsynced = false
	if err := unmarkSyncing(l.dir); err != nil {
		return err
	}
	// Whatever is added next belongs in the new file.
	file, err := os.OpenFile(l.path(), os.O_RDWR, 0)
	if err == nil {
		_ = l.file.Close()
		l.file = file
		l.offset, err = file.Seek(0, io.SeekEnd)
	}
	return err
}

// Lost reports whether the ledger ends in a torn record, or is gone although the index is there.
func (l *Ledger) Lost() bool {
	if l.file != nil {
		stat, err := l.file.Stat()
		return err == nil && stat.Size() > l.offset
	}
	_, err := os.Lstat(filepath.Join(l.dir, indexName))
	return err == nil
}

// Dir is the session's directory.
func (l *Ledger) Dir() string { return l.dir }

func (l *Ledger) stepsOf(tracks []*Track) []Step {
	var steps []Step
	used := map[int]bool{}
	for _, track := range tracks {
		for _, link := range track.Links {
			if !used[link.Step] {
				used[link.Step] = true
				steps = append(steps, l.Steps[link.Step])
			}
		}
	}
	return steps
}

// DropDamaged removes the versions whose contents a power cut kept from reaching the disk.
func (l *Ledger) DropDamaged() (dropped int) {
	for path, track := range l.Tracks {
		if track.Base.at != 0 && !l.Store.intact(track.Base.Version) {
			track.Base.at = 0
		}
		track.Links = slices.DeleteFunc(track.Links, func(link Link) bool {
			if l.Store.intact(link.Version) {
				return false
			}
			dropped++
			return true
		})
		if len(track.Links) == 0 {
			delete(l.Tracks, path)
		}
	}
	return dropped
}

// Drift says what the user has done to the project's checkout since the sandbox took its files, or "".
func (l *Ledger) Drift(root string) string {
	inProject := false
	for _, track := range l.Tracks {
		if inProject = track.Class == Project; inProject {
			break
		}
	}
	if l.Checkout == nil || !inProject {
		return ""
	}
	repo, err := gitrepo.Open(root)
	if err != nil {
		return ""
	}
	return repo.Drift(*l.Checkout)
}
