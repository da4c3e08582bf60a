// Package store keeps contents by their digest, once for all sessions.
//
// Contents of up to 1 MB are one record in a pack. Larger ones are cut into
// chunks at boundaries that depend on the bytes, so that an edit stores only the
// chunks around it, and a list of the chunks is a record of its own. Where the file
// system can share blocks, a large file is instead cloned whole, which costs no space.
//
//	packs/ID        records, appended by one process and then never changed
//	index/ID        where the records are; a cache that the packs can make again
//	clones/DIGEST   a whole large file
//
// A writer calls Put, and then Flush so that other processes can read. It calls Sync
// before it syncs anything that refers to the digest. Every read is
// checked against the digest. Processes share the store without a lock; how
// collection is safe beside them is told at Collection.
package store

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/escrow/escrow/internal/wire"
)

const (
	packsDir  = "packs"
	indexDir  = "index"
	clonesDir = "clones"
	// condemnedSuffix ends the name of a pack or clone that a collection is about to delete.
	condemnedSuffix = ".condemned"
)

// ErrDamaged reports contents that are missing, or no longer match their digest.
var ErrDamaged = errors.New("its stored copy is damaged")

// Store is one process's handle on a store. It is safe for concurrent use, except that no Put may overlap Flush.
type Store struct {
	dir        string
	packs      packFiles
	rebuilding sync.Once // see read

	mutex  sync.Mutex
	index  index
	writer writer
	// unsynced are the files and directories that Sync has to cover, whoever wrote them.
	unsynced map[string]bool
}

// Open returns the store in dir, which is made when something is first written.
func Open(dir string) *Store {
	return &Store{
		dir: dir, unsynced: map[string]bool{},
		packs:  packFiles{dir: filepath.Join(dir, packsDir)},
		index:  index{dir: filepath.Join(dir, indexDir)},
		writer: writer{dir: filepath.Join(dir, packsDir)},
	}
}

// Close lets go of the store's files, so that a collection can free them. The Store may still be used afterwards.
// What was not flushed is dropped.
func (s *Store) Close() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.writer.close()
	s.index.unload()
	s.packs.close()
}

// Put stores data, whose digest the caller has worked out.
func (s *Store) Put(digest Digest, data []byte) error {
	if len(data) <= maxChunk {
		return s.putRecord(digest, plainRecord, data)
	}
	chunks := newChunkWriter(s)
	chunks.add(0, data)
	return chunks.finish(digest, int64(len(data)))
}

// putRecord adds a record unless the store has it. A copy that exists is compared first, so that storing repairs damage.
func (s *Store) putRecord(digest Digest, kind recordKind, data []byte) error {
	if s.keepExisting(digest, func(found record) bool { return found.kind == kind && bytes.Equal(found.data, data) }) {
		return nil
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.writer.append(record{digest, kind, data})
}

// keepExisting reports whether the store has a sound record that no collection is about to delete. If so, Sync covers it.
func (s *Store) keepExisting(digest Digest, isSound func(record) bool) bool {
	s.mutex.Lock()
	_, isOwn := s.writer.added[digest]
	places := s.index.find(digest)
	s.mutex.Unlock()
	if isOwn {
		return true
	}
	for _, place := range places {
		if s.isSafe(place.pack) && s.packs.use(digest, place, isSound) {
			s.needsSync(s.packs.path(place.pack)) // its writer may have been killed
			return true
		}
	}
	return false
}

func (s *Store) isSafe(pack packID) bool {
	_, err := os.Lstat(s.packs.path(pack))
	return err == nil
}

func (s *Store) needsSync(path string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.unsynced[path], s.unsynced[filepath.Dir(path)] = true, true
}

// Retain reports whether the store has the contents whole, and keeps them from a collection that is
// under way. It is for a caller who is going to refer to a digest that it has not Put. Flush must follow.
func (s *Store) Retain(digest Digest) bool {
	var chunks []chunk
	isSound := func(found record) (ok bool) {
		chunks, ok = found.check()
		return ok
	}
	if !s.keepExisting(digest, isSound) {
		rescued := s.search(digest, func(found record) bool { return isSound(found) && s.putRecord(digest, found.kind, found.data) == nil })
		if !rescued {
			return s.retainClone(digest)
		}
	}
	for _, chunk := range chunks {
		if !s.Retain(chunk.digest) {
			return false
		}
	}
	return true
}

// Flush makes what was put readable by other processes. If it fails, all that was put since the last Flush is dropped.
func (s *Store) Flush() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	defer s.index.unload() // so that the next lookup sees what other processes have added
	if len(s.writer.added) == 0 && s.writer.failure == nil {
		return nil
	}
	err := s.writer.writeBuffer()
	if err == nil {
		err = s.index.add(s.writer.entries())
	}
	if err != nil {
		s.writer.rollBack()
		return err
	}
	for _, pack := range s.writer.packs {
		s.unsynced[pack.file.Name()] = true
		if pack.flushed == 0 {
			s.unsynced[s.writer.dir] = true
		}
	}
	s.writer.commit()
	return nil
}

