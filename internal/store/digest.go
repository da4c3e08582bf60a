package store

import (
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"os"

	"github.com/escrow/escrow/internal/tree"
)

// Digest identifies contents. The zero Digest means that they were not read.
type Digest [sha256.Size]byte

// IsZero reports whether the contents were not read.
func (d Digest) IsZero() bool { return d == Digest{} }

// Digester hashes each block that is not all zeros together with its offset. So the
// holes of a sparse file cost nothing, and equal contents hash alike with or without holes.
type Digester struct{ hash hash.Hash }

// NewDigester returns a Digester that has seen nothing.
func NewDigester() Digester { return Digester{sha256.New()} }

// Add takes one block, as tree.Blocks gives it.
func (d Digester) Add(offset int64, data []byte) {
	d.hash.Write(binary.LittleEndian.AppendUint64(nil, uint64(offset)))
	d.hash.Write(data)
}

// Finish returns the digest of contents that have this size.
func (d Digester) Finish(size int64) Digest {
	d.Add(size, nil)
	return Digest(d.hash.Sum(nil))
}

// DigestOf returns the digest of data.
func DigestOf(data []byte) Digest {
	d := NewDigester()
	for offset := 0; offset < len(data); offset += tree.BlockSize {
		if block := data[offset:min(offset+tree.BlockSize, len(data))]; !tree.AllZeros(block) {
			d.Add(int64(offset), block)
		}
	}
	return d.Finish(int64(len(data)))
}

// DigestOfFile returns the digest and the size of a file's contents.
func DigestOfFile(file *os.File) (Digest, int64, error) {
	d := NewDigester()
	size, err := tree.Blocks(file, func(offset int64, data []byte) error {
		d.Add(offset, data)
		return nil
	})
	return d.Finish(size), size, err
}
