package reftable

import (
	"slices"
	"strings"
)

// Merge gives the host's contents with the changes that lead from base to
// theirs. If a ref cannot have both sides' changes, it names that ref.
func Merge(base, host, theirs Contents) (merged Contents, conflict string) {
	merged = Contents{map[string]Ref{}, map[string][]LogEntry{}}
	for _, name := range unionOfKeys(host.Refs, theirs.Refs, base.Refs) {
		old, value, wanted := base.Refs[name], host.Refs[name], theirs.Refs[name]
		switch {
		case wanted.Same(old) || wanted.Same(value):
		case value.Same(old) && (name != "HEAD" || lastTip(base.Logs[name]) == lastTip(host.Logs[name])):
			// HEAD may not leave a branch on which the host has worked since.
			value = wanted
		case name != "ORIG_HEAD" && name != "AUTO_MERGE": // git's notes to itself stay the host's
			return Contents{}, name
		}
		if value != (Ref{}) {
			merged.Refs[name] = value
		}
	}
	for name := range merged.Refs {
		if parent := merged.parentRef(name); parent != "" && (host.Refs[name] == Ref{} || host.Refs[parent] == Ref{}) {
			conflict = max(conflict, parent) // the same answer for any order of the map
		}
	}
	for _, name := range unionOfKeys(host.Logs, theirs.Logs) {
		old, log, wanted := base.Logs[name], host.Logs[name], theirs.Logs[name]
		switch {
		case slices.Equal(wanted, old) || slices.Equal(wanted, log):
		case slices.Equal(log, old):
			log = wanted
		case name == "refs/stash": // its entries are the stashes themselves
			return Contents{}, name
		case merged.Refs[name] == Ref{}:
			log = nil
		default:
			log = mergeLog(old, log, wanted)
		}
		merged.Logs[name] = log
	}
	return merged, conflict
}

func lastTip(log []LogEntry) string {
	if len(log) == 0 {
		return ""
	}
	return log[len(log)-1].New
}

// mergeLog removes from the host's log the entries that theirs dropped, and appends those that theirs added.
func mergeLog(base, host, theirs []LogEntry) []LogEntry {
	inBase, inHost, inTheirs := setOf(base), setOf(host), setOf(theirs)
	return slices.Concat(
		slices.DeleteFunc(slices.Clone(host), func(e LogEntry) bool { return inBase[e] && !inTheirs[e] }),
		slices.DeleteFunc(slices.Clone(theirs), func(e LogEntry) bool { return inBase[e] || inHost[e] }),
	)
}

func setOf(log []LogEntry) map[LogEntry]bool {
	set := make(map[LogEntry]bool, len(log))
	for _, entry := range log {
		set[entry] = true
	}
	return set
}

// parentRef returns a ref whose name is a parent directory of name, or "". Git does not allow both to exist.
func (c Contents) parentRef(name string) string {
	for end := strings.LastIndexByte(name, '/'); end > 0; end = strings.LastIndexByte(name[:end], '/') {
		if c.Refs[name[:end]] != (Ref{}) {
			return name[:end]
		}
	}
	return ""
}

// Differences returns a and b with only the refs whose value or log differs between them.
func Differences(a, b Contents) (ofA, ofB Contents) {
	ofA, ofB = Contents{map[string]Ref{}, map[string][]LogEntry{}}, Contents{map[string]Ref{}, map[string][]LogEntry{}}
	for _, name := range slices.Concat(unionOfKeys(a.Refs, b.Refs), unionOfKeys(a.Logs, b.Logs)) {
		if !a.Refs[name].Same(b.Refs[name]) || !slices.Equal(a.Logs[name], b.Logs[name]) {
			ofA.Refs[name], ofA.Logs[name] = a.Refs[name], a.Logs[name]
			ofB.Refs[name], ofB.Logs[name] = b.Refs[name], b.Logs[name]
		}
	}
	return ofA, ofB
}

// Advance updates c, the base of a merge, to the host's value for each ref whose latest host log entry is also
// in theirs. That side has seen the host's move, so it started from there.
func (c Contents) Advance(host, theirs Contents) {
	for name, log := range host.Logs {
		if len(log) == 0 || slices.Equal(log, c.Logs[name]) {
			continue
		}
		if latest := log[len(log)-1]; !slices.Contains(c.Logs[name], latest) && slices.Contains(theirs.Logs[name], latest) {
			c.Refs[name], c.Logs[name] = host.Refs[name], log
		}
	}
}

// Over applies tables on top of older, which holds the contents of the earlier tables of their stack.
func Over(older Contents, files []File) (Contents, error) {
	newer, err := NewStack(files)
	if err != nil {
		return Contents{}, err
	}
	contents, err := newer.Contents()
	for name, ref := range older.Refs {
		if _, isSet := contents.Refs[name]; !isSet && !newer.deleted[name] {
			contents.Refs[name] = ref
		}
	}
	for name, log := range older.Logs {
		if !newer.deleted[name] {
			contents.Logs[name] = mergeLog(nil, log, contents.Logs[name])
		}
	}
	return contents, err
}
