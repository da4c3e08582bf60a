package manifest

import (
	"errors"
	"io/fs"
	"os"

	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/wire"
)

// FileName is that of the manifest in a session's directory. The file is one Frame with
// every entry, and then those that a live session has appended.
const FileName = "manifest"

// Frame is the unit in which a manifest is stored.
type Frame struct {
	Boot    string // in the first frame: the run of the machine in which the stage was written
	Entries []PathEntry
}

// PathEntry is an entry with its path. A nil Entry removes the path.
type PathEntry struct {
	Path  string
	Entry *Entry
}

// Fields describes how a Frame is stored.
func (f *Frame) Fields(c *wire.Codec) {
	c.String(1, &f.Boot)
	wire.List(c, 2, &f.Entries, func(p *PathEntry, c *wire.Codec) {
		c.String(1, &p.Path)
		wire.Optional(c, 2, &p.Entry, (*Entry).fields)
	})
}

func (e *Entry) fields(c *wire.Codec) {
	c.Record(1, e.BaseFields)
	versions.StampField(c, 2, &e.Staged)
	c.Bool(3, &e.Hides)
	c.Bool(4, &e.Racy)
	c.Bool(5, &e.UpdatedBeforeKill)
}

// load takes a file that cannot be read for an empty one.
func (m *Manifest) load() {
	m.entries = map[string]*Entry{}
	payloads, err := wire.ReadFrames(m.path, FileName)
	if err != nil {
		m.dirty = !errors.Is(err, fs.ErrNotExist)
		return
	}
	rebooted := false
	for i, payload := range payloads {
		var frame Frame
		if wire.Unmarshal(payload, frame.Fields) != nil {
			break
		}
		if i == 0 {
			rebooted = frame.Boot != tree.BootID()
			m.entries = make(map[string]*Entry, len(frame.Entries))
		}
		for _, p := range frame.Entries {
			if p.Entry == nil {
				delete(m.entries, p.Path)
				continue
			}
			p.Entry.Stale = rebooted
			p.Entry.UpdatedBeforeKill = p.Entry.UpdatedBeforeKill && i > 0 // it is about the sandbox that appended the frame
			m.entries[p.Path] = p.Entry
		}
	}
	m.dirty, m.hasFile = rebooted || len(payloads) > 1, true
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
	const perEntry = 200
	if len(m.entries) == 0 {
		return m.RemoveFile()
	}
	frame := Frame{tree.BootID(), make([]PathEntry, 0, len(m.entries))}
	for path, entry := range m.entries {
		frame.Entries = append(frame.Entries, PathEntry{path, entry})
	}
	return wire.WriteFile(m.path, FileName, wire.AppendRecord(make([]byte, 0, perEntry*len(m.entries)), frame.Fields))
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
	var frame Frame
	for path := range m.edited {
		entry := m.entries[path]
		if entry != nil {
			entry.UpdatedBeforeKill = updated(path)
		}
		frame.Entries = append(frame.Entries, PathEntry{path, entry})
	}
	if m.hasFile {
		if err := wire.AppendFrame(m.path, wire.Marshal(frame.Fields)); err != nil {
			m.hasFile = false // what follows a torn frame is not read, so the file has to be written again
			return err
		}
	}
	clear(m.edited)
	return nil
}
