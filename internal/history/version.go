// Package history records what each step changed, keeps every version, and
// makes the stage show the versions that are pending.
package history

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/wire"
)

// Digest identifies contents. The zero Digest means that they were not read.
type Digest [sha256.Size]byte

// Version is the state of one path. The zero Version is an absent path.
type Version struct {
	Type     tree.Type
	Mode     uint16
	Size     int64
	Modified int64
	Digest   Digest
	// SameAs is one of a file's names, if the sandbox had linked several to it. It does not count for Equal.
	SameAs string

	// meaning is the same for two git indexes that differ only by a refresh.
	meaning uint64
	// at is where the Store keeps the contents: an offset in the pack, ownFile, or 0 for nowhere.
	at int64
}

// HasContents reports whether the version is a file or a link.
func (v Version) HasContents() bool { return v.Type == tree.File || v.Type == tree.Symlink }

// Kept reports whether the Store can give the whole version back.
func (v Version) Kept() bool { return !v.HasContents() || v.at != 0 }

// Equal reports whether type, mode and contents are known to be the same.
func (v Version) Equal(other Version) bool { return v.Mode == other.Mode && v.SameContents(other) }

// identical is Equal with the same hard links.
func (v Version) identical(other Version) bool { return v.Equal(other) && v.SameAs == other.SameAs }

// SameContents is Equal but for the mode.
func (v Version) SameContents(other Version) bool {
	switch {
	case v.Type != other.Type:
		return false
	case !v.HasContents():
		return true
	case v.meaning != 0 && v.meaning == other.meaning:
		return true
	}
	return v.Digest != Digest{} && v.Digest == other.Digest
}

// Outline is the Version of stat without its contents.
func Outline(stat tree.Stat) Version {
	switch stat.Type {
	case tree.Absent, tree.Special:
		return Version{}
	case tree.Dir, tree.FIFO:
		return Version{Type: stat.Type, Mode: stat.Mode}
	default:
		return Version{Type: stat.Type, Mode: stat.Mode, Size: stat.Size, Modified: stat.Modified}
	}
}

// CouldEqual reports whether reading path is needed to tell its outline from other.
func (v Version) CouldEqual(other Version, path string) bool {
	return v.Type == other.Type && (v.Size == other.Size || isGitIndex(path))
}

// Read returns the Version at path, which stat describes, without keeping it.
func Read(files *tree.Tree, path string, stat tree.Stat) (Version, error) {
	return read(files, path, stat, nil)
}

// LargestIndex is the size up to which a git index is read whole.
const LargestIndex = 256 << 20

func isGitIndex(path string) bool {
	if !strings.HasSuffix(path, "/index") {
		return false
	}
	_, rel, ok := gitrepo.Split(path)
	return ok && gitrepo.Classify(rel) == gitrepo.Index
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// read hashes path and, given a store, keeps it in the same pass.
func read(files *tree.Tree, path string, stat tree.Stat, store *Store) (Version, error) {
	version := Outline(stat)
	switch stat.Type {
	case tree.Symlink:
		target, err := files.Readlink(path)
		if err != nil {
			return Version{}, err
		}
		return store.keepBytes(version, path, []byte(target))
	case tree.File:
		file, now, err := files.OpenFile(path)
		if err != nil {
			return Version{}, err
		}
		defer file.Close()
		if now.Size > tree.ChunkSize && (now.Size > LargestIndex || !isGitIndex(path)) {
			return store.keepFile(version, file)
		}
		buffer := buffers.Get().(*[]byte)
		defer buffers.Put(buffer)
		*buffer = slices.Grow((*buffer)[:0], int(now.Size))
		data := (*buffer)[:now.Size]
		n, err := io.ReadFull(file, data)
		if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, io.EOF) {
			return Version{}, err
		}
		return store.keepBytes(version, path, wholeIndex(files, path, data[:n]))
	default:
		return version, nil
	}
}

// versionOf completes an outline from its contents, without keeping them.
func versionOf(outline Version, path string, data []byte) Version {
	outline.Size, outline.Digest, outline.meaning = int64(len(data)), digestOf(data), meaningOf(path, data)
	return outline
}

// digester hashes each chunk that is not all zeros with its offset, so that
// holes cost nothing and equal contents hash alike however they are laid out.
type digester struct{ hash.Hash }

func newDigester() digester { return digester{sha256.New()} }

func (d digester) add(offset int64, data []byte) {
	d.Write(binary.LittleEndian.AppendUint64(nil, uint64(offset)))
	d.Write(data)
}

func (d digester) finish(size int64) Digest {
	d.add(size, nil)
	return Digest(d.Sum(nil))
}

func digestOf(data []byte) Digest {
	d := newDigester()
	for offset := 0; offset < len(data); offset += tree.ChunkSize {
		if chunk := data[offset:min(offset+tree.ChunkSize, len(data))]; !tree.AllZeros(chunk) {
			d.add(int64(offset), chunk)
		}
	}
	return d.finish(int64(len(data)))
}

func digestOfFile(file *os.File) (Digest, int64, error) {
	d := newDigester()
	size, err := tree.Chunks(file, func(offset int64, data []byte) error {
		d.add(offset, data)
		return nil
	})
	return d.finish(size), size, err
}

func meaningOf(path string, data []byte) uint64 {
	if !isGitIndex(path) {
		return 0
	}
	digest, err := gitrepo.IndexDigest(wholeIndex(nil, path, data))
	if err != nil {
		return 0
	}
	return binary.LittleEndian.Uint64(digest[:])
}

// hasSameAs is set in a stored mode that is followed by a SameAs.
const hasSameAs = 1 << 16

func (v Version) encode(w *wire.Writer) {
	w.Int(int64(v.Type))
	if v.Type == tree.Absent {
		return
	}
	if v.SameAs == "" {
		w.Int(int64(v.Mode))
	} else {
		w.Int(int64(v.Mode) | hasSameAs)
		w.String(v.SameAs)
	}
	if v.HasContents() {
		w.Int(v.Size)
		w.Int(v.Modified)
		w.Int(int64(v.meaning))
		w.Int(v.at)
		w.Bytes(v.Digest[:])
	}
}

func decodeVersion(r *wire.Reader) Version {
	v := Version{Type: tree.Type(r.Int())}
	if v.Type == tree.Absent {
		return v
	}
	mode := r.Int()
	if v.Mode = uint16(mode); mode&hasSameAs != 0 {
		v.SameAs = r.String()
	}
	if v.HasContents() {
		v.Size, v.Modified, v.meaning, v.at = r.Int(), r.Int(), uint64(r.Int()), r.Int()
		copy(v.Digest[:], r.Bytes())
	}
	return v
}

// EncodeStamp writes a stamp for DecodeStamp.
func EncodeStamp(w *wire.Writer, stamp tree.Stamp) {
	w.Int(int64(stamp.Inode))
	w.Int(stamp.Size)
	w.Int(stamp.Modified)
	w.Int(stamp.StatusChange)
}

// DecodeStamp reads what EncodeStamp wrote.
func DecodeStamp(r *wire.Reader) tree.Stamp {
	return tree.Stamp{Inode: uint64(r.Int()), Size: r.Int(), Modified: r.Int(), StatusChange: r.Int()}
}
