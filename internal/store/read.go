package store

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/escrow/escrow/internal/tree"
)

// search reports whether accept takes one of the records that have a digest. It reads the index again before it gives up.
func (s *Store) search(digest Digest, accept func(record) bool) bool {
	for _, again := range []bool{false, true} {
		for _, place := range s.placesOf(digest, again) {
			if s.packs.use(digest, place, accept) {
				return true
			}
		}
	}
	return false
}

func (s *Store) placesOf(digest Digest, reload bool) []location {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if place, isOwn := s.writer.added[digest]; isOwn && s.writer.writeBuffer() == nil {
		return []location{place}
	}
	if reload { // a collection may have moved the record
		s.index.unload()
	}
	return s.index.find(digest)
}

func (s *Store) rebuildIndex() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.index.unload()
	s.index.load()
	var entries []indexEntry
	ids, _ := s.listPacks() // then there is nothing to find
	for _, id := range ids {
		records, _, _ := s.scanPack(id)
		for _, r := range records {
			entries = append(entries, indexEntry{keyOf(r.digest), r.location})
		}
	}
	// The old runs stay, in case a pack could not be read.
	if rebuilt := newRun(entries); s.index.replace(nil, rebuilt) != nil {
		s.index.unsaved = rebuilt
	}
}

// listPacks includes the condemned ones.
func (s *Store) listPacks() (ids []packID, err error) {
	files, err := os.ReadDir(s.packs.dir)
	for _, file := range files {
		if id, ok := parsePackID(strings.TrimSuffix(file.Name(), condemnedSuffix)); ok {
			ids = append(ids, id)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return slices.Compact(ids), err
}

// scanPack needs the mutex.
func (s *Store) scanPack(id packID) ([]packed, int64, error) {
	return scanPack(s.packs.path(id), id, sync.OnceValue(func() []int64 { return s.index.offsetsIn(id) }))
}

// Each visits some contents piece by piece and in order, leaving out holes, and returns their size.
// A piece is good only during the call. Contents that turn out to be damaged may have been visited in part.
func (s *Store) Each(digest Digest, visit func(offset int64, data []byte) error) (size int64, err error) {
	return s.read(digest, visit, func(clone *os.File) (int64, error) { return eachInClone(clone, digest, visit) })
}

// read gives contents that are in packs to visit, and a clone to useClone.
func (s *Store) read(digest Digest, visit func(int64, []byte) error, useClone func(*os.File) (int64, error)) (int64, error) {
	if size, found, err := s.eachInPacks(digest, visit); found {
		return size, err
	}
	if clone, err := openEvenIfCondemned(s.clonePath(digest)); err == nil {
		defer clone.Close()
		return useClone(clone)
	}
	// The index may have lost the record, in a power cut for instance.
	s.rebuilding.Do(s.rebuildIndex)
	if size, found, err := s.eachInPacks(digest, visit); found {
		return size, err
	}
	return 0, ErrDamaged
}

func (s *Store) eachInPacks(digest Digest, visit func(offset int64, data []byte) error) (size int64, found bool, err error) {
	var list chunkList
	found = s.search(digest, func(r record) (ok bool) {
		if r.kind == listRecord {
			list, ok = parseList(r.data)
			return ok
		}
		if _, ok = r.check(); ok {
			list.size, err = int64(len(r.data)), visit(0, r.data)
		}
		return ok
	})
	for i := 0; i < len(list.chunks) && err == nil; i++ {
		_, err = s.Each(list.chunks[i].digest, func(offset int64, data []byte) error { return visit(list.chunks[i].offset+offset, data) })
	}
	return list.size, found, err
}

// Bytes returns some contents.
func (s *Store) Bytes(digest Digest) ([]byte, error) {
	var contents bytes.Buffer
	if err := s.WriteTo(&contents, digest); err != nil {
		return nil, err
	}
	return contents.Bytes(), nil
}

// WriteTo writes some contents to a stream, with zeros for their holes.
func (s *Store) WriteTo(out io.Writer, digest Digest) error {
	written := int64(0)
	fillUpTo := func(offset int64) (err error) {
		for written < offset && err == nil {
			var n int
			n, err = out.Write(make([]byte, min(offset-written, 64<<10)))
			written += int64(n)
		}
		return err
	}
	size, err := s.Each(digest, func(offset int64, data []byte) error {
		if err := fillUpTo(offset); err != nil {
			return err
		}
		n, err := out.Write(data)
		written += int64(n)
		return err
	})
	if err != nil {
		return err
	}
	return fillUpTo(size)
}

// Fill gives an empty file some contents. It keeps their holes, and shares the blocks of a clone where it can.
func (s *Store) Fill(file *os.File, digest Digest) error {
	end := int64(0)
	write := func(offset int64, data []byte) error {
		end = offset + int64(len(data))
		_, err := file.WriteAt(data, offset)
		return err
	}
	size, err := s.read(digest, write, func(clone *os.File) (int64, error) {
		if tree.Clone(file, clone) {
			return eachInClone(file, digest, func(int64, []byte) error { return nil })
		}
		return eachInClone(clone, digest, write)
	})
	if err != nil || end == size {
		return err
	}
	return file.Truncate(size)
}

// Intact reports whether the store has some contents whole.
func (s *Store) Intact(digest Digest) bool {
	_, err := s.Each(digest, func(int64, []byte) error { return nil })
	return !errors.Is(err, ErrDamaged)
}
