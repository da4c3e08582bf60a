package history

import (
	"maps"
	"slices"
	"time"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/wire"
)

// Step is one command's changes.
type Step struct {
	Number     int
	Label      string // from the sandbox
	Time       time.Time
	Overlapped bool // another command was running, and may have made some of them
}

// Class says which commits take a path. The numbers are stored.
type Class uint8

// The classes.
const (
	Project Class = iota // a plain commit
	Outside              // --all, or by name
	Scratch              // by name only; never in the ledger
)

// Base is what the sandbox saw at a path before it changed it.
type Base struct {
	Version
	// Stamp, unless zero, is the host's when it held this version. Once a
	// commit has taken the earlier links, only its StatusChange is left.
	Stamp tree.Stamp
	// Unsure says that the host changed the path during the step, so that the
	// sandbox may have started from an earlier version, of which there is no copy.
	Unsure bool
}

// Link is the version that one step left.
type Link struct {
	Step int
	Version
	// Clashes says that the version comes from an older base than its track's,
	// and could not take the edits that the host made in between.
	Clashes bool
}

// Track is a path's chain of pending versions, oldest first and never empty.
type Track struct {
	Path  string
	Class Class
	Risk  string // what the policy said of the path when it was written
	Base  Base
	Links []Link
}

// Head is the latest version.
func (t *Track) Head() Version { return t.Links[len(t.Links)-1].Version }

// Differs reports whether the chain ends anywhere but where it began.
func (t *Track) Differs() bool { return t != nil && !t.Head().Equal(t.Base.Version) }

// Count is the number of links up to and including step.
func (t *Track) Count(step int) int {
	n := len(t.Links)
	for n > 0 && t.Links[n-1].Step > step {
		n--
	}
	return n
}

// At is the version after step.
func (t *Track) At(step int) Version {
	if n := t.Count(step); n > 0 {
		return t.Links[n-1].Version
	}
	return t.Base.Version
}

// ClashesAt reports whether the version after step is one that Clashes.
func (t *Track) ClashesAt(step int) bool {
	n := t.Count(step)
	return n > 0 && t.Links[n-1].Clashes
}

// BaseAt is the base of the version after step.
func (t *Track) BaseAt(step int) Base {
	base := t.Base
	base.Unsure = base.Unsure || t.ClashesAt(step)
	return base
}

// withUnsureBase returns a copy of the track that a commit takes for a conflict.
func (t *Track) withUnsureBase() *Track {
	unsure := *t
	unsure.Base.Unsure, unsure.Links = true, slices.Clone(t.Links)
	return &unsure
}

func (b Base) encode(w *wire.Writer) {
	b.Version.encode(w)
	EncodeStamp(w, b.Stamp)
	w.Bool(b.Unsure)
}

func decodeBase(r *wire.Reader) Base { return Base{decodeVersion(r), DecodeStamp(r), r.Bool()} }

func (t *Track) encode(w *wire.Writer) {
	w.String(t.Path)
	w.Int(int64(t.Class))
	w.String(t.Risk)
	t.Base.encode(w)
	w.Len(len(t.Links))
	for _, link := range t.Links {
		if link.Clashes {
			link.Step = -link.Step
		}
		w.Len(link.Step)
		link.encode(w)
	}
}

func decodeTrack(r *wire.Reader) *Track {
	t := &Track{Path: r.String(), Class: Class(r.Int()), Risk: r.String(), Base: decodeBase(r)}
	t.Links = make([]Link, r.Len())
	for i := range t.Links {
		step := int(r.Int()) // negative for one that clashes
		t.Links[i] = Link{max(step, -step), decodeVersion(r), step < 0}
	}
	if len(t.Links) == 0 {
		r.Fail()
	}
	return t
}

// batch is the unit of storage: some steps and tracks, and the ledger's counters.
type batch struct {
	LastStep  int // the highest number ever given
	Committed int // the highest step of which anything was committed
	Actions   int // how many can be undone
	// Checkout is where the project's refs stood when the sandbox took its files.
	Checkout *gitrepo.State

	steps  []Step
	tracks []*Track
}

func (b *batch) encode(w *wire.Writer) {
	w.Len(b.LastStep)
	w.Len(b.Committed)
	w.Len(b.Actions)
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
	b := batch{LastStep: int(r.Int()), Committed: int(r.Int()), Actions: int(r.Int()), Checkout: decodeCheckout(r)}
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
