package ledger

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
	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/wire"
)

const (
	ledgerName = "ledger"
	// PreparedName is the ledger that will be in force once a commit has been applied.
	PreparedName = "ledger.next"
)

// Ledger is a View that can be changed, together with its file. The file is a snapshot followed by
// one frame per recording; an operation replaces it. Whoever uses a Ledger holds the session's lock.
type Ledger struct {
	View
	Store *versions.Store

	file     *os.File // held open, so that its inode tells whether it was replaced
	offset   int64    // how far it has been read
	unsynced bool
	// unchecked says that a sync has failed, and the latest versions have not been found whole since.
	unchecked bool
}

// Open reads the history in a session's directory.
func Open(dir string) (*Ledger, error) {
	contents := versions.OpenStore(dir)
	l := &Ledger{View: View{Contents: contents, dir: dir}, Store: contents}
	l.reset()
	_, err := l.Refresh()
	return l, err
}

func (l *Ledger) reset() {
	if l.file != nil {
		_ = l.file.Close()
	}
	l.Header, l.Steps, l.Tracks, l.file, l.offset = Header{}, map[int]Step{}, map[string]*Track{}, nil, 0
}

// Close releases the ledger's files.
func (l *Ledger) Close() {
	l.reset()
	l.Store.Close()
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

// apply adds a batch. Its tracks hold only new revisions, the first of which may amend a step.
func (l *Ledger) apply(b batch) {
	l.LastStep, l.Committed, l.Operations = b.LastStep, b.Committed, b.Operations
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
		track.Revisions = track.Revisions[:track.CountUpTo(added.Revisions[0].Step-1)]
		if len(added.Revisions) > 1 || !added.Head().Identical(track.At(added.Revisions[0].Step)) {
			track.Revisions = append(track.Revisions, added.Revisions...)
		}
		if len(track.Revisions) == 0 {
			delete(l.Tracks, added.Path)
		}
	}
}

// Append adds one recording. Sync makes it durable.
func (l *Ledger) Append(step Step, tracks []*Track, checkout *gitrepo.State) error {
	if err := errors.Join(l.Store.Flush(), l.EnsureFile()); err != nil {
		return err
	}
	b := batch{Header{max(l.LastStep, step.Number), l.Committed, l.Operations, checkout}, []Step{step}, tracks}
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

// ReplaceTracks gives tracks other bases and versions for the steps that they have.
func (l *Ledger) ReplaceTracks(tracks []*Track) error {
	return l.Append(l.Steps[tracks[0].Revisions[0].Step], tracks, nil)
}

// EnsureFile creates the ledger's file if there is none yet.
func (l *Ledger) EnsureFile() error {
	if l.file != nil {
		return nil
	}
	var w wire.Writer
	(&batch{Header: l.Header}).encode(&w)
	if err := wire.WriteFile(l.path(), ledgerName, w.Data); err != nil {
		return err
	}
	_, err := l.Refresh()
	return err
}

// Prepare writes the ledger as it is in memory beside the one in force.
func (l *Ledger) Prepare() error {
	b := batch{Header: l.Header}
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

// HasFile reports whether anything has ever been recorded.
func (l *Ledger) HasFile() bool { return l.file != nil }

// IsTorn reports whether the file ends in the middle of a recording.
func (l *Ledger) IsTorn() bool {
	stat, err := l.file.Stat()
	return err == nil && stat.Size() > l.offset
}

func (l *Ledger) stepsOf(tracks []*Track) []Step {
	var steps []Step
	used := map[int]bool{}
	for _, track := range tracks {
		for _, revision := range track.Revisions {
			if !used[revision.Step] {
				used[revision.Step] = true
				steps = append(steps, l.Steps[revision.Step])
			}
		}
	}
	return steps
}

// DropDamaged removes the versions whose contents a power cut kept from reaching the disk.
func (l *Ledger) DropDamaged() (dropped int) {
	for path, track := range l.Tracks {
		if l.Store.Has(track.Base.Version) && !l.Store.Intact(track.Base.Version) {
			track.Base.Version = track.Base.WithoutContents()
		}
		track.Revisions = slices.DeleteFunc(track.Revisions, func(revision Revision) bool {
			if l.Store.Intact(revision.Version) {
				return false
			}
			dropped++
			return true
		})
		if len(track.Revisions) == 0 {
			delete(l.Tracks, path)
		}
	}
	return dropped
}
