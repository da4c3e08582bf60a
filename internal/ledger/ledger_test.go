package ledger

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/wire"
)

// testLedger is a ledger whose versions are written as words: "-" for an
// absent path, "dir" for a directory, and else the contents of a file.
type testLedger struct {
	*Ledger
	t *testing.T
	// host is the base of each path's first change. A path that it lacks is new.
	host map[string]string
}

// changes are the versions that one step leaves, by path.
type changes map[string]string

func newTestLedger(t *testing.T, host changes) *testLedger {
	l := &testLedger{t: t, host: host}
	l.open(t.TempDir())
	return l
}

func (l *testLedger) check(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

// open reads the ledger as another process would.
func (l *testLedger) open(dir string) {
	ledger, err := Open(dirsIn(dir))
	l.check(err)
	l.t.Cleanup(ledger.Close)
	l.Ledger = ledger
}

func (l *testLedger) version(word string) versions.Version {
	switch word {
	case "-", "":
		return versions.Version{}
	case "dir":
		return versions.Version{Type: tree.Dir, Mode: 0o755}
	}
	version, err := l.Store.AddFile("/file", 0o644, []byte(strings.ReplaceAll(word, ",", "\n")))
	l.check(errors.Join(err, l.Store.Flush()))
	return version
}

func (l *testLedger) word(version versions.Version) string {
	switch version.Type {
	case tree.Absent:
		return "-"
	case tree.Dir:
		return "dir"
	}
	data, err := l.Store.Bytes(version)
	l.check(err)
	return strings.ReplaceAll(string(data), "\n", ",")
}

// record adds a step, or amends the last one.
func (l *testLedger) record(step int, changed changes) {
	var tracks []*Track
	for path, word := range changed {
		base := Base{Version: l.version(l.host[path])}
		if known := l.Tracks[path]; known != nil {
			base = known.Base
		}
		tracks = append(tracks, &Track{Path: path, Base: base, Revisions: []Revision{{Step: step, Version: l.version(word)}}})
	}
	l.check(l.Append(Step{Number: step, Label: fmt.Sprint("step ", step)}, tracks, nil))
}

// act takes versions out of each track, and stores that as an operation.
func (l *testLedger) act(kind string, take func(*Transaction, *Track)) {
	transaction := l.Begin(kind)
	for _, track := range l.Sorted() {
		take(transaction, track)
	}
	l.check(transaction.End())
	l.check(l.Save())
}

func (l *testLedger) commitUpTo(step int) {
	l.act(Commit, func(transaction *Transaction, track *Track) { transaction.CommitUpTo(track, step) })
}

func (l *testLedger) rewindTo(step int) {
	l.act(Rewind, func(transaction *Transaction, track *Track) { transaction.DropAfter(track, step) })
}

func (l *testLedger) undo() {
	operation, err := l.LastOperation()
	l.check(err)
	l.check(l.Undo(operation))
	l.check(l.Save())
}

// String gives each track as its path, its base, and step:version for each step. A "!" marks a clash.
func (l *testLedger) String() string {
	var lines []string
	for _, track := range l.Sorted() {
		line := track.Path + " " + l.word(track.Base.Version)
		for _, revision := range track.Revisions {
			line += fmt.Sprintf(" %d:%s", revision.Step, l.word(revision.Version))
			if revision.Clashes {
				line += "!"
			}
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "; ")
}

// want checks the ledger in memory, and then the one on disk.
func (l *testLedger) want(tracks string) {
	l.t.Helper()
	if got := l.String(); got != tracks {
		l.t.Fatalf("the ledger has %q, want %q", got, tracks)
	}
	l.open(l.Dir())
	if got := l.String(); got != tracks {
		l.t.Fatalf("read again, the ledger has %q, want %q", got, tracks)
	}
}

func TestRecording(t *testing.T) {
	type step struct {
		number  int
		changed changes
	}
	for _, test := range []struct {
		name  string
		steps []step
		want  string
	}{
		{"each step adds a version", []step{{1, changes{"/a": "one"}}, {2, changes{"/a": "two", "/b": "new"}}}, "/a old 1:one 2:two; /b - 2:new"},
		{"amending a step replaces its version", []step{{1, changes{"/a": "one"}}, {1, changes{"/a": "two"}}}, "/a old 1:two"},
		{"amending a step keeps its other paths", []step{{1, changes{"/a": "one"}}, {1, changes{"/b": "new"}}}, "/a old 1:one; /b - 1:new"},
		{"a step that takes its own change back leaves nothing", []step{{1, changes{"/a": "one"}}, {1, changes{"/a": "old"}}}, ""},
		{"a later step that takes it back is a version", []step{{1, changes{"/a": "one"}}, {2, changes{"/a": "old"}}}, "/a old 1:one 2:old"},
		{"amending back to the step before", []step{{1, changes{"/a": "one"}}, {2, changes{"/a": "-"}}, {2, changes{"/a": "one"}}}, "/a old 1:one"},
		{"a directory comes before its contents", []step{{1, changes{"/d.txt": "x", "/d/f": "y", "/d": "dir"}}}, "/d - 1:dir; /d/f - 1:y; /d.txt - 1:x"},
	} {
		t.Run(test.name, func(t *testing.T) {
			l := newTestLedger(t, changes{"/a": "old"})
			for _, step := range test.steps {
				l.record(step.number, step.changed)
			}
			l.want(test.want)
			if last := test.steps[len(test.steps)-1].number; l.LastStep != last {
				t.Errorf("the last step is %d, want %d", l.LastStep, last)
			}
		})
	}
}

func TestOperationsAndTheirUndo(t *testing.T) {
	const recorded = "/a old 1:one 2:two 3:-; /b - 2:new"
	for _, test := range []struct {
		name      string
		act       func(*testLedger)
		want      string
		committed int
	}{
		{"commit everything", func(l *testLedger) { l.commitUpTo(3) }, "", 3},
		{"commit the first step", func(l *testLedger) { l.commitUpTo(1) }, "/a one 2:two 3:-; /b - 2:new", 1},
		{"commit two steps", func(l *testLedger) { l.commitUpTo(2) }, "/a two 3:-", 2},
		{"rewind one step", func(l *testLedger) { l.rewindTo(2) }, "/a old 1:one 2:two; /b - 2:new", 0},
		{"rewind two steps", func(l *testLedger) { l.rewindTo(1) }, "/a old 1:one", 0},
		{"rewind to the start", func(l *testLedger) { l.rewindTo(0) }, "", 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			l := newTestLedger(t, changes{"/a": "old"})
			l.record(1, changes{"/a": "one"})
			l.record(2, changes{"/a": "two", "/b": "new"})
			l.record(3, changes{"/a": "-"})
			test.act(l)
			l.want(test.want)
			if l.Committed != test.committed || l.LastStep != 3 {
				t.Errorf("committed up to %d of %d steps, want %d of 3", l.Committed, l.LastStep, test.committed)
			}
			l.undo()
			l.want(recorded)
			if l.Committed != 0 || l.Steps[2].Label != "step 2" {
				t.Errorf("after the undo, step %d is committed and step 2 is %q", l.Committed, l.Steps[2].Label)
			}
			if _, err := l.LastOperation(); !errors.Is(err, ErrNothingToUndo) {
				t.Errorf("a second undo gives %v", err)
			}
		})
	}
}

func TestUndoKeepsLaterSteps(t *testing.T) {
	for _, test := range []struct {
		name        string
		host        changes
		first       changes
		hostChanges changes // after the discard of the first step
		second      changes
		want        string
	}{
		{name: "another path", first: changes{"/a": "one"}, second: changes{"/b": "two"}, want: "/a - 1:one; /b - 2:two"},
		{name: "the same path", host: changes{"/a": "old"}, first: changes{"/a": "one"}, second: changes{"/a": "two"}, want: "/a old 1:one 2:two"},
		{
			name: "the host's edit goes into the earlier version", host: changes{"/a": "1,2,3,4,5,"}, first: changes{"/a": "x,2,3,4,5,"},
			hostChanges: changes{"/a": "1,2,3,4,h,"}, second: changes{"/a": "1,2,y,4,h,"}, want: "/a 1,2,3,4,h, 1:x,2,3,4,h, 2:1,2,y,4,h,",
		},
		{
			name: "an earlier version that cannot take it clashes", host: changes{"/a": "old"}, first: changes{"/a": "one"},
			hostChanges: changes{"/a": "host"}, second: changes{"/a": "two"}, want: "/a host 1:one! 2:two",
		},
		{
			name: "a later file brings its directory back", host: changes{"/d": "dir"}, first: changes{"/d": "-"},
			second: changes{"/d/f": "new"}, want: "/d dir 1:- 2:dir; /d/f - 2:new",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			l := newTestLedger(t, test.host)
			l.record(1, test.first)
			l.rewindTo(0)
			for path, word := range test.hostChanges {
				l.host[path] = word
			}
			l.record(2, test.second)
			l.undo()
			l.want(test.want)
		})
	}
}

