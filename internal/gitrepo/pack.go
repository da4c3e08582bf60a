package gitrepo

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"sort"
)

// The layout of a pack and its index, from gitformat-pack(5).
const (
	packIndexMagic = "\xfftOc\x00\x00\x00\x02"
	fanOutOffset   = 8
	namesOffset    = fanOutOffset + 256*4

	deltaByOffset = 6
	deltaByName   = 7
	maxDeltaDepth = 4096 // git's own limit
)

// A pack's files are nil if they are missing.
type pack struct {
	index, data io.ReaderAt
	promisor    bool // from the remote of a partial clone, which can supply whatever its objects name
}

// readAt gives zeros for what cannot be read. Every object is checked against its name in the end.
func readAt(file io.ReaderAt, offset int64, size int) []byte {
	data := make([]byte, size)
	if file != nil && offset >= 0 {
		_, _ = file.ReadAt(data, offset)
	}
	return data
}

// find gives the offset of an object in the pack, or 0.
func (p pack) find(name []byte) int64 {
	if p.data == nil || string(readAt(p.index, 0, len(packIndexMagic))) != packIndexMagic {
		return 0
	}
	size := int64(len(name))
	from, to := int64(0), p.indexUint32(fanOutOffset+4*int64(name[0]))
	if name[0] > 0 {
		from = p.indexUint32(fanOutOffset + 4*int64(name[0]-1))
	}
	i, found := sort.Find(int(to-from), func(i int) int {
		return bytes.Compare(name, readAt(p.index, namesOffset+(from+int64(i))*size, len(name)))
	})
	if !found {
		return 0
	}
	return p.offsetOf(from+int64(i), len(name))
}

// indexUint32 reads a 32-bit integer from the pack's index.
func (p pack) indexUint32(offset int64) int64 {
	return int64(binary.BigEndian.Uint32(readAt(p.index, offset, 4)))
}

func (p pack) count() int64 { return p.indexUint32(namesOffset - 4) }

// offsetOf gives the offset of the object that is at a position in the index.
func (p pack) offsetOf(position int64, idSize int) int64 {
	const large = 1 << 31 // marks a position in the table of 64-bit offsets
	count := p.count()
	offsets := namesOffset + count*int64(idSize+4)
	offset := p.indexUint32(offsets + 4*position)
	if offset >= large {
		offset = int64(binary.BigEndian.Uint64(readAt(p.index, offsets+4*count+8*(offset-large), 8)))
	}
	return offset
}

// unpack reads the object at an offset, through the chain of deltas that leads to it.
func (o *Objects) unpack(p pack, offset int64, idSize int) (kind string, data []byte) {
	var deltas [][]byte
	for deltaBytes := 0; offset > 0 && len(deltas) <= maxDeltaDepth && deltaBytes <= 4*maxObject; deltaBytes += len(data) {
		header := readAt(p.data, offset, 2*binary.MaxVarintLen64+idSize)
		_, used := binary.Uvarint(header) // only its length matters: the stream ends by itself
		if used <= 0 {
			break
		}
		code, base := header[0]>>4&7, int64(0)
		switch code {
		case deltaByOffset:
			distance, size := offsetVarint(header[used:])
			base, used = offset-int64(distance), used+size
		case deltaByName:
			base, used = p.find(header[used:used+idSize]), used+idSize
		}
		if data = o.inflate(p.data, offset+int64(used)); data == nil {
			break
		}
		if code >= deltaByOffset {
			deltas = append(deltas, data)
			offset = base
			continue
		}
		for _, delta := range slices.Backward(deltas) {
			data = applyDelta(data, delta)
			if o.inflated += len(data); o.inflated > maxInflated {
				return "", nil
			}
		}
		return []string{"", "commit", "tree", "blob", "tag", ""}[code], data
	}
	return "", nil
}

// applyDelta gives nil for a delta that is damaged or makes too much.
func applyDelta(base, delta []byte) (out []byte) {
	for range 2 { // the sizes before and after
		_, used := binary.Uvarint(delta)
		if used <= 0 {
			return nil
		}
		delta = delta[used:]
	}
	for len(delta) > 0 {
		op := int(delta[0])
		delta = delta[1:]
		if op < 0x80 {
			if op > len(delta) {
				return nil
			}
			out, delta = append(out, delta[:op]...), delta[op:]
			continue
		}
		// Each bit says that a byte follows: four of the offset to copy from, then three of the length.
		var fields int64
		for bit := range 7 {
			if op>>bit&1 == 1 && len(delta) > 0 {
				fields, delta = fields|int64(delta[0])<<(8*bit), delta[1:]
			}
		}
		from, length := fields&0xffffffff, fields>>32
		if length == 0 {
			length = 0x10000
		}
		if from+length > int64(len(base)) || len(out) > maxObject {
			return nil
		}
		out = append(out, base[from:from+length]...)
	}
	return out
}
