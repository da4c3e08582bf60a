package ledger

import (
	"maps"
	"slices"
	"time"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/wire"
)

func (b Base) EncodeBase(w *wire.Writer) {
	b.Version.Encode(w)
	versions.EncodeStamp(w, b.Stamp)
	w.Bool(b.Unsure)
}

// DecodeBase reads what EncodeBase wrote.
func DecodeBase(r *wire.Reader) Base {
	return Base{versions.Decode(r), versions.DecodeStamp(r), r.Bool()}
}

func (t *Track) encode(w *wire.Writer) {
	w.String(t.Path)
	w.Int(int64(t.Class))
	w.String(t.Risk)
	t.Base.EncodeBase(w)
	w.Len(len(t.Revisions))
	for _, revision := range t.Revisions {
		if revision.Clashes {
			revision.Step = -revision.Step
		}
		w.Len(revision.Step)
		revision.Encode(w)
	}
}

func decodeTrack(r *wire.Reader) *Track {
	t := &Track{Path: r.String(), Class: Class(r.Int()), Risk: r.String(), Base: DecodeBase(r)}
	t.Revisions = make([]Revision, r.Len())
	for i := range t.Revisions {
		step := int(r.Int()) // negative for one that clashes
		t.Revisions[i] = Revision{max(step, -step), versions.Decode(r), step < 0}
	}
	if len(t.Revisions) == 0 {
		r.Fail()
	}
	return t
}

// batch is the unit of storage: some steps and tracks, and the ledger's counters.
type batch struct {
	Header

	steps  []Step
	tracks []*Track
}

func (b *batch) encode(w *wire.Writer) {
	w.Len(b.LastStep)
	w.Len(b.Committed)
	w.Len(b.Operations)
	encodeCheckout(w, b.Checkout)
	w.Len(len(b.steps))
	for _, step := range b.steps {
		w.Len(step.Number)
		w.String(step.Label)
		w.Int(step.Time.UnixNano())
		w.Bool(step.Overlapped)
	}
	w.Len(len(b.tracks))
	w.Data = slices.Grow(w.Data, 160*len(b.tracks))
	for _, track := range b.tracks {
		track.encode(w)
	}
}

func decodeBatch(r *wire.Reader) batch {
	b := batch{Header: Header{int(r.Int()), int(r.Int()), int(r.Int()), decodeCheckout(r)}}
	for range r.Len() {
		b.steps = append(b.steps, Step{int(r.Int()), r.String(), time.Unix(0, r.Int()), r.Bool()})
	}
	b.tracks = make([]*Track, r.Len())
	for i := range b.tracks {
		b.tracks[i] = decodeTrack(r)
	}
	return b
}

func encodeCheckout(w *wire.Writer, state *gitrepo.State) {
	w.Bool(state != nil)
	if state == nil {
		return
	}
	w.Strings([]string{state.Head, state.Commit, state.GitPrefix, state.CommonPrefix, state.Reftable})
	w.Int(0) // unused, but part of the format
	for _, refs := range []map[string]string{state.Refs, state.Loose} {
		w.Len(len(refs))
		for _, name := range slices.Sorted(maps.Keys(refs)) {
			w.String(name)
			w.String(refs[name])
		}
	}
}

func decodeCheckout(r *wire.Reader) *gitrepo.State {
	if !r.Bool() {
		return nil
	}
	r.Len()
	state := &gitrepo.State{
		Head: r.String(), Commit: r.String(), GitPrefix: r.String(), CommonPrefix: r.String(), Reftable: r.String(),
		Refs: map[string]string{}, Loose: map[string]string{},
	}
	r.Int()
	for _, refs := range []map[string]string{state.Refs, state.Loose} {
		for range r.Len() {
			name := r.String()
			refs[name] = r.String()
		}
	}
	return state
}