func TestRenames(t *testing.T) {
	for _, test := range []struct {
		name  string
		steps []changes
		want  string // the names that /a has had
	}{
		{"an edit", []changes{{"/a": "edited"}}, "/a"},
		{"a deletion", []changes{{"/a": "-"}}, ""},
		{"a move", []changes{{"/a": "-", "/b": "text"}}, "/a /b"},
		{"two moves with an edit between them", []changes{{"/a": "-", "/b": "text"}, {"/b": "edited"}, {"/b": "-", "/c": "edited"}}, "/a /b /c"},
		{"a move and then a deletion", []changes{{"/a": "-", "/b": "text"}, {"/b": "-"}}, ""},
		{"two copies are ambiguous", []changes{{"/a": "-", "/b": "text", "/c": "text"}}, ""},
		{"a deletion and a later file are no move", []changes{{"/a": "-"}, {"/b": "text"}}, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			l := newTestLedger(t, changes{"/a": "text"})
			for i, changed := range test.steps {
				l.record(i+1, changed)
			}
			var names []string
			for _, name := range l.Renames(l.Tracks["/a"], l.LastStep) {
				names = append(names, name.Track.Path)
			}
			if got := strings.Join(names, " "); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestReadingAnAlteredFile(t *testing.T) {
	for _, test := range []struct {
		name  string
		alter func(data []byte, lastStep int) []byte // lastStep is where the last step's record starts
		want  string
		err   error
	}{
		{name: "the last record is cut short", alter: func(data []byte, _ int) []byte { return data[:len(data)-3] }, want: "/a - 1:one"},
		{name: "its header is cut short", alter: func(data []byte, last int) []byte { return data[:last+2] }, want: "/a - 1:one"},
		{name: "an earlier record is damaged", alter: func(data []byte, last int) []byte { data[last-2] ^= 1; return data }, err: wire.ErrDamaged},
		{name: "a newer escrow wrote it", alter: func([]byte, int) []byte { return []byte("escrow ledger 99\n") }, err: wire.ErrNewer},
	} {
		t.Run(test.name, func(t *testing.T) {
			l := newTestLedger(t, nil)
			path := filepath.Join(l.Dir(), FileName)
			l.record(1, changes{"/a": "one"})
			before, err := os.ReadFile(path)
			l.check(err)
			l.record(2, changes{"/a": "two"})
			data, err := os.ReadFile(path)
			l.check(errors.Join(err, os.WriteFile(path, test.alter(data, len(before)), 0o600)))

			l.Ledger, err = Open(dirsIn(l.Dir()))
			if !errors.Is(err, test.err) {
				t.Fatalf("got %v, want %v", err, test.err)
			}
			if err != nil {
				return
			}
			defer l.Close()
			if got := l.String(); got != test.want || !l.IsTorn() {
				t.Fatalf("the ledger has %q, want %q, and that it knows of the loss", got, test.want)
			}
			l.record(2, changes{"/b": "again"})
			l.want(test.want + "; /b - 2:again")
		})
	}
}

func TestAnotherProcessCatchesUp(t *testing.T) {
	writer := newTestLedger(t, nil)
	writer.record(1, changes{"/a": "one"})
	reader := &testLedger{t: t}
	reader.open(writer.Dir())
	for _, test := range []struct {
		name     string
		change   func()
		replaced bool
	}{
		{"nothing", func() {}, false},
		{"a step", func() { writer.record(2, changes{"/a": "two"}) }, false},
		{"a rewind", func() { writer.rewindTo(1) }, true},
		{"a step after it", func() { writer.record(3, changes{"/b": "new"}) }, false},
	} {
		test.change()
		replaced, err := reader.Refresh()
		if err != nil || replaced != test.replaced || reader.String() != writer.String() {
			t.Fatalf("after %s: replaced is %v, with %v; the reader has %q and the writer %q", test.name, replaced, err, reader, writer)
		}
	}
}

func dirsIn(dir string) Dirs { return Dirs{Session: dir, Store: filepath.Join(dir, "store")} }
