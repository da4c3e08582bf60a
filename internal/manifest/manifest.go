package manifest

import (
	"iter"
	"maps"
	"path/filepath"
	"sync"
)

// Manifest is the entries of one stage, by path. Its file is read on first use, since a review needs none of it.
// Several goroutines may call Get at once.
type Manifest struct {
	// OnSet, if set, hears of each call of Set.
	OnSet func(path string)

	path    string
	loading sync.Once
	entries map[string]*Entry // nil until it is loaded

	dirty   bool            // the file is out of date
	hasFile bool            // and can be appended to
	edited  map[string]bool // after TrackEdits, the paths that AppendEdits has yet to store
	scans   uint32
}

// Open returns the manifest in a session's directory.
func Open(dir string) *Manifest { return &Manifest{path: filepath.Join(dir, FileName)} }

func (m *Manifest) loaded() map[string]*Entry {
	m.loading.Do(m.load)
	return m.entries
}

// Get returns the entry at path, or nil. Whoever changes a stored field of it calls Touch.
func (m *Manifest) Get(path string) *Entry { return m.loaded()[path] }

// GetBytes is Get for a walk, which must not make a string of every path.
func (m *Manifest) GetBytes(path []byte) *Entry { return m.loaded()[string(path)] }

// All gives every entry, in no order.
func (m *Manifest) All() iter.Seq2[string, *Entry] { return maps.All(m.loaded()) }

// Len is the number of entries.
func (m *Manifest) Len() int { return len(m.loaded()) }

// Set adds or replaces an entry.
func (m *Manifest) Set(path string, entry Entry) {
	m.loaded()[path] = &entry
	m.Touch(path)
	if m.OnSet != nil {
		m.OnSet(path)
	}
}

// Remove removes an entry, if there is one.
func (m *Manifest) Remove(path string) {
	if m.Get(path) != nil {
		delete(m.entries, path)
		m.Touch(path)
	}
}

// RemoveFunc removes the chosen entries from the manifest of an idle stage.
func (m *Manifest) RemoveFunc(chosen func(*Entry) bool) {
	maps.DeleteFunc(m.loaded(), func(_ string, entry *Entry) bool { return chosen(entry) })
	m.dirty = true
}

// Touch says that the entry at path has changed.
func (m *Manifest) Touch(path string) {
	m.loaded()
	m.dirty = true
	if m.edited != nil {
		m.edited[path] = true
	}
}

// Inodes returns the inodes of the staged files.
func (m *Manifest) Inodes() map[uint64]bool {
	inodes := make(map[uint64]bool, m.Len())
	for _, entry := range m.entries {
		inodes[entry.Staged.Inode] = true
	}
	return inodes
}

// BeginScan starts a walk that finds the entries which are gone: those that it does not MarkSeen.
func (m *Manifest) BeginScan() { m.scans++ }

// MarkSeen says that the present scan has met an entry.
func (m *Manifest) MarkSeen(entry *Entry) { entry.scan = m.scans }

// WasSeen reports whether the present scan has met an entry.
func (m *Manifest) WasSeen(entry *Entry) bool { return entry.scan == m.scans }