// Unsynced reports whether Sync has anything to do.
func (s *Store) Unsynced() bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return len(s.unsynced) > 0
}

// Sync makes what was flushed durable. After a failure, a second Sync proves nothing: see Rewrite.
func (s *Store) Sync() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for path := range s.unsynced {
		var err error
		if own := s.writer.current(); own != nil && own.file.Name() == path {
			err = own.file.Sync() // a descriptor hears of every failure since it was opened, whoever else has
		} else {
			err = syncEvenIfCondemned(path)
		}
		// If it is gone, a collection has copied what is needed of it, and has synced that.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		delete(s.unsynced, path)
	}
	return nil
}

func syncEvenIfCondemned(path string) (err error) {
	for _, name := range namesOf(path) {
		if err = wire.Sync(name); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return err
}

// IncludeInSync has the next Sync cover contents that another process has stored.
func (s *Store) IncludeInSync(digest Digest) {
	_ = s.eachPlace(digest, func(path string, _ *location) error {
		s.needsSync(path)
		return nil
	})
}

// Rewrite writes contents again in their place, for a Sync to follow. The kernel reports a failed sync
// once and takes the pages for written, so nothing else would get them to the disk.
func (s *Store) Rewrite(digest Digest) error {
	return s.eachPlace(digest, func(path string, place *location) error {
		s.needsSync(path)
		if place == nil {
			return rewriteClone(path)
		}
		return rewriteRecord(path, *place)
	})
}

// eachPlace visits the clone, with a nil place, or else the records that hold some contents.
func (s *Store) eachPlace(digest Digest, visit func(path string, place *location) error) (err error) {
	if _, missing := os.Lstat(s.clonePath(digest)); missing == nil {
		return visit(s.clonePath(digest), nil)
	}
	s.mutex.Lock()
	places := s.index.find(digest)
	s.mutex.Unlock()
	for _, place := range places {
		kind, exists := s.packs.kindAt(digest, place)
		if !exists {
			continue
		}
		var chunks []chunk
		if kind == listRecord {
			s.packs.use(digest, place, func(found record) (ok bool) {
				chunks, ok = found.check()
				return ok
			})
		}
		err = cmp.Or(err, visit(s.packs.path(place.pack), &place))
		for _, chunk := range chunks {
			err = cmp.Or(err, s.eachPlace(chunk.digest, visit))
		}
	}
	return err
}

// makeDir makes a directory of the store, durably.
func makeDir(dir string) error {
	err := os.Mkdir(dir, 0o700)
	if errors.Is(err, fs.ErrNotExist) {
		if err = makeDir(filepath.Dir(dir)); err == nil {
			err = os.Mkdir(dir, 0o700)
		}
	}
	switch {
	case errors.Is(err, fs.ErrExist):
		return nil
	case err != nil:
		return err
	}
	if err := wire.Sync(filepath.Dir(dir)); err != nil {
		_ = os.Remove(dir) // or a retry would take it for durable
		return err
	}
	return nil
}
