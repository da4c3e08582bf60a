package tree

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// BlockSize is the unit in which large files are read, hashed and left sparse.
const BlockSize = 1 << 20

var blockPool = sync.Pool{New: func() any { return new([BlockSize]byte) }}

// Blocks calls visit with each aligned block of file that is not all zeros,
// without reading holes, and returns the file's size.
func Blocks(file *os.File, visit func(offset int64, data []byte) error) (int64, error) {
	buffer, _ := blockPool.Get().(*[BlockSize]byte)
	defer blockPool.Put(buffer)
	stat, err := file.Stat()
	if err != nil {
		return 0, err
	}
	// A file that keeps growing is taken at its present size.
	size := stat.Size()
	for offset := int64(0); offset < size; offset += BlockSize {
		if size > BlockSize {
			if next, err := file.Seek(offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
				break
			} else if err == nil {
				offset = next - next%BlockSize
			}
		}
		data := buffer[:max(min(BlockSize, size-offset), 0)]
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
// system can and keeping holes. observe, if set, sees what Blocks would.
func CopySparse(destination, source *os.File, observe func(offset int64, data []byte)) error {
	if observe == nil && Clone(destination, source) {
		return nil
	}
	size, err := Blocks(source, func(offset int64, data []byte) error {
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
