package migrate

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/escrow/escrow/internal/commit/journal"
	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/store"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/wire"
)

// Format 1 has the same frames as format 2. Their payloads are values in a fixed
// order, which Go's order of evaluation follows in the literals of this file.

func oldHeader(kind string) []byte { return []byte("escrow " + kind + " 1\n") }

var errNotOld = errors.New("it is not a file of format 1")

// unlessUnusable returns nil for the error of a file that is missing, converted already or damaged.
func unlessUnusable(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNotOld) || errors.Is(err, wire.ErrDamaged) {
		return nil
	}
	return err
}

// oldFile is the frames of a file, as far as they are whole. There is at least one.
type oldFile struct {
	frames []*wire.Reader
	end    error // why no more could be read, if the file goes on
}

func readOld(path, kind string) (file oldFile, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return oldFile{}, err
	}
	if bytes.HasPrefix(data, wire.Header(kind)) {
		return oldFile{}, errNotOld
	}
	data, isOld := bytes.CutPrefix(data, oldHeader(kind))
	for isOld && len(data) > 0 && file.end == nil {
		var payload []byte
		if payload, data, file.end = wire.CutFrame(data); file.end == nil {
			file.frames = append(file.frames, wire.NewReader(payload))
		}
	}
	if len(file.frames) == 0 {
		return oldFile{}, wire.ErrDamaged
	}
	return file, nil
}

// check follows the decoding of every frame.
func (f oldFile) check() error {
	for _, frame := range f.frames {
		if frame.Err() != nil {
			return wire.ErrDamaged
		}
	}
	return nil
}

// place is where a session's own store has some contents.
type place struct{ offset, size int64 }

// ownFile is the offset of contents that are a file in largeDir, named by their digest.
const ownFile = -1

// decoder decodes the records that have versions in them.
type decoder struct {
	// places, unless nil, collects where the stored ones are.
	places map[store.Digest][]place
}

func (d decoder) version(r *wire.Reader) versions.Version {
	const hasSameAs = 1 << 16
	v := versions.Version{Type: tree.Type(r.Int())}
	if v.Type == tree.Absent {
		return v
	}
	mode := r.Int()
	v.Mode = uint16(mode)
	if mode&hasSameAs != 0 {
		v.SameAs = r.String()
	}
	if !v.HasContents() {
		return v
	}
	v.Size, v.Modified, v.GitIndexHash = r.Int(), r.Int(), uint64(r.Int())
	at := place{r.Int(), v.Size}
	copy(v.Digest[:], r.Bytes())
	v.InStore = at.offset != 0
	if v.InStore && d.places != nil && !slices.Contains(d.places[v.Digest], at) {
		d.places[v.Digest] = append(d.places[v.Digest], at)
	}
	return v
}

func decodeStamp(r *wire.Reader) tree.Stamp {
	return tree.Stamp{Inode: uint64(r.Int()), Size: r.Int(), Modified: r.Int(), StatusChange: r.Int()}
}

func (d decoder) base(r *wire.Reader) ledger.Base {
	return ledger.Base{Version: d.version(r), Stamp: decodeStamp(r), Unsure: r.Bool()}
}

func (d decoder) track(r *wire.Reader) *ledger.Track {
	track := &ledger.Track{Path: r.String(), Class: ledger.Class(r.Int()), Risk: r.String(), Base: d.base(r)}
	for range r.Len() {
		step := int(r.Int()) // negative for a revision that clashes
		track.Revisions = append(track.Revisions, ledger.Revision{Step: max(step, -step), Version: d.version(r), Clashes: step < 0})
	}
	if len(track.Revisions) == 0 {
		r.Fail()
	}
	return track
}

func (d decoder) batch(r *wire.Reader) ledger.Batch {
	batch := ledger.Batch{Header: ledger.Header{LastStep: int(r.Int()), Committed: int(r.Int()), Operations: int(r.Int()), Checkout: decodeCheckout(r)}}
	for range r.Len() {
		batch.Steps = append(batch.Steps, ledger.Step{Number: int(r.Int()), Label: r.String(), Time: time.Unix(0, r.Int()), Overlapped: r.Bool()})
	}
	for range r.Len() {
		batch.Tracks = append(batch.Tracks, d.track(r))
	}
	return batch
}

