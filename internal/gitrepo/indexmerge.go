package gitrepo

import (
	"bytes"
	"errors"
	"slices"
)

// MergeIndex merges two indexes path by path against their base, which is
// empty if there was none. It reports false if both sides changed a path
// differently, if one has a file where the other has a directory, or if an
// index is damaged or split.
func MergeIndex(base, host, staged []byte) ([]byte, bool) {
	ours, hostErr := parseCheckedIndex(host)
	theirs, stagedErr := parseCheckedIndex(staged)
	old, baseErr := index{hashSize: ours.hashSize}, error(nil)
	if len(base) > 0 {
		old, baseErr = parseCheckedIndex(base)
	}
	if errors.Join(baseErr, hostErr, stagedErr) != nil || ours.hashSize != old.hashSize || theirs.hashSize != old.hashSize {
		return nil, false
	}
	entries, ok := mergeEntries(old.entries, ours.entries, theirs.entries)
	merged := index{version: ours.version, hashSize: ours.hashSize, entries: entries, resolveUndo: ours.resolveUndo}
	if !ok || merged.hasFileAsDirectory() {
		return nil, false
	}
	if bytes.Equal(old.resolveUndo, ours.resolveUndo) {
		merged.resolveUndo = theirs.resolveUndo
	}
	return merged.encode(), true
}

func mergeEntries(base, host, staged []entry) ([]entry, bool) {
	// Git distrusts the stat data of entries as new as the index file. Writing
	// a newer file would end that, so the newest entries lose their stat data.
	var newest uint32
	for _, e := range host {
		newest = max(newest, e.mtime())
	}
	merged := make([]entry, 0, len(host))
	for len(base)+len(host)+len(staged) > 0 {
		name := firstName(base, host, staged)
		old, ours, theirs := leadingEntries(base, name), leadingEntries(host, name), leadingEntries(staged, name)
		base, host, staged = base[len(old):], host[len(ours):], staged[len(theirs):]
		switch {
		case slices.EqualFunc(old, theirs, sameEntry), slices.EqualFunc(ours, theirs, sameEntry):
			for _, e := range ours {
				if e.mtime() == newest || e.isUnverified() {
					e = withoutStat(e)
				}
				merged = append(merged, e)
			}
		case slices.EqualFunc(old, ours, sameEntry):
			for _, e := range theirs {
				merged = append(merged, withoutStat(e))
			}
		default:
			return nil, false
		}
	}
	return merged, true
}

func firstName(sides ...[]entry) []byte {
	var first []byte
	for _, side := range sides {
		if len(side) > 0 && (first == nil || bytes.Compare(side[0].name, first) < 0) {
			first = side[0].name
		}
	}
	return first
}

// withoutStat makes git compare the file's contents the next time it looks.
func withoutStat(e entry) entry {
	stat := make([]byte, statSize)
	copy(stat[modeOffset:], e.mode())
	e.stat = stat
	return e
}

// hasFileAsDirectory looks at stage 0 only: a merge in progress may hold both.
// A sparse directory counts as a file, since nothing may be listed below it.
func (ix *index) hasFileAsDirectory() bool {
	for _, e := range ix.entries {
		if e.stage() != 0 {
			continue
		}
		dir := bytes.TrimSuffix(e.name, []byte("/"))
		for _, inner := range ix.entriesBelow(dir) {
			if rest, ok := bytes.CutPrefix(inner.name, dir); !ok || !bytes.HasPrefix(rest, []byte("/")) {
				break
			}
			if inner.stage() == 0 && !bytes.Equal(inner.name, e.name) {
				return true
			}
		}
	}
	return false
}
