package tree

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// ChunkSize is the unit in which large files are read, hashed and left sparse.
const ChunkSize = 1 << 20

var chunkPool = sync.Pool{New: func() any { return new([ChunkSize]byte) }}

// Chunks calls visit with each aligned chunk of file that is not all zeros,
// without reading holes, and returns the file's size.
func Chunks(file *os.File, visit func(offset int64, data []byte) error) (int64, error) {
	buffer, _ := chunkPool.Get().(*[ChunkSize]byte)
	defer chunkPool.Put(buffer)
	stat, err := file.Stat()
	if err != nil {
		return 0, err
	}
	// A file that keeps growing is taken at its present size.
	size := stat.Size()
	for offset := int64(0); offset < size; offset += ChunkSize {
		if size > ChunkSize {
			if next, err := file.Seek(offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
				break
			} else if err == nil {
				offset = next - next%ChunkSize
			}
		}
		data := buffer[:max(min(ChunkSize, size-offset), 0)]
		n, err := file.ReadAt(data, offset)
		if errors.Is(err, io.EOF) {
			size = offset + int64(n)
		} else if err != nil {
			return 0, err
		}
		if !AllZeros(data[:n]) {
			if err := visit(offset, data[:n]); err != nil {
				return 0, err
			}
		}
	}
	return size, nil
}

// AllZeros reports whether data could be a hole.
func AllZeros(data []byte) bool {
	return len(data) == 0 || data[0] == 0 && bytes.Equal(data[1:], data[:len(data)-1])
}

// CopySparse copies source into an empty file, sharing blocks where the file
// system can and keeping holes. observe, if set, sees what Chunks would.
func CopySparse(destination, source *os.File, observe func(offset int64, data []byte)) error {
	if observe == nil && Clone(destination, source) {
		return nil
	}
	size, err := Chunks(source, func(offset int64, data []byte) error {
		if observe != nil {
			observe(offset, data)
		}
		_, err := destination.WriteAt(data, offset)
		return err
	})
	if err != nil {
		return err
	}
	return destination.Truncate(size)
}
