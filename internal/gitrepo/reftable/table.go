package reftable

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"strings"
)

const (
	magic = "REFT"
	// Version 1 is for SHA-1. Version 2 ends its header with the name of the hash.
	headerSizeV1, headerSizeV2 = 24, 28
	sha1Size, sha256Size       = 20, 32
	// The footer repeats the header, and adds five positions and a checksum.
	footerExtra = 5*8 + 4

	refBlock, logBlock, indexBlock, objectBlock = 'r', 'g', 'i', 'o'
	blockHeaderSize                             = 4
)

// The kinds of record. A log record is a deletion or has one value.
const (
	deletion = iota
	oneValue
	peeledValue
	symbolicValue
)

var (
	errDamaged  = errors.New("is damaged")
	errTooLarge = errors.New("holds more refs and logs than escrow reads")
)

// A logKey names a log entry by the transaction that made it.
type logKey struct {
	ref    string
	update uint64
}

// compareLogKeys is the order in a table, which has the latest entry of a ref first.
func compareLogKeys(a, b logKey) int {
	return cmp.Or(strings.Compare(a.ref, b.ref), cmp.Compare(b.update, a.update))
}

// A logRecord with the zero entry is a deletion.
type logRecord struct {
	logKey
	entry LogEntry
}

type table struct {
	body                          []byte // all but the footer
	headerSize, blockSize, idSize int
	maxUpdate                     uint64
	logPosition                   int
	budget                        *int // how many more bytes the stack may expand to
}

func parseTable(data []byte, budget *int) (table, error) {
	if len(data) < headerSizeV2 || string(data[:4]) != magic {
		return table{}, errDamaged
	}
	t := table{headerSize: headerSizeV2, blockSize: uint24(data[5:]), idSize: sha1Size, maxUpdate: binary.BigEndian.Uint64(data[16:]), budget: budget}
	switch version, hash := data[4], string(data[headerSizeV1:headerSizeV2]); {
	case version == 1:
		t.headerSize = headerSizeV1
	case version == 2 && hash == "s256":
		t.idSize = sha256Size
	case version != 2 || hash != "sha1":
		return table{}, errors.New("has an unknown version or hash")
	}
	end := len(data) - t.headerSize - footerExtra
	if end < t.headerSize {
		return table{}, errDamaged
	}
	footer, checksum := data[end:len(data)-4], binary.BigEndian.Uint32(data[len(data)-4:])
	logPosition := binary.BigEndian.Uint64(footer[t.headerSize+3*8:])
	footerIntact := bytes.HasPrefix(footer, data[:t.headerSize]) && crc32.ChecksumIEEE(footer) == checksum
	if !footerIntact || logPosition >= uint64(end) || t.maxUpdate > math.MaxInt64 {
		return table{}, errDamaged
	}
	t.body, t.logPosition = data[:end], int(logPosition)
	return t, nil
}

func uint24(data []byte) int { return int(data[0])<<16 | int(data[1])<<8 | int(data[2]) }

// eachRecord visits the records of the run of blocks of one type that starts at a position.
func (t table) eachRecord(blockType byte, position int, visit func(key string, kind int, value *decoder)) error {
	for {
		start := max(position, t.headerSize) // the first block has the file's header in it
		if start >= len(t.body) {
			return nil
		}
		if found := t.body[start]; found != blockType {
			if found != refBlock && found != logBlock && found != indexBlock && found != objectBlock {
				return errDamaged
			}
			return nil
		}
		block, next, err := t.readBlock(position, start)
		if err == nil {
			err = t.visitBlock(block, visit)
		}
		if err != nil {
			return err
		}
		position = next
	}
}

