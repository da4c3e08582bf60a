package gitrepo

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const sharedIndexPrefix = "sharedindex."

// IsSharedIndex reports whether an absolute path is that of the shared part of a split index.
func IsSharedIndex(path string) bool {
	return strings.HasPrefix(filepath.Base(path), sharedIndexPrefix) && PartAt(path) == Cache
}

// JoinIndex turns a split index, which was read at path, into one that needs no other file.
// It looks for the shared file on the host, and then with elsewhere, which may be nil.
// Anything else comes back as it is, as does an index whose shared file is lost.
func JoinIndex(path string, data []byte, readFallback func(path string) ([]byte, error)) []byte {
	ix, isSplit := parseSplit(data)
	if !isSplit || ix.join(filepath.Dir(path), readFallback) != nil {
		return data
	}
	return ix.encode()
}

// IsSplitIndex reports whether an index needs a shared file.
func IsSplitIndex(data []byte) bool {
	_, isSplit := parseSplit(data)
	return isSplit
}

func parseSplit(data []byte) (ix index, isSplit bool) {
	if !bytes.Contains(data, []byte("link\x00")) { // the extension's name, and the first byte of its size
		return index{}, false
	}
	ix, err := parseIndex(data)
	return ix, err == nil && ix.splitExtension != nil
}

// readIndex reads the host's index.
func (r *Repo) readIndex() (index, error) {
	data, err := readFile(filepath.Join(r.GitDir, "index"), maxIndexOrRefs, 0)
	if err != nil {
		return index{}, err
	}
	ix, err := parseIndex(data)
	if err == nil && ix.splitExtension != nil {
		err = ix.join(r.GitDir, nil)
	}
	if err != nil {
		return index{}, err
	}
	return ix, nil
}

// join gives a split index all of its entries.
func (ix *index) join(gitDir string, readFallback func(path string) ([]byte, error)) error {
	if len(ix.splitExtension) < ix.hashSize {
		return errIndexDamaged
	}
	id, bitmaps := ix.splitExtension[:ix.hashSize], ix.splitExtension[ix.hashSize:]
	ix.splitExtension = nil
	if allZero(id) {
		return nil
	}
	path := filepath.Join(gitDir, sharedIndexPrefix+hex.EncodeToString(id))
	data, err := readFile(path, maxIndexOrRefs, syscall.O_NOFOLLOW)
	if err != nil && readFallback != nil {
		data, err = readFallback(path)
	}
	if err != nil {
		return err
	}
	shared, err := parseCheckedIndex(data)
	if err != nil || shared.hashSize != ix.hashSize || !bytes.HasSuffix(data, id) {
		return errIndexDamaged
	}
	ix.entries, err = joinSplit(shared.entries, ix.entries, bitmaps)
	return err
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
