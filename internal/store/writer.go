package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/wire"
)

const (
	fullPack   = 32 << 20 // a collection copies what it keeps of a pack, so that should not be much
	fullBuffer = 1 << 20
)

// writer appends records to packs of this process's own. A batch is what was appended since the last commit.
type writer struct {
	dir     string
	packs   []*openPack // those of the batch; the last is being filled
	buffer  []byte      // belongs at the end of the last
	added   map[Digest]location
	failure error // of a write in the batch
}

// openPack is locked, which keeps a collection away from it.
type openPack struct {
	id               packID
	file             *os.File
	written, flushed int64
}

func (w *writer) current() *openPack {
	if len(w.packs) == 0 {
		return nil
	}
	return w.packs[len(w.packs)-1]
}

func (w *writer) append(r record) error {
	if _, added := w.added[r.digest]; added || w.failure != nil {
		return w.failure
	}
	if pack := w.current(); pack == nil || pack.written+int64(len(w.buffer)) >= fullPack {
		if w.writeBuffer() == nil {
			w.failure = w.startPack()
		}
		if w.failure != nil {
			return w.failure
		}
	}
	if w.added == nil {
		w.added = map[Digest]location{}
	}
	pack := w.current()
	w.added[r.digest] = location{pack.id, uint32(pack.written) + uint32(len(w.buffer)), uint32(len(r.data))}
	w.buffer = r.appendTo(w.buffer)
	if len(w.buffer) >= fullBuffer && w.writeBuffer() == nil {
		tree.StartWriting(pack.file)
	}
	return w.failure
}

func (w *writer) startPack() error {
	for {
		id := packID(time.Now().UnixNano())
		path := filepath.Join(w.dir, id.String())
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			if err := makeDir(w.dir); err != nil {
				return err
			}
		case errors.Is(err, fs.ErrExist):
		case err != nil:
			return err
		default:
			// A collection may have come upon the pack before it was locked.
			locked, err := lockInPlace(file)
			if locked {
				w.packs = append(w.packs, &openPack{id: id, file: file})
				w.buffer = append(w.buffer, wire.Header(packKind)...)
				return nil
			}
			if err = errors.Join(err, file.Close()); err != nil {
				return err
			}
		}
	}
}

// lockInPlace reports whether it has locked a pack that still has the name by which it was opened.
func lockInPlace(file *os.File) (bool, error) {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	_, missing := os.Lstat(file.Name())
	return err == nil && missing == nil, err
}

func (w *writer) writeBuffer() error {
	if pack := w.current(); len(w.buffer) > 0 && w.failure == nil {
		_, w.failure = pack.file.WriteAt(w.buffer, pack.written)
		pack.written += int64(len(w.buffer))
		w.buffer = w.buffer[:0]
	}
	return w.failure
}

func (w *writer) entries() []indexEntry {
	entries := make([]indexEntry, 0, len(w.added))
	for digest, place := range w.added {
		entries = append(entries, indexEntry{keyOf(digest), place})
	}
	return entries
}

// commit ends a batch that is in the index. The last pack stays open for the next.
func (w *writer) commit() {
	last := w.current()
	for _, pack := range w.packs[:len(w.packs)-1] {
		_ = pack.file.Close()
	}
	last.flushed = last.written
	*w = writer{dir: w.dir, packs: []*openPack{last}}
}

// rollBack gives the space of a batch back. The next batch gets a new pack.
func (w *writer) rollBack() {
	for _, pack := range w.packs {
		if pack.flushed == 0 {
			_ = os.Remove(pack.file.Name())
		} else if pack.written > pack.flushed {
			_ = pack.file.Truncate(pack.flushed) // what stays is garbage, and a collection takes it
		}
		_ = pack.file.Close()
	}
	*w = writer{dir: w.dir}
}

func (w *writer) close() { w.rollBack() }
