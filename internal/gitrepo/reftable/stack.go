// Package reftable reads and extends the stacks of tables in which git can keep
// refs and their logs. The format is that of git's technical/reftable document.
//
// A stack is a directory with a file that lists its tables, oldest first. A
// table never changes, and its records hide those of older tables. Git adds one
// for each transaction and often compacts several into one, so only the
// Contents of two stacks can be compared, and never their files.
//
// Load and NewStack read a stack, Merge combines the Contents of two against
// their base, and Stack.Extend returns the tables that store the result. The
// package does no I/O, and treats every table as untrusted.
package reftable

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// The names of a stack's directory in a git directory, and of the list in it.
const (
	Dir      = "reftable"
	ListName = "tables.list"
)

// MaxSize bounds a stack's files, and also what they expand to.
const MaxSize = 256 << 20

// Ref is the value of a ref. The zero Ref is one that does not exist.
type Ref struct {
	ID     string // in hex
	Peeled string // what ID leads to, if it is an annotated tag
	Target string // in place of ID, for a symbolic ref
}

// Same reports whether two values mean the same.
func (r Ref) Same(other Ref) bool { return r.ID == other.ID && r.Target == other.Target }

// LogEntry is one move of a ref.
type LogEntry struct {
	Old, New    string // in hex; all zeros where the ref did not exist
	Name, Email string
	Time        uint64
	Zone        int16
	Message     string
}

// Contents is what a stack says, whatever its files.
type Contents struct {
	Refs map[string]Ref
	Logs map[string][]LogEntry // oldest first
}

// View gives the contents to read.
func (c Contents) View() View {
	return View{c.Refs, func(ref string) []LogEntry { return c.Logs[ref] }}
}

// View is Contents whose logs are read only if they are wanted. It must not be changed.
type View struct {
	Refs map[string]Ref
	Log  func(ref string) []LogEntry
}

// File is a table.
type File struct {
	Name string
	Data []byte
}

// Stack is a stack at one moment. It must not be changed.
type Stack struct {
	Files []File
	Refs  map[string]Ref

	deleted    map[string]bool // the refs whose last record is a deletion
	nextUpdate uint64
	idSize     int
	logs       func() (map[string][]logRecord, error) // lazy: most readers need no logs
}

// Names gives the tables that a list names.
func Names(list []byte) ([]string, error) {
	const maxTables = 1 << 14
	var names []string
	for line := range strings.Lines(string(list)) {
		name := strings.TrimSuffix(line, "\n")
		if name == "" {
			continue
		}
		if !IsTableName(name) || len(names) == maxTables {
			return nil, errors.New(ListName + " is damaged")
		}
		names = append(names, name)
	}
	return names, nil
}

// IsTableName reports whether a file of this name in a stack's directory is a table.
func IsTableName(name string) bool {
	isForbidden := func(r rune) bool { return r <= ' ' || r > '~' || r == '/' }
	return (strings.HasSuffix(name, ".ref") || strings.HasSuffix(name, ".log")) && !strings.ContainsFunc(name, isForbidden)
}

// List returns the contents of the list file for a stack of these tables.
func List(files []File) []byte {
	list := []byte{}
	for _, file := range files {
		list = append(append(list, file.Name...), '\n')
	}
	return list
}

// Load reads the tables that a list names.
func Load(list []byte, read func(name string) ([]byte, error)) ([]File, error) {
	names, err := Names(list)
	files, size := make([]File, len(names)), 0
	for i, name := range names {
		data, err := read(name)
		if err != nil {
			return nil, err
		}
		if size += len(data); size > MaxSize {
			return nil, errTooLarge
		}
		files[i] = File{name, data}
	}
	return files, err
}

// NewStack reads the refs in tables, of which the oldest comes first.
func NewStack(files []File) (*Stack, error) {
	s := &Stack{Files: files, Refs: map[string]Ref{}, deleted: map[string]bool{}, nextUpdate: 1}
	tables, budget := make([]table, len(files)), MaxSize
	for i, file := range files {
		var err error
		if tables[i], err = parseTable(file.Data, &budget); err == nil {
			err = tables[i].applyRefs(s.Refs)
		}
		if err != nil {
			return nil, fmt.Errorf("the table %s %w", file.Name, err)
		}
		s.idSize = tables[i].idSize
		s.nextUpdate = max(s.nextUpdate, tables[i].maxUpdate+1)
	}
	for name, ref := range s.Refs {
		if ref == (Ref{}) {
			delete(s.Refs, name)
			s.deleted[name] = true
		}
	}
	s.logs = sync.OnceValues(func() (map[string][]logRecord, error) { return readLogs(files, tables) })
	return s, nil
}

func readLogs(files []File, tables []table) (map[string][]logRecord, error) {
	entries := map[logKey]LogEntry{}
	for i, t := range tables {
		if err := t.applyLogs(entries); err != nil {
			return nil, fmt.Errorf("the table %s %w", files[i].Name, err)
		}
	}
	logs := map[string][]logRecord{}
	for _, key := range slices.Backward(slices.SortedFunc(maps.Keys(entries), compareLogKeys)) {
		logs[key.ref] = append(logs[key.ref], logRecord{key, entries[key]})
	}
	return logs, nil
}

// IDSize is the size in bytes of the object IDs in the stack's last table.
func (s *Stack) IDSize() int { return s.idSize }

// View returns the stack's refs and logs. Damaged logs read as empty; Contents reports the error.
func (s *Stack) View() View { return View{s.Refs, s.log} }

func (s *Stack) log(ref string) []LogEntry {
	logs, _ := s.logs()
	entries := make([]LogEntry, len(logs[ref]))
	for i, record := range logs[ref] {
		entries[i] = record.entry
	}
	return entries
}

// Contents gives a copy of the refs and logs, which the caller may change.
func (s *Stack) Contents() (Contents, error) {
	logs, err := s.logs()
	contents := Contents{maps.Clone(s.Refs), make(map[string][]LogEntry, len(logs))}
	for ref := range logs {
		contents.Logs[ref] = s.log(ref)
	}
	return contents, err
}

// unionOfKeys lists in order the keys that any of the maps has.
func unionOfKeys[V any](all ...map[string]V) []string {
	var keys []string
	for _, m := range all {
		keys = slices.AppendSeq(keys, maps.Keys(m))
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}
