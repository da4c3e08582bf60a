package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/escrow/escrow/internal/wire"
)

// A pack is a line such as "escrow pack 2", and then records:
//
//	digest (32 bytes) | kind (1) | length of the data (4) | CRC-32 of those 37 bytes (4) | data
const (
	packKind   = "pack"
	headerSize = 41
)

// packID is the time at which a pack was made, in nanoseconds, and so orders the packs.
type packID uint64

func (id packID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

func parsePackID(name string) (packID, bool) {
	id, err := strconv.ParseUint(name, 16, 64)
	return packID(id), err == nil
}

type recordKind uint8

const (
	plainRecord recordKind = 1 // the contents themselves
	listRecord  recordKind = 2 // the chunks that make up the contents
)

type record struct {
	digest Digest
	kind   recordKind
	data   []byte
}

// location is where a record's header is, and how long its data.
type location struct {
	pack           packID
	offset, length uint32
}

func (l location) size() int64 { return headerSize + int64(l.length) }

func (r record) appendTo(buffer []byte) []byte {
	start := len(buffer)
	buffer = append(append(buffer, r.digest[:]...), byte(r.kind))
	buffer = binary.LittleEndian.AppendUint32(buffer, uint32(len(r.data)))
	buffer = binary.LittleEndian.AppendUint32(buffer, crc32.ChecksumIEEE(buffer[start:]))
	return append(buffer, r.data...)
}

// parseHeader returns a record without its data.
func parseHeader(header []byte) (r record, length uint32, ok bool) {
	if len(header) < headerSize || crc32.ChecksumIEEE(header[:37]) != binary.LittleEndian.Uint32(header[37:]) {
		return record{}, 0, false
	}
	return record{digest: Digest(header[:32]), kind: recordKind(header[32])}, binary.LittleEndian.Uint32(header[33:]), true
}

// check reports whether the record's data is sound, and returns the chunks of a list.
func (r record) check() (chunks []chunk, ok bool) {
	if r.kind == listRecord {
		list, ok := parseList(r.data)
		return list.chunks, ok
	}
	return nil, r.kind == plainRecord && DigestOf(r.data) == r.digest
}

// packFiles keeps some packs open for reading.
type packFiles struct {
	dir   string
	mutex sync.RWMutex // read-locked while a file is in use
	open  map[packID]*os.File
}

func (p *packFiles) path(id packID) string { return filepath.Join(p.dir, id.String()) }

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// use reads the record at place and, if it has the digest, returns what accept makes of it. The data is good only during that call.
func (p *packFiles) use(digest Digest, place location, accept func(record) bool) bool {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	data, ok := p.read(buffer, digest, place)
	return ok && accept(data)
}

func (p *packFiles) read(buffer *[]byte, digest Digest, place location) (record, bool) {
	// A damaged index could ask for any amount of memory, so the rest of a long record waits until its header is checked.
	for size := min(place.size(), headerSize+maxChunk); ; size = place.size() {
		*buffer = slices.Grow((*buffer)[:0], int(size))[:size]
		if p.readAt(place.pack, *buffer, int64(place.offset)) != nil {
			return record{}, false
		}
		found, length, ok := parseHeader(*buffer)
		if !ok || found.digest != digest || length != place.length {
			return record{}, false
		}
		if size == place.size() {
			found.data = (*buffer)[headerSize:]
			return found, true
		}
	}
}

// kindAt reads only the header at place, and reports whether that has the digest.
func (p *packFiles) kindAt(digest Digest, place location) (_ recordKind, exists bool) {
	header := make([]byte, headerSize)
	if p.readAt(place.pack, header, int64(place.offset)) != nil {
		return 0, false
	}
	found, length, ok := parseHeader(header)
	return found.kind, ok && found.digest == digest && length == place.length
}

func (p *packFiles) readAt(id packID, into []byte, offset int64) error {
	const maxOpen = 32
	p.mutex.RLock()
	if file := p.open[id]; file != nil {
		defer p.mutex.RUnlock()
		_, err := file.ReadAt(into, offset)
		return err
	}
	p.mutex.RUnlock()

	file, err := openEvenIfCondemned(p.path(id))
	if err != nil {
		return err
	}
	_, err = file.ReadAt(into, offset)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if len(p.open) >= maxOpen || p.open[id] != nil {
		p.closeAll()
	}
	if p.open == nil {
		p.open = map[packID]*os.File{}
	}
	p.open[id] = file
	return err
}

func (p *packFiles) close() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.closeAll()
}

func (p *packFiles) closeAll() {
	for _, file := range p.open {
		_ = file.Close()
	}
	clear(p.open)
}

// namesOf lists the names to try for a pack or a clone. The plain one comes twice, since a collection renames in both directions.
func namesOf(path string) []string { return []string{path, path + condemnedSuffix, path} }

func openEvenIfCondemned(path string) (file *os.File, err error) {
	for _, name := range namesOf(path) {
		if file, err = os.Open(name); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return file, err
}

// packed is a record that a scan of a pack has found, without its data.
type packed struct {
	digest Digest
	kind   recordKind
	location
}

// scanPack lists the records of a pack, and returns its size. After a damaged header it goes on at the next of resumeAt.
func scanPack(path string, id packID, resumeAt func() []int64) (records []packed, size int64, err error) {
	file, err := openEvenIfCondemned(path)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	if size, err = file.Seek(0, io.SeekEnd); err != nil {
		return nil, 0, err
	}
	var window []byte // what was last read, from windowAt on
	var windowAt int64
	buffer := make([]byte, 16<<10)
	for offset := int64(len(wire.Header(packKind))); offset+headerSize <= size; {
		if offset+headerSize > windowAt+int64(len(window)) {
			n, err := file.ReadAt(buffer, offset)
			if err != nil && !errors.Is(err, io.EOF) {
				return nil, 0, err
			}
			window, windowAt = buffer[:n], offset
		}
		found, length, ok := parseHeader(window[offset-windowAt:])
		place := location{id, uint32(offset), length}
		if ok && offset+place.size() <= size {
			records = append(records, packed{found.digest, found.kind, place})
			offset += place.size()
			continue
		}
		starts := resumeAt()
		next := slices.IndexFunc(starts, func(start int64) bool { return start > offset })
		if next < 0 {
			break
		}
		offset = starts[next]
	}
	return records, size, nil
}

func rewriteRecord(path string, place location) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // a collection writes it again
	}
	if err != nil {
		return err
	}
	at := int64(place.offset)
	_, err = io.Copy(io.NewOffsetWriter(file, at), io.NewSectionReader(file, at, place.size()))
	return errors.Join(err, file.Close())
}