// readBlock gives what follows a block's header, which is at start, and the position of the next block.
func (t table) readBlock(position, start int) (block []byte, next int, err error) {
	if start+blockHeaderSize > len(t.body) {
		return nil, 0, errDamaged
	}
	rest, end := t.body[start+blockHeaderSize:], position+uint24(t.body[start+1:])
	size := end - start - blockHeaderSize
	if *t.budget -= max(size, 0); *t.budget < 0 {
		return nil, 0, errTooLarge
	}
	if t.body[start] != logBlock {
		if size < 0 || size > len(rest) {
			return nil, 0, errDamaged
		}
		if isPadded := end < len(t.body) && t.body[end] == 0; isPadded {
			end = max(end, position+t.blockSize)
		}
		return rest[:size], end, nil
	}
	compressed := bytes.NewReader(rest)
	inflater, err := zlib.NewReader(compressed)
	if err == nil {
		block, err = io.ReadAll(io.LimitReader(inflater, int64(size)+1))
	}
	if err != nil || len(block) != size {
		return nil, 0, errDamaged
	}
	return block, len(t.body) - compressed.Len(), nil
}

func (t table) visitBlock(block []byte, visit func(key string, kind int, value *decoder)) error {
	const recordCost = 64 // about what one takes in memory, beside its strings
	if len(block) < 2 {
		return errDamaged
	}
	// The offsets at the end only serve a binary search.
	end := len(block) - 2 - 3*int(binary.BigEndian.Uint16(block[len(block)-2:]))
	if end < 0 {
		return errDamaged
	}
	in, key := decoder{rest: block[:end], idSize: t.idSize}, ""
	for len(in.rest) > 0 {
		shared, sizeAndKind := in.varint(), in.varint()
		if shared > uint64(len(key)) {
			return errDamaged
		}
		previous := key
		key = key[:shared] + string(in.bytes(sizeAndKind>>3))
		if *t.budget -= int(shared) + recordCost; *t.budget < 0 {
			return errTooLarge
		}
		visit(key, int(sizeAndKind&7), &in)
		if in.failed || key <= previous {
			return errDamaged
		}
	}
	return nil
}

// applyRefs lays the table's refs over those of older tables. A deleted one gets the zero Ref.
func (t table) applyRefs(refs map[string]Ref) error {
	return t.eachRecord(refBlock, 0, func(name string, kind int, in *decoder) {
		in.varint() // the transaction
		switch kind {
		case deletion:
			refs[name] = Ref{}
		case oneValue:
			refs[name] = Ref{ID: in.id()}
		case peeledValue:
			refs[name] = Ref{ID: in.id(), Peeled: in.id()}
		case symbolicValue:
			refs[name] = Ref{Target: in.string()}
		default:
			in.failed = true
		}
	})
}

// applyLogs lays the table's log entries over those of older tables.
func (t table) applyLogs(entries map[logKey]LogEntry) error {
	return t.eachRecord(logBlock, t.logPosition, func(rawKey string, kind int, in *decoder) {
		ref, update, _ := strings.Cut(rawKey, "\x00")
		if len(update) != 8 || kind > oneValue {
			in.failed = true
			return
		}
		key := logKey{ref, ^binary.BigEndian.Uint64([]byte(update))}
		if kind == deletion {
			delete(entries, key)
			return
		}
		entries[key] = LogEntry{Old: in.id(), New: in.id(), Name: in.string(), Email: in.string(), Time: in.varint(), Zone: in.int16(), Message: in.string()}
	})
}

// A decoder that runs out of bytes sets failed, and gives zero values.
type decoder struct {
	rest   []byte
	idSize int
	failed bool
}

func (d *decoder) bytes(size uint64) []byte {
	if size > uint64(len(d.rest)) {
		d.failed = true
		return nil
	}
	taken := d.rest[:size]
	d.rest = d.rest[size:]
	return taken
}

func (d *decoder) id() string     { return hex.EncodeToString(d.bytes(uint64(d.idSize))) }
func (d *decoder) string() string { return string(d.bytes(d.varint())) }

func (d *decoder) int16() int16 {
	if data := d.bytes(2); !d.failed {
		return int16(binary.BigEndian.Uint16(data))
	}
	return 0
}

func (d *decoder) varint() (value uint64) {
	for i, b := range d.rest[:min(len(d.rest), binary.MaxVarintLen64)] {
		value = value<<7 | uint64(b&0x7f)
		if b < 0x80 {
			d.rest = d.rest[i+1:]
			return value
		}
		value++
	}
	d.failed = true
	return 0
}
