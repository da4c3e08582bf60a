package versions

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/store"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/wire"
)

// Store keeps the contents of versions. Small ones are appended to one pack,
// which costs no inode each; large ones get a sparse file named by digest.
// Writers hold the session's lock.
type Store struct {
	dir string

	mutex    sync.Mutex
	pack     *os.File
	end      int64  // of the pack on disk; 0 when it must be measured again
	flushed  int64  // its end before the writes that Flush will answer for
	buffered []byte // belongs at end
	spare    []byte
	failure  error // of one of those writes
	known    map[store.Digest]int64
	unsynced map[string]bool
}

const (
	ownFile    = -1
	packName   = "pack"
	largeDir   = "large"
	damageMark = "damaged"
	bufferSize = 1 << 20
)

// ErrDamaged reports a stored version that no longer matches its digest.
var ErrDamaged = errors.New("its stored copy is damaged")

// markDamaged has the next StoreAgain look for damaged versions.
func (s *Store) markDamaged() error {
	return os.WriteFile(filepath.Join(s.dir, damageMark), nil, 0o600)
}

func (s *Store) ReportDamage() error {
	_ = s.markDamaged()
	return hint.Wrap(ErrDamaged, "try again once nothing runs in the session: it is then stored afresh from the staged file. If that fails too, `escrow discard PATH` drops it")
}

// OpenStore opens the store in a directory.
func OpenStore(dir string) *Store {
	return &Store{dir: dir, known: map[store.Digest]int64{}, unsynced: map[string]bool{}}
}

// Add stores what is at path, which stat describes. Flush must follow.
func (s *Store) Add(files *tree.Tree, path string, stat tree.Stat) (Version, error) {
	return read(files, path, stat, s)
}

// AddFile stores data as a file for path. Flush must follow.
func (s *Store) AddFile(path string, mode uint16, data []byte) (Version, error) {
	return s.AddBytes(Version{Type: tree.File, Mode: mode}, path, data)
}

// AddBytes completes version from data.
func (s *Store) AddBytes(version Version, path string, data []byte) (Version, error) {
	version = version.WithContents(path, data)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if version.at = s.known[version.Digest]; version.at != 0 {
		return version, nil
	}
	if err := s.measure(); err != nil {
		return Version{}, err
	}
	version.at = s.end + int64(len(s.buffered))
	s.known[version.Digest] = version.at
	if s.buffered = append(s.buffered, data...); len(s.buffered) >= bufferSize {
		s.writeOut()
	}
	return version, s.failure
}

func (s *Store) open() (err error) {
	if s.pack == nil {
		s.pack, err = os.OpenFile(filepath.Join(s.dir, packName), os.O_RDWR|os.O_CREATE, 0o600)
	}
	return err
}

// measure finds the pack's end, which another process may have moved.
func (s *Store) measure() (err error) {
	if s.end != 0 || len(s.buffered) > 0 {
		return nil
	}
	if err = s.open(); err == nil {
		s.end, err = s.pack.Seek(0, io.SeekEnd)
		s.flushed = s.end
	}
	if err == nil && s.end == 0 {
		s.buffered = append(s.buffered, wire.Header(packName)...)
	}
	return err
}

// writeOut lets go of the mutex while it writes, so that others can go on filling a second buffer.
func (s *Store) writeOut() {
	data, at := s.buffered, s.end
	s.buffered, s.spare, s.end = s.spare, nil, at+int64(len(data))
	s.unsynced[s.pack.Name()] = true
	s.mutex.Unlock()
	_, err := s.pack.WriteAt(data, at)
	if len(data) >= bufferSize {
		tree.StartWriting(s.pack)
	}
	s.mutex.Lock()
	s.spare, s.failure = data[:0], cmp.Or(s.failure, err)
}

