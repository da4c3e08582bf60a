package history

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/wire"
)

const indexName = "index"

// held is what the stage shows at a path where it does not show the host's own file.
type held struct {
	Base
	staged  tree.Stamp // of the stage's entry; zero for a deletion
	hides   bool       // what the host has below this path
	racy    bool       // written so lately that a second write could leave the stamp as it is
	stale   bool       // not to be trusted: the stage must be written again
	early   bool       // read while its writer was running, perhaps through a mapping
	updated bool       // as stored while a sandbox ran: it had been given a newer version of the host's
	scan    uint32     // the last scan that saw it
}

// fromHost reports whether the entry is a version that the host had.
func (h *held) fromHost() bool { return h.Stamp != tree.Stamp{} }

// shows reports whether the entry is a pending version, which may have been made older since it was staged.
func (h *held) shows(version Version) bool { return h.Equal(version) && h.Modified <= version.Modified }

// index spares a recording from reading the files that have not changed.
// The ledger is the truth: without an index everything is read again.
type index struct {
	entries map[string]*held
	dirty   bool
	stored  bool            // it has a file
	edited  map[string]bool // in a live stage, the paths that appendEdits has yet to store
}

func loadIndex(dir string) (*index, error) {
	x := &index{entries: map[string]*held{}}
	r, edits, err := wire.ReadFrames(filepath.Join(dir, indexName), indexName)
	if errors.Is(err, wire.ErrNewer) {
		return nil, err
	} else if err != nil {
		x.dirty = !errors.Is(err, fs.ErrNotExist)
		return x, nil
	}
	// The stage is never synced, so after a reboot it is rebuilt from the history.
	rebooted := r.String() != tree.BootID()
	all := make([]held, r.Len())
	x.entries, x.dirty, x.stored = make(map[string]*held, len(all)), rebooted || len(edits) > 0, true
	for i := range all {
		path := r.String()
		all[i] = decodeHeld(r, rebooted)
		x.entries[path] = &all[i]
	}
	if r.Err() != nil {
		clear(x.entries)
		return x, nil
	}
	for _, r := range edits {
		for r.More() {
			if path := r.String(); r.Bool() {
				entry := decodeHeld(r, rebooted)
				entry.updated = r.Bool()
				x.entries[path] = &entry
			} else {
				delete(x.entries, path)
			}
		}
	}
	return x, nil
}

func decodeHeld(r *wire.Reader, stale bool) held {
	return held{Base: decodeBase(r), staged: DecodeStamp(r), hides: r.Bool(), racy: r.Bool(), stale: stale}
}

func (h *held) encode(w *wire.Writer) {
	h.Base.encode(w)
	EncodeStamp(w, h.staged)
	w.Bool(h.hides)
	w.Bool(h.racy)
}

func (x *index) set(path string, entry held) {
	x.entries[path] = &entry
	x.touch(path)
}

func (x *index) remove(path string) {
	if x.entries[path] != nil {
		delete(x.entries, path)
		x.touch(path)
	}
}

// touch follows a change to a path's entry.
func (x *index) touch(path string) {
	if x.dirty = true; x.edited != nil {
		x.edited[path] = true
	}
}

// appendEdits adds the edited entries to the index's file.
func (x *index) appendEdits(dir string, updated func(path string) bool) error {
	var w wire.Writer
	for path := range x.edited {
		entry := x.entries[path]
		w.String(path)
		if w.Bool(entry != nil); entry != nil {
			entry.encode(&w)
			w.Bool(updated(path))
		}
	}
	if x.stored && len(w.Data) > 0 {
		if err := wire.AppendFrame(filepath.Join(dir, indexName), w.Data); err != nil {
			x.stored = false // what follows a torn frame is not read, so the file has to be written again
			return err
		}
	}
	clear(x.edited)
	return nil
}

func (x *index) inodes() map[uint64]bool {
	inodes := make(map[uint64]bool, len(x.entries))
	for _, entry := range x.entries {
		inodes[entry.staged.Inode] = true
	}
	return inodes
}

func (x *index) save(dir string) error {
	if !x.dirty {
		return nil
	}
	err := x.write(filepath.Join(dir, indexName))
	x.dirty, x.stored = err != nil, err == nil && len(x.entries) > 0
	return err
}

func (x *index) write(path string) error {
	if len(x.entries) == 0 {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	w := wire.Writer{Data: make([]byte, 0, 180*len(x.entries))}
	w.String(tree.BootID())
	w.Len(len(x.entries))
	for path, entry := range x.entries {
		w.String(path)
		entry.encode(&w)
	}
	return wire.WriteFile(path, indexName, w.Data)
}
