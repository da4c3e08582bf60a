package gitrepo

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// MergeIndex merges two indexes path by path against their base, which is
// empty if there was none. It reports false if both sides changed a path
// differently, if one has a file where the other has a directory, or if an
// index is damaged, split or sparse.
func MergeIndex(base, host, staged []byte) ([]byte, bool) {
	ours, hostErr := parseCheckedIndex(host)
	theirs, stagedErr := parseCheckedIndex(staged)
	old, baseErr := index{hashSize: ours.hashSize}, error(nil)
	if len(base) > 0 {
		old, baseErr = parseCheckedIndex(base)
	}
	if baseErr != nil || hostErr != nil || stagedErr != nil || old.sparse || ours.sparse || theirs.sparse ||
		ours.hashSize != old.hashSize || theirs.hashSize != old.hashSize {
		return nil, false
	}
	entries, ok := mergeEntries(old.entries, ours.entries, theirs.entries)
	merged := index{hashSize: ours.hashSize, entries: entries, resolveUndo: ours.resolveUndo}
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
	// a newer file would end that, so the newest entries lose theirs.
	var newest uint32
	for _, e := range host {
		newest = max(newest, e.mtime())
	}
	merged := make([]entry, 0, len(host))
	for len(base)+len(host)+len(staged) > 0 {
		name := firstName(base, host, staged)
		old, ours, theirs := leading(base, name), leading(host, name), leading(staged, name)
		base, host, staged = base[len(old):], host[len(ours):], staged[len(theirs):]
		switch {
		case slices.EqualFunc(old, theirs, sameEntry), slices.EqualFunc(ours, theirs, sameEntry):
			for _, e := range ours {
				if e.mtime() == newest {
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
func (ix *index) hasFileAsDirectory() bool {
	for _, e := range ix.entries {
		if e.stage() != 0 {
			continue
		}
		for _, inner := range ix.below(e.name) {
			if rest, ok := bytes.CutPrefix(inner.name, e.name); !ok || !bytes.HasPrefix(rest, []byte("/")) {
				break
			}
			if inner.stage() == 0 {
				return true
			}
		}
	}
	return false
}

// encode writes the oldest version that can hold the entries, with no caches.
func (ix *index) encode() []byte {
	version := uint32(2)
	if slices.ContainsFunc(ix.entries, func(e entry) bool { return e.extended != 0 }) {
		version = 3
	}
	out := binary.BigEndian.AppendUint32([]byte("DIRC"), version)
	out = binary.BigEndian.AppendUint32(out, uint32(len(ix.entries)))
	for _, e := range ix.entries {
		start := len(out)
		out = append(append(out, e.stat...), e.id...)
		flags := e.flags | uint16(min(len(e.name), flagNameLength))
		if e.extended == 0 {
			out = binary.BigEndian.AppendUint16(out, flags)
		} else {
			out = binary.BigEndian.AppendUint16(out, flags|flagExtended)
			out = binary.BigEndian.AppendUint16(out, e.extended)
		}
		out = append(out, e.name...)
		out = append(out, make([]byte, 8-(len(out)-start)%8)...)
	}
	if len(ix.resolveUndo) > 0 {
		out = binary.BigEndian.AppendUint32(append(out, "REUC"...), uint32(len(ix.resolveUndo)))
		out = append(out, ix.resolveUndo...)
	}
	digest := newHash(ix.hashSize)
	digest.Write(out)
	return digest.Sum(out)
}