// addFile completes version from a large file.
func (s *Store) addFile(version Version, source *os.File) (_ Version, err error) {
	dir := filepath.Join(s.dir, largeDir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return Version{}, err
	}
	kept, err := os.CreateTemp(dir, "new-")
	if err != nil {
		return Version{}, err
	}
	defer kept.Close()
	version.Digest, version.Size, err = copyAndDigest(kept, source)
	version.at = ownFile
	name := s.largePath(version)
	if _, missing := os.Lstat(name); err == nil && missing != nil {
		tree.StartWriting(kept)
		err = os.Rename(kept.Name(), name)
	}
	_ = os.Remove(kept.Name()) // unless it has its name now
	if err != nil {
		return Version{}, err
	}
	// One that was there already may be another process's, and not durable yet.
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.unsynced[name], s.unsynced[dir] = true, true
	return version, nil
}

func (s *Store) largePath(version Version) string {
	return filepath.Join(s.dir, largeDir, hex.EncodeToString(version.Digest[:]))
}

// Flush makes what was kept readable, by other processes too. No Add may be under way.
func (s *Store) Flush() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if len(s.buffered) > 0 {
		s.writeOut()
	}
	err := s.failure
	if err != nil {
		// Give the space back, and forget what may never have arrived.
		_ = s.pack.Truncate(s.flushed)
		clear(s.known)
	}
	s.end, s.buffered, s.spare, s.failure = 0, nil, nil, nil
	return err
}

// Sync makes what was flushed durable. Only Ledger may call it, because a failure cannot simply be retried.
func (s *Store) Sync() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for path := range s.unsynced {
		var err error
		if s.pack != nil && path == s.pack.Name() {
			err = s.pack.Sync() // a descriptor hears of every failure since it was opened, whoever else has
		} else {
			err = wire.Sync(path)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		delete(s.unsynced, path)
	}
	return nil
}

func (s *Store) Close() {
	if s.pack != nil {
		_ = s.pack.Close()
	}
}

// Bytes returns a kept version's contents, checked against its digest.
func (s *Store) Bytes(version Version) ([]byte, error) { return s.load(nil, version) }

// load is Bytes, in buffer if that is large enough.
func (s *Store) load(buffer []byte, version Version) ([]byte, error) {
	if !version.HasContents() {
		return nil, nil
	}
	var data []byte
	var err error
	if version.at == ownFile {
		data, err = os.ReadFile(s.largePath(version))
	} else {
		s.mutex.Lock()
		err = s.open()
		s.mutex.Unlock()
		if data = slices.Grow(buffer[:0], int(version.Size))[:version.Size]; err == nil {
			_, err = s.pack.ReadAt(data, version.at)
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) || err == nil && store.DigestOf(data) != version.Digest {
		return nil, s.ReportDamage()
	}
	return data, err
}

// Open streams a kept version's contents.
func (s *Store) Open(version Version) (io.ReadCloser, error) {
	if version.at == ownFile {
		file, err := os.Open(s.largePath(version))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, s.ReportDamage()
		}
		return file, err
	}
	data, err := s.Bytes(version)
	return io.NopCloser(bytes.NewReader(data)), err
}

// Node returns what creates a kept version, checking it against its digest.
func (s *Store) Node(version Version) (tree.Node, error) {
	node := tree.Node{Type: version.Type, Mode: version.Mode, Modified: version.Modified}
	if version.at == ownFile {
		node.Fill = func(file *os.File) error { return s.copyLarge(file, version) }
		return node, nil
	}
	if version.Type == tree.Symlink {
		target, err := s.Bytes(version)
		node.Target = string(target)
		return node, err
	}
	node.Fill = func(file *os.File) (err error) {
		buffer := buffers.Get().(*[]byte)
		defer buffers.Put(buffer)
		if *buffer, err = s.load(*buffer, version); err == nil {
			_, err = file.Write(*buffer)
		}
		return err
	}
	return node, nil
}

func (s *Store) copyLarge(destination *os.File, version Version) error {
	source, err := os.Open(s.largePath(version))
	if err != nil {
		return fmt.Errorf("%w: %w", s.ReportDamage(), err)
	}
	defer source.Close()
	digest, _, err := copyAndDigest(destination, source)
	if err == nil && digest != version.Digest {
		return s.ReportDamage()
	}
	return err
}

