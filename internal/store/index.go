package store

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"

	"golang.org/x/sys/unix"
)

// index says where the records with a digest are. It is a set of sorted files, called runs, that never change.
// A writer adds a run and merges the small ones into it, so there are few however large the store is.
//
// An entry is only a hint, which a reader checks against the record's header. So the index is never synced
// and needs no lock: a stale or double entry does no harm, and a missing one is found by reading the packs.
type index struct {
	dir    string
	loaded bool
	runs   []run
	// unsaved are entries that rebuild found, for as long as they cannot be written.
	unsaved run
}

// A run is entries in the order of their keys:
//
//	key (8 bytes) | pack (8) | offset (4) | length (4)
type run struct {
	name string
	data []byte
}

const (
	entrySize   = 24
	draftSuffix = ".new"
)

type indexEntry struct {
	key uint64 // the start of a digest
	location
}

func keyOf(digest Digest) uint64 { return binary.BigEndian.Uint64(digest[:]) }

func (r run) len() int { return len(r.data) / entrySize }

func (r run) at(i int) indexEntry {
	data := r.data[i*entrySize:]
	return indexEntry{binary.BigEndian.Uint64(data), location{packID(binary.BigEndian.Uint64(data[8:])), binary.BigEndian.Uint32(data[16:]), binary.BigEndian.Uint32(data[20:])}}
}

func (r run) appendTo(entries []indexEntry) []indexEntry {
	for i := range r.len() {
		entries = append(entries, r.at(i))
	}
	return entries
}

func newRun(entries []indexEntry) run {
	slices.SortFunc(entries, func(a, b indexEntry) int {
		if a.key != b.key {
			return cmp.Compare(a.key, b.key)
		}
		return cmp.Compare(a.pack, b.pack)
	})
	data := make([]byte, 0, len(entries)*entrySize)
	for _, e := range slices.Compact(entries) {
		data = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(data, e.key), uint64(e.pack))
		data = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(data, e.offset), e.length)
	}
	return run{rand.Text(), data}
}

// find lists the places that may have a digest.
func (x *index) find(digest Digest) (places []location) {
	x.load()
	key := keyOf(digest)
	search := func(r run) {
		for i := sort.Search(r.len(), func(i int) bool { return r.at(i).key >= key }); i < r.len() && r.at(i).key == key; i++ {
			places = append(places, r.at(i).location)
		}
	}
	for _, r := range x.runs {
		search(r)
	}
	search(x.unsaved)
	return places
}

// load maps the runs into memory, smallest first, so that a lookup reads only the pages that it needs.
func (x *index) load() {
	const attempts = 5
	for attempt := 0; !x.loaded; attempt++ {
		x.unload()
		x.loaded = true
		files, _ := os.ReadDir(x.dir) // a new store has no index
		for _, file := range files {
			if strings.HasSuffix(file.Name(), draftSuffix) {
				continue
			}
			data, err := mapFile(filepath.Join(x.dir, file.Name()))
			if errors.Is(err, fs.ErrNotExist) && attempt < attempts {
				x.loaded = false // another process has merged it into a new run
			}
			x.runs = append(x.runs, run{file.Name(), data})
		}
	}
	if !slices.IsSortedFunc(x.runs, bySize) {
		slices.SortFunc(x.runs, bySize)
	}
}

func bySize(a, b run) int { return cmp.Compare(len(a.data), len(b.data)) }

func mapFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return nil, err
	}
	return unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
}

func (x *index) unload() {
	for _, r := range x.runs {
		if r.data != nil {
			_ = unix.Munmap(r.data)
		}
	}
	x.runs, x.loaded = nil, false
}

// add writes a run with more entries, and with those of each run that is not much larger than it.
func (x *index) add(entries []indexEntry) error {
	const small = 128 // entries: such a run fits in one block anyway
	x.load()
	merged := 0
	for merged < len(x.runs) && x.runs[merged].len() <= max(2*len(entries), small) {
		entries = x.runs[merged].appendTo(entries)
		merged++
	}
	return x.replace(x.runs[:merged], newRun(entries))
}

// replace writes a run, and then removes some others.
func (x *index) replace(old []run, next run) error {
	path := filepath.Join(x.dir, next.name)
	err := os.WriteFile(path+draftSuffix, next.data, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		if err = makeDir(x.dir); err == nil {
			err = os.WriteFile(path+draftSuffix, next.data, 0o600)
		}
	}
	if err == nil {
		err = os.Rename(path+draftSuffix, path)
	}
	if err != nil {
		_ = os.Remove(path + draftSuffix)
		return err
	}
	for _, r := range old {
		_ = os.Remove(filepath.Join(x.dir, r.name)) // another process may have merged it too
	}
	x.unload()
	return nil
}

// offsetsIn lists, in order, where the index has records in a pack.
func (x *index) offsetsIn(pack packID) (offsets []int64) {
	x.load()
	for _, r := range x.runs {
		for i := range r.len() {
			if entry := r.at(i); entry.pack == pack {
				offsets = append(offsets, int64(entry.offset))
			}
		}
	}
	slices.Sort(offsets)
	return offsets
}