func decodeCheckout(r *wire.Reader) *gitrepo.State {
	if !r.Bool() {
		return nil
	}
	r.Len() // of the five strings
	checkout := &gitrepo.State{
		Head: r.String(), Commit: r.String(), GitPrefix: r.String(), CommonPrefix: r.String(), Reftable: r.String(),
		Refs: map[string]string{}, Loose: map[string]string{},
	}
	r.Int() // unused
	for _, refs := range []map[string]string{checkout.Refs, checkout.Loose} {
		for range r.Len() {
			name := r.String()
			refs[name] = r.String()
		}
	}
	return checkout
}

func (d decoder) readLedger(path string) (batches []ledger.Batch, torn bool, err error) {
	file, err := readOld(path, ledger.FileName)
	if err != nil {
		return nil, false, err
	}
	if errors.Is(file.end, wire.ErrDamaged) {
		return nil, false, file.end
	}
	for _, frame := range file.frames {
		batches = append(batches, d.batch(frame))
	}
	return batches, file.end != nil, file.check()
}

func (d decoder) readUndo(path string) (*ledger.Operation, error) {
	file, err := readOld(path, undoDir)
	if err != nil {
		return nil, err
	}
	r := file.frames[0]
	operation := &ledger.Operation{OperationHeader: ledger.OperationHeader{Kind: r.String(), Time: time.Now(), SetAside: r.Strings()}, Before: d.batch(r)}
	for range r.Len() {
		operation.Written = append(operation.Written, ledger.Replacement{Path: r.String(), Before: d.version(r), After: d.version(r)})
	}
	for r.More() { // each ownership follows the index of its write
		i := r.Int()
		if i < 0 || i >= int64(len(operation.Written)) {
			return nil, wire.ErrDamaged
		}
		operation.Written[i].Ownership = &tree.Ownership{UID: uint32(r.Int()), GID: uint32(r.Int()), Attributes: r.Strings()}
	}
	return operation, file.check()
}

func (d decoder) readIndex(path string) ([]manifest.Frame, error) {
	file, err := readOld(path, indexFile)
	if err != nil {
		return nil, err
	}
	entry := func(r *wire.Reader) *manifest.Entry {
		return &manifest.Entry{Held: d.base(r), Staged: decodeStamp(r), Hides: r.Bool(), Racy: r.Bool()}
	}
	r := file.frames[0]
	whole, edits := manifest.Frame{Boot: r.String()}, manifest.Frame{}
	for range r.Len() {
		whole.Entries = append(whole.Entries, manifest.PathEntry{Path: r.String(), Entry: entry(r)})
	}
	for _, r := range file.frames[1:] {
		for r.More() {
			edit := manifest.PathEntry{Path: r.String()}
			if r.Bool() {
				edit.Entry = entry(r)
				edit.Entry.UpdatedBeforeKill = r.Bool()
			}
			edits.Entries = append(edits.Entries, edit)
		}
	}
	return []manifest.Frame{whole, edits}, file.check()
}

func decodeJournal(r *wire.Reader) *journal.Intent {
	record := &journal.Intent{Session: r.String(), Planned: r.Int(), Built: r.Int()}
	stat := func() tree.Stat {
		return tree.Stat{Stamp: decodeStamp(r), Type: tree.Type(r.Int()), Mode: uint16(r.Int())}
	}
	for range r.Len() {
		record.Swaps = append(record.Swaps, &journal.Swap{Path: r.String(), Name: r.String(), Old: stat(), New: stat()})
	}
	for range r.Len() {
		record.Modes = append(record.Modes, journal.ModeChange{Path: r.String(), Before: uint16(r.Int()), After: uint16(r.Int()), Unlock: r.Bool()})
	}
	if r.More() {
		record.Checkouts, record.RefreshName = r.Strings(), r.String()
	}
	return record
}
