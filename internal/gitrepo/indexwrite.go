package gitrepo

import (
	"encoding/binary"
	"slices"
)

const prefixVersion = 4 // of an index in which each name says only how it differs from the last

// encode writes the index whole. Unless it has prefixVersion, it gets the oldest version that can hold its entries.
func (ix *index) encode() []byte {
	version := uint32(2)
	if ix.version == prefixVersion {
		version = prefixVersion
	} else if slices.ContainsFunc(ix.entries, func(e entry) bool { return e.extended != 0 }) {
		version = 3
	}
	out := binary.BigEndian.AppendUint32([]byte("DIRC"), version)
	out = binary.BigEndian.AppendUint32(out, uint32(len(ix.entries)))
	var previous []byte
	for _, e := range ix.entries {
		start := len(out)
		out = append(append(out, e.stat...), e.id...)
		flags := e.flags | uint16(min(len(e.name), flagNameLength))
		if e.extended == 0 {
			out = binary.BigEndian.AppendUint16(out, flags)
		} else {
			out = binary.BigEndian.AppendUint16(out, flags|flagExtended)
			out = binary.BigEndian.AppendUint16(out, e.extended)
		}
		if version == prefixVersion {
			out, previous = appendNameAfter(out, previous, e.name), e.name
		} else {
			out = append(out, e.name...)
			out = append(out, make([]byte, 8-(len(out)-start)%8)...)
		}
	}
	if len(ix.cacheTree) > 0 {
		out = appendExtension(out, "TREE", ix.cacheTree)
	}
	if len(ix.resolveUndo) > 0 {
		out = appendExtension(out, "REUC", ix.resolveUndo)
	}
	if slices.ContainsFunc(ix.entries, entry.isSparseDir) {
		out = appendExtension(out, "sdir", nil)
	}
	digest := newHash(ix.hashSize)
	digest.Write(out)
	return digest.Sum(out)
}

// appendNameAfter writes how many bytes to take from the end of previous, and what to put there.
func appendNameAfter(out, previous, name []byte) []byte {
	shared := 0
	for shared < len(previous) && shared < len(name) && previous[shared] == name[shared] {
		shared++
	}
	start, strip := len(out), len(previous)-shared
	out = append(out, byte(strip&0x7f))
	for strip >>= 7; strip > 0; strip >>= 7 { // see offsetVarint
		strip--
		out = append(out, 0x80|byte(strip&0x7f))
	}
	slices.Reverse(out[start:])
	return append(append(out, name[shared:]...), 0)
}

func appendExtension(out []byte, name string, data []byte) []byte {
	return append(binary.BigEndian.AppendUint32(append(out, name...), uint32(len(data))), data...)
}
