package store

import (
	"cmp"
	"encoding/binary"
	"os"
	"sync"

	"github.com/restic/chunker"

	"github.com/escrow/escrow/internal/tree"
)

// Chunks are about 320 KB. Other values would still be read, but would share no chunks with what is stored.
const (
	minChunk    = 256 << 10
	maxChunk    = 1 << 20
	averageBits = 16 // beyond minChunk
	polynomial  = 0x3DA3358B4DC173
)

// PutFile stores a large file, which may still be changing, and returns the digest and the size of what it stored.
func (s *Store) PutFile(file *os.File) (Digest, int64, error) {
	if digest, size, cloned, err := s.putClone(file); cloned || err != nil {
		return digest, size, err
	}
	digester, chunks := NewDigester(), newChunkWriter(s)
	size, err := tree.Blocks(file, func(offset int64, data []byte) error {
		digester.Add(offset, data)
		chunks.add(offset, data)
		return chunks.failure()
	})
	digest := digester.Finish(size)
	if err != nil {
		chunks.stop()
		return Digest{}, 0, err
	}
	return digest, size, chunks.finish(digest, size)
}

type chunk struct {
	offset int64
	digest Digest
}

// chunkList is the data of a list record. Whatever its chunks do not cover is zeros.
//
//	size (8 bytes) | for each chunk: offset (8), digest (32) | digest of all that (32)
type chunkList struct {
	size   int64
	chunks []chunk
}

func (l chunkList) encode() []byte {
	data := binary.LittleEndian.AppendUint64(nil, uint64(l.size))
	for _, c := range l.chunks {
		data = append(binary.LittleEndian.AppendUint64(data, uint64(c.offset)), c.digest[:]...)
	}
	sum := DigestOf(data)
	return append(data, sum[:]...)
}

func parseList(data []byte) (list chunkList, ok bool) {
	const chunkSize = 40 // and that of the size and the sum together
	if len(data) == 0 || len(data)%chunkSize != 0 {
		return chunkList{}, false
	}
	data, sum := data[:len(data)-32], Digest(data[len(data)-32:])
	if DigestOf(data) != sum {
		return chunkList{}, false
	}
	list.size = int64(binary.LittleEndian.Uint64(data))
	for data = data[8:]; len(data) > 0; data = data[chunkSize:] {
		list.chunks = append(list.chunks, chunk{int64(binary.LittleEndian.Uint64(data)), Digest(data[8:chunkSize])})
	}
	return list, true
}

// chunkWriter cuts contents into chunks. A second goroutine hashes and stores them meanwhile.
type chunkWriter struct {
	store   *Store
	cutter  *chunker.BaseChunker
	filling piece
	cut     chan piece
	free    chan []byte
	done    sync.WaitGroup

	mutex  sync.Mutex
	chunks []chunk
	err    error
}

type piece struct {
	offset int64
	data   []byte
}

func newCutter() *chunker.BaseChunker {
	return chunker.NewBase(polynomial, chunker.WithBaseBoundaries(minChunk, maxChunk), chunker.WithBaseAverageBits(averageBits))
}

func newChunkWriter(s *Store) *chunkWriter {
	const inFlight = 4
	w := &chunkWriter{store: s, cutter: newCutter(), cut: make(chan piece, inFlight), free: make(chan []byte, inFlight+2)}
	w.done.Go(func() {
		for p := range w.cut {
			digest := DigestOf(p.data)
			err := s.putRecord(digest, plainRecord, p.data)
			w.mutex.Lock()
			w.chunks = append(w.chunks, chunk{p.offset, digest})
			w.err = cmp.Or(w.err, err)
			w.mutex.Unlock()
			w.free <- p.data[:0]
		}
	})
	return w
}

// add takes the next bytes, which may follow a hole.
func (w *chunkWriter) add(offset int64, data []byte) {
	if offset != w.filling.offset+int64(len(w.filling.data)) {
		w.endChunk(offset)
		w.cutter = newCutter()
	}
	for len(data) > 0 {
		end := w.cutter.NextSplitPoint(data)
		if end < 0 {
			w.filling.data = append(w.filling.data, data...)
			return
		}
		w.filling.data = append(w.filling.data, data[:end]...)
		offset += int64(end)
		data = data[end:]
		w.endChunk(offset)
	}
}

// endChunk hands over the chunk that is being filled, and begins one at next.
func (w *chunkWriter) endChunk(next int64) {
	if len(w.filling.data) > 0 {
		w.cut <- w.filling
		select {
		case w.filling.data = <-w.free:
		default:
			w.filling.data = nil
		}
	}
	w.filling.offset = next
}

func (w *chunkWriter) failure() error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.err
}

func (w *chunkWriter) stop() {
	close(w.cut)
	w.done.Wait()
}

// finish stores the list of the chunks under the digest of the whole.
func (w *chunkWriter) finish(digest Digest, size int64) error {
	w.endChunk(size)
	w.stop()
	// Contents that have shrunk to one chunk are that chunk.
	if w.err != nil || len(w.chunks) == 1 && w.chunks[0].digest == digest {
		return w.err
	}
	return w.store.putRecord(digest, listRecord, chunkList{size, w.chunks}.encode())
}
