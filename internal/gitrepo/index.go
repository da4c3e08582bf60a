package gitrepo

import (
	"bytes"
	"cmp"
	"crypto/sha1" //nolint:gosec // git's format names objects by SHA-1
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"slices"
)

// The layout of an index, from gitformat-index(5).
const (
	indexHeaderSize = 12
	statSize        = 40 // ten 32-bit fields
	mtimeOffset     = 8
	deviceOffset    = 16
	modeOffset      = 24

	flagAssumeValid = 0x8000
	flagExtended    = 0x4000
	flagStage       = 0x3000
	flagNameLength  = 0x0fff

	flagSkipWorktree   = 0x4000
	flagIntentToAdd    = 0x2000
	knownExtendedFlags = flagSkipWorktree | flagIntentToAdd
)

var errIndexDamaged = errors.New("the git index is damaged")

// An entry's slices point into the bytes that were parsed.
type entry struct {
	stat     []byte
	id       []byte
	name     []byte
	flags    uint16 // assume-valid and the stage
	extended uint16
}

func (e entry) mode() []byte  { return e.stat[modeOffset : modeOffset+4] }
func (e entry) mtime() uint32 { return binary.BigEndian.Uint32(e.stat[mtimeOffset:]) }
func (e entry) stage() uint16 { return e.flags & flagStage }

// isSparseDir reports whether the entry stands for a whole directory outside a sparse checkout.
func (e entry) isSparseDir() bool { return bytes.HasSuffix(e.name, []byte("/")) }

func compareEntries(a, b entry) int {
	return cmp.Or(bytes.Compare(a.name, b.name), cmp.Compare(a.stage(), b.stage()))
}

func sameEntry(a, b entry) bool {
	return a.flags == b.flags && a.extended == b.extended && bytes.Equal(a.id, b.id) && bytes.Equal(a.mode(), b.mode())
}

type index struct {
	version        uint32
	hashSize       int
	entries        []entry // by name, then stage
	resolveUndo    []byte
	cacheTree      []byte // spares git from hashing directories again; good only for these very entries
	splitExtension []byte // the "link" extension of a split index, whose other entries are in a shared file
}

func newHash(size int) hash.Hash {
	if size == sha256.Size {
		return sha256.New()
	}
	return sha1.New() //nolint:gosec // see the import
}

// IndexDigest is equal for two indexes that differ only by a refresh: stat
// data, cache extensions or the format's version. It fails for an index that
// it cannot fully understand, such as a split one; see JoinIndex.
func IndexDigest(data []byte) ([32]byte, error) {
	ix, err := parseCheckedIndex(data)
	if err != nil {
		return [32]byte{}, err
	}
	digest := sha256.New()
	record := binary.BigEndian.AppendUint64(nil, uint64(len(ix.entries)))
	digest.Write(record)
	for _, e := range ix.entries {
		record = append(append(record[:0], e.mode()...), e.id...)
		record = binary.BigEndian.AppendUint16(record, e.flags)
		record = binary.BigEndian.AppendUint16(record, e.extended)
		record = append(append(record, e.name...), 0)
		digest.Write(record)
	}
	digest.Write(ix.resolveUndo)
	return [32]byte(digest.Sum(nil)), nil
}

// parseCheckedIndex wants a whole index with the right checksum, or with the
// zeros that index.skipHash leaves.
func parseCheckedIndex(data []byte) (index, error) {
	ix, err := parseIndex(data)
	if err != nil {
		return index{}, err
	}
	if ix.splitExtension != nil {
		return index{}, errors.New("the git index is split")
	}
	body, sum := data[:len(data)-ix.hashSize], data[len(data)-ix.hashSize:]
	if allZero(sum) {
		return ix, nil
	}
	digest := newHash(ix.hashSize)
	digest.Write(body)
	if !bytes.Equal(digest.Sum(nil), sum) {
		return index{}, errIndexDamaged
	}
	return ix, nil
}

func allZero(data []byte) bool { return len(bytes.TrimLeft(data, "\x00")) == 0 }

// parseIndex tries each hash size, because an index does not name its own.
func parseIndex(data []byte) (index, error) {
	ix, err := parseIndexWith(data, sha1.Size)
	if err != nil {
		if wide, wideErr := parseIndexWith(data, sha256.Size); wideErr == nil {
			return wide, nil
		}
	}
	return ix, err
}

