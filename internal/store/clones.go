package store

import (
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/escrow/escrow/internal/tree"
)

func (s *Store) clonePath(digest Digest) string {
	return filepath.Join(s.dir, clonesDir, hex.EncodeToString(digest[:]))
}

// putClone stores a file by sharing its blocks, if the file system can.
func (s *Store) putClone(source *os.File) (digest Digest, size int64, cloned bool, err error) {
	dir := filepath.Join(s.dir, clonesDir)
	if err := makeDir(dir); err != nil {
		return Digest{}, 0, false, err
	}
	draft, err := os.CreateTemp(dir, "*"+draftSuffix)
	if err != nil {
		return Digest{}, 0, false, err
	}
	defer draft.Close()
	defer os.Remove(draft.Name()) // it has its name by then, or a collection takes it
	if !tree.Clone(draft, source) {
		return Digest{}, 0, false, nil
	}
	// The clone is what is hashed, since the source may still be changing.
	if digest, size, err = DigestOfFile(draft); err != nil || s.retainClone(digest) {
		return digest, size, true, err
	}
	s.needsSync(s.clonePath(digest))
	return digest, size, true, os.Rename(draft.Name(), s.clonePath(digest))
}

// Adopt stores a file that has the digest and is never changed, by giving it a second name. That takes no space.
func (s *Store) Adopt(digest Digest, path string) error {
	if err := makeDir(filepath.Join(s.dir, clonesDir)); err != nil {
		return err
	}
	s.needsSync(s.clonePath(digest))
	if s.retainClone(digest) {
		return nil
	}
	return os.Link(path, s.clonePath(digest))
}

// retainClone is Retain for a clone. A damaged one is removed, so that the contents can be stored again.
func (s *Store) retainClone(digest Digest) bool {
	path := s.clonePath(digest)
	// A collection deletes only the condemned name.
	if err := os.Link(path+condemnedSuffix, path); err != nil && !errors.Is(err, fs.ErrExist) && !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	found, _, err := DigestOfFile(file)
	if err == nil && found != digest {
		_ = os.Remove(path)
		_ = os.Remove(path + condemnedSuffix)
	}
	s.needsSync(path)
	return err == nil && found == digest
}

func eachInClone(file *os.File, digest Digest, visit func(offset int64, data []byte) error) (int64, error) {
	digester := NewDigester()
	size, err := tree.Blocks(file, func(offset int64, data []byte) error {
		digester.Add(offset, data)
		return visit(offset, data)
	})
	if err == nil && digester.Finish(size) != digest {
		return 0, ErrDamaged
	}
	return size, err
}

func rewriteClone(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	_, err = tree.Blocks(file, func(offset int64, data []byte) error {
		_, err := file.WriteAt(data, offset)
		return err
	})
	return errors.Join(err, file.Close())
}