// Intact reports whether a kept version still matches its digest. A large one that does not is removed.
func (s *Store) Intact(version Version) bool {
	if version.at != ownFile {
		_, err := s.Bytes(version)
		return !errors.Is(err, ErrDamaged)
	}
	file, err := os.Open(s.largePath(version))
	if err != nil {
		return false
	}
	defer file.Close()
	if digest, _, err := store.DigestOfFile(file); err == nil && digest != version.Digest {
		_ = os.Remove(file.Name())
		return false
	}
	return true
}

// copyAndDigest hashes what it copied, since the source may still be changing.
func copyAndDigest(destination, source *os.File) (store.Digest, int64, error) {
	if tree.Clone(destination, source) {
		return store.DigestOfFile(destination)
	}
	d := store.NewDigester()
	if err := tree.CopySparse(destination, source, d.Add); err != nil {
		return store.Digest{}, 0, err
	}
	size, err := destination.Seek(0, io.SeekEnd)
	return d.Finish(size), size, err
}

// files lists the pack and the large files, whether or not a ledger refers to them.
func (s *Store) files() ([]string, error) {
	large, err := os.ReadDir(filepath.Join(s.dir, largeDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	paths := []string{filepath.Join(s.dir, packName)}
	for _, entry := range large {
		paths = append(paths, filepath.Join(s.dir, largeDir, entry.Name()))
	}
	return paths, nil
}

// Rewrite writes every stored byte again in its place, durably. What the kernel
// has dropped is wrong by now, so it leaves the mark that has StoreAgain look for that.
func (s *Store) Rewrite() error {
	if err := s.markDamaged(); err != nil {
		return err
	}
	paths, err := s.files()
	if err != nil {
		return err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	clear(s.known)
	for _, path := range paths {
		digest, err := rewriteFile(path)
		// A later version with that digest must not be taken for stored.
		if name := filepath.Base(path); err == nil && name != packName && name != hex.EncodeToString(digest[:]) {
			err = os.Remove(path)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := wire.Sync(filepath.Join(s.dir, largeDir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	clear(s.unsynced)
	return nil
}

func rewriteFile(path string) (store.Digest, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return store.Digest{}, err
	}
	d := store.NewDigester()
	size, err := tree.Chunks(file, func(offset int64, data []byte) error {
		d.Add(offset, data)
		_, err := file.WriteAt(data, offset)
		return err
	})
	if err == nil {
		err = file.Sync()
	}
	return d.Finish(size), errors.Join(err, file.Close())
}

// Reader is the part of a Store that changes nothing.
type Reader interface {
	Has(Version) bool
	Bytes(Version) ([]byte, error)
	Open(Version) (io.ReadCloser, error)
}

// Has reports whether the Store can give the whole version back.
func (s *Store) Has(version Version) bool { return !version.HasContents() || version.at != 0 }

// Retain is Has for a caller who is going to refer to the version in a ledger.
func (s *Store) Retain(version Version) bool { return s.Has(version) }

// WithoutContents returns the version as one that is not stored.
func (v Version) WithoutContents() Version {
	v.at = 0
	return v
}

// StoredAs returns the version with the stored contents of another.
func (v Version) StoredAs(other Version) Version {
	v.at = other.at
	return v
}

// Unsynced reports whether Sync has anything to do.
func (s *Store) Unsynced() bool { return len(s.unsynced) > 0 }

// MarkAllUnsynced has the next Sync cover what other processes have stored, too.
func (s *Store) MarkAllUnsynced() error {
	paths, err := s.files()
	for _, path := range append(paths, filepath.Join(s.dir, largeDir)) {
		s.unsynced[path] = true
	}
	return err
}

// Damaged reports whether a read has met a damaged version since the last ClearDamage.
func (s *Store) Damaged() bool {
	_, err := os.Lstat(filepath.Join(s.dir, damageMark))
	return err == nil
}

// ClearDamage says that the damaged versions have been stored again.
func (s *Store) ClearDamage() error { return os.Remove(filepath.Join(s.dir, damageMark)) }
