package gitrepo

import (
	"encoding/binary"
	"encoding/hex"
	"path/filepath"
	"slices"
)

// readIndex reads the host's index, with the shared file of a split one.
func (r *Repo) readIndex() (index, error) {
	ix, err := readIndexFile(filepath.Join(r.GitDir, "index"))
	if err != nil || ix.link == nil {
		return ix, err
	}
	if len(ix.link) < ix.hashSize {
		return index{}, errIndexDamaged
	}
	id, bitmaps := ix.link[:ix.hashSize], ix.link[ix.hashSize:]
	if allZero(id) {
		return ix, nil
	}
	shared, err := readIndexFile(filepath.Join(r.GitDir, "sharedindex."+hex.EncodeToString(id)))
	if err != nil {
		return index{}, err
	}
	ix.entries, err = joinSplit(shared.entries, ix.entries, bitmaps)
	return ix, err
}

func readIndexFile(path string) (index, error) {
	data, err := readFile(path, maxTable, 0)
	if err != nil {
		return index{}, err
	}
	return parseIndex(data)
}

// joinSplit deletes and replaces the shared entries that two bitmaps select.
// Replacements come first in own, without names; the rest are additions.
func joinSplit(shared, own []entry, bitmaps []byte) ([]entry, error) {
	deleted, bitmaps := readBitmap(bitmaps, len(shared))
	replaced, _ := readBitmap(bitmaps, len(shared))
	if deleted == nil || replaced == nil {
		return nil, errIndexDamaged
	}
	var joined []entry
	for i, e := range shared {
		if replaced[i] {
			if len(own) == 0 {
				return nil, errIndexDamaged
			}
			own[0].name = e.name
			e, own = own[0], own[1:]
		}
		if !deleted[i] {
			joined = append(joined, e)
		}
	}
	joined = append(joined, own...)
	slices.SortFunc(joined, compareEntries)
	return joined, nil
}

// readBitmap decodes the first size bits of an EWAH bitmap, or gives nil. Each
// marker word holds a bit, how many words repeat it, and how many literal
// words follow.
func readBitmap(data []byte, size int) (bits []bool, rest []byte) {
	if len(data) < 12 {
		return nil, nil
	}
	end := 8 + 8*int(binary.BigEndian.Uint32(data[4:]))
	if end+4 > len(data) {
		return nil, nil
	}
	bits = make([]bool, 0, size)
	var literals uint64
	for chunk := range slices.Chunk(data[8:end], 8) {
		word := binary.BigEndian.Uint64(chunk)
		if literals > 0 {
			for i := range min(64, size-len(bits)) {
				bits = append(bits, word>>i&1 == 1)
			}
			literals--
			continue
		}
		for range min(64*int(uint32(word>>1)), size-len(bits)) {
			bits = append(bits, word&1 == 1)
		}
		literals = word >> 33
	}
	return bits[:size], data[end+4:]
}
