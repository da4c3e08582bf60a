package manifest

import (
	"errors"
	"io/fs"
	"os"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/wire"
)

const fileName = "index"

// load takes a file that cannot be read for an empty one.
func (m *Manifest) load() {
	m.entries = map[string]*Entry{}
	r, edits, err := wire.ReadFrames(m.path, fileName)
	if err != nil {
		m.dirty = !errors.Is(err, fs.ErrNotExist)
		return
	}
	rebooted := r.String() != tree.BootID()
	all := make([]Entry, r.Len())
	m.entries, m.dirty, m.hasFile = make(map[string]*Entry, len(all)), rebooted || len(edits) > 0, true
	for i := range all {
		path := r.String()
		all[i] = decodeEntry(r, rebooted)
		m.entries[path] = &all[i]
	}
	if r.Err() != nil {
		clear(m.entries)
		return
	}
	for _, r := range edits {
		for r.More() {
			if path := r.String(); r.Bool() {
				entry := decodeEntry(r, rebooted)
				entry.Updated = r.Bool()
				m.entries[path] = &entry
			} else {
				delete(m.entries, path)
			}
		}
	}
}

func decodeEntry(r *wire.Reader, stale bool) Entry {
	return Entry{Base: ledger.DecodeBase(r), Staged: versions.DecodeStamp(r), Hides: r.Bool(), Racy: r.Bool(), Stale: stale}
}

func (e *Entry) encode(w *wire.Writer) {
	e.EncodeBase(w)
	versions.EncodeStamp(w, e.Staged)
	w.Bool(e.Hides)
	w.Bool(e.Racy)
}

// FileExists reports whether a manifest has been saved.
func (m *Manifest) FileExists() bool {
	_, err := os.Lstat(m.path)
	return err == nil
}

// RemoveFile removes the saved manifest, if there is one.
func (m *Manifest) RemoveFile() error {
	if err := os.Remove(m.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// NeedsSaving reports whether Save has anything to do.
func (m *Manifest) NeedsSaving() bool { return m.dirty }

// Save writes the manifest whole. An empty one has no file.
func (m *Manifest) Save() error {
	if !m.dirty {
		return nil
	}
	err := m.write()
	m.dirty = err != nil
	m.hasFile = err == nil && len(m.entries) > 0
	return err
}

func (m *Manifest) write() error {
	if len(m.entries) == 0 {
		return m.RemoveFile()
	}
	w := wire.Writer{Data: make([]byte, 0, 180*len(m.entries))}
	w.String(tree.BootID())
	w.Len(len(m.entries))
	for path, entry := range m.entries {
		w.String(path)
		entry.encode(&w)
	}
	return wire.WriteFile(m.path, fileName, w.Data)
}

// TrackEdits starts noting which entries change, for AppendEdits.
func (m *Manifest) TrackEdits() { m.edited = map[string]bool{} }

// AppendEdits adds the changed entries to the file, which is cheaper than Save and is not durable.
// updated gives their Updated field. If there is no file to add to, it calls save first.
func (m *Manifest) AppendEdits(save func() error, updated func(path string) bool) error {
	if len(m.edited) == 0 {
		return nil
	}
	if !m.hasFile {
		m.dirty = true
		if err := save(); err != nil {
			return err
		}
	}
	var w wire.Writer
	for path := range m.edited {
		entry := m.entries[path]
		w.String(path)
		w.Bool(entry != nil)
		if entry != nil {
			entry.encode(&w)
			w.Bool(updated(path))
		}
	}
	if m.hasFile {
		if err := wire.AppendFrame(m.path, w.Data); err != nil {
			m.hasFile = false // what follows a torn frame is not read, so the file has to be written again
			return err
		}
	}
	clear(m.edited)
	return nil
}