func parseIndexWith(data []byte, hashSize int) (index, error) {
	if len(data) < indexHeaderSize+hashSize || string(data[:4]) != "DIRC" {
		return index{}, errIndexDamaged
	}
	ix := index{version: binary.BigEndian.Uint32(data[4:]), hashSize: hashSize}
	if ix.version < 2 || ix.version > 4 {
		return index{}, fmt.Errorf("git index version %d is not supported", ix.version)
	}
	count := int(binary.BigEndian.Uint32(data[8:]))
	rest := data[indexHeaderSize : len(data)-hashSize]
	if count > len(rest)/(statSize+hashSize) {
		return index{}, errIndexDamaged
	}
	ix.entries = make([]entry, 0, count)
	// Version 4 shares prefixes, so a small file could spell out huge names.
	nameBudget := 8*len(data) + 1<<20
	var previous entry
	for range count {
		e, size := ix.parseEntry(rest, previous.name)
		nameBudget -= len(e.name)
		outOfOrder := len(previous.name) > 0 && compareEntries(previous, e) >= 0
		if size == 0 || nameBudget < 0 || outOfOrder {
			return index{}, errIndexDamaged
		}
		ix.entries = append(ix.entries, e)
		rest = rest[size:]
		previous = e
	}
	if err := ix.parseExtensions(rest); err != nil {
		return index{}, err
	}
	if ix.splitExtension == nil && count > 0 && len(ix.entries[0].name) == 0 {
		return index{}, errIndexDamaged
	}
	return ix, nil
}

// parseEntry returns the entry at the start of data and its size, or size 0.
func (ix *index) parseEntry(data, previousName []byte) (entry, int) {
	at := statSize + ix.hashSize
	if len(data) < at+4 {
		return entry{}, 0
	}
	flags := binary.BigEndian.Uint16(data[at:])
	e := entry{stat: data[:statSize], id: data[statSize:at], flags: flags & (flagAssumeValid | flagStage)}
	at += 2
	if flags&flagExtended != 0 {
		e.extended = binary.BigEndian.Uint16(data[at:])
		at += 2
	}
	var prefix []byte
	if ix.version == 4 {
		strip, size := offsetVarint(data[at:])
		if size == 0 || strip > len(previousName) {
			return entry{}, 0
		}
		prefix, at = previousName[:len(previousName)-strip], at+size
	}
	length := bytes.IndexByte(data[at:], 0)
	if length < 0 {
		return entry{}, 0
	}
	e.name = data[at : at+length]
	if len(prefix) > 0 {
		e.name = slices.Concat(prefix, e.name)
	}
	size := at + length + 1
	if ix.version < 4 {
		size = (size + 7) &^ 7
	}
	if size > len(data) || int(flags&flagNameLength) != min(len(e.name), flagNameLength) || e.extended&^knownExtendedFlags != 0 {
		return entry{}, 0
	}
	return e, size
}

// offsetVarint decodes git's variable-length integer; size is 0 if it cannot.
func offsetVarint(data []byte) (value, size int) {
	for i, b := range data[:min(len(data), 7)] {
		value = value<<7 | int(b&0x7f)
		if b < 0x80 {
			return value, i + 1
		}
		value++
	}
	return 0, 0
}

func (ix *index) parseExtensions(data []byte) error {
	for len(data) > 0 {
		if len(data) < 8 {
			return errIndexDamaged
		}
		name, size := string(data[:4]), int(binary.BigEndian.Uint32(data[4:]))
		if data = data[8:]; size > len(data) {
			return errIndexDamaged
		}
		switch name {
		case "TREE":
			ix.cacheTree = data[:size]
		case "REUC":
			ix.resolveUndo = data[:size]
		case "link":
			ix.splitExtension = data[:size]
		case "sdir": // the entries say so too
		default:
			if optional := name[0] >= 'A' && name[0] <= 'Z'; !optional {
				return fmt.Errorf("the git index has the unknown extension %q", name)
			}
		}
		data = data[size:]
	}
	return nil
}

// from returns the entries that sort at or after name.
func (ix *index) from(name []byte) []entry {
	at, _ := slices.BinarySearchFunc(ix.entries, name, func(e entry, name []byte) int { return bytes.Compare(e.name, name) })
	return ix.entries[at:]
}

// entriesNamed returns the entries of one path: one, or one per stage of a conflict.
func (ix *index) entriesNamed(name []byte) []entry { return leadingEntries(ix.from(name), name) }

// leadingEntries returns the entries at the start of the slice that have this name.
func leadingEntries(entries []entry, name []byte) []entry {
	n := 0
	for n < len(entries) && bytes.Equal(entries[n].name, name) {
		n++
	}
	return entries[:n]
}

// entriesBelow returns the entries from the first one inside dir to the end of the index, or nil if none is inside.
func (ix *index) entriesBelow(dir []byte) []entry {
	prefix := slices.Concat(dir, []byte("/"))
	if rest := ix.from(prefix); len(rest) > 0 && bytes.HasPrefix(rest[0].name, prefix) {
		return rest
	}
	return nil
}
