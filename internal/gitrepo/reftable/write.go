package reftable

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
)

const (
	targetBlockSize = 4 << 10
	maxBlockSize    = 1<<24 - 1
	restartInterval = 16 // every so many records, a key is written whole
)

// Extend gives the tables of a stack that has the wanted contents: those of s,
// and one more unless it has them already. Its object IDs take idSize bytes.
func (s *Stack) Extend(want Contents, idSize int) ([]File, error) {
	logs, err := s.logChanges(want.Logs)
	if err != nil {
		return nil, err
	}
	w := writer{idSize: idSize, minUpdate: s.nextUpdate, maxUpdate: s.nextUpdate}
	for _, log := range logs {
		w.maxUpdate = max(w.maxUpdate, log.update)
	}
	var refRecords, logRecords []record
	for _, name := range unionOfKeys(s.Refs, want.Refs) {
		if !s.Refs[name].Same(want.Refs[name]) {
			refRecords = append(refRecords, w.refRecord(name, want.Refs[name]))
		}
	}
	for _, log := range logs {
		logRecords = append(logRecords, w.logRecord(log))
	}
	if len(refRecords)+len(logRecords) == 0 {
		return s.Files, nil
	}
	data := w.table(refRecords, logRecords)
	// Git ends the name at random. A checksum makes the same plan come out the same.
	name := fmt.Sprintf("0x%012x-0x%012x-%08x.ref", w.minUpdate, w.maxUpdate, crc32.ChecksumIEEE(data[:len(data)-4]))
	return append(slices.Clip(s.Files), File{name, data}), w.err
}

// Encode gives a single table with the contents, or nothing if there are none.
func Encode(contents Contents, idSize int) ([]byte, error) {
	empty, _ := NewStack(nil)
	files, err := empty.Extend(contents, idSize)
	if len(files) == 0 {
		return nil, err
	}
	return files[0].Data, err
}

// Decode reads what Encode gave.
func Decode(data []byte) (Contents, error) {
	if len(data) == 0 {
		return Over(Contents{}, nil)
	}
	return Over(Contents{}, []File{{"of a note", data}})
}

// logChanges lists in a table's order what turns the stack's logs into the wanted
// ones. A log is deleted from where it differs, and the rest is written anew.
func (s *Stack) logChanges(want map[string][]LogEntry) (changes []logRecord, err error) {
	logs, err := s.logs()
	for ref, log := range logs {
		for _, old := range log[sharedLength(log, want[ref]):] {
			changes = append(changes, logRecord{logKey: old.logKey})
		}
	}
	for ref, log := range want {
		for i, entry := range log[sharedLength(logs[ref], log):] {
			changes = append(changes, logRecord{logKey{ref, s.nextUpdate + uint64(i)}, entry})
		}
	}
	// A new entry replaces a deletion that has its key, so it must sort first.
	slices.Reverse(changes)
	slices.SortStableFunc(changes, func(a, b logRecord) int { return compareLogKeys(a.logKey, b.logKey) })
	return slices.CompactFunc(changes, func(a, b logRecord) bool { return a.logKey == b.logKey }), err
}

func sharedLength(log []logRecord, want []LogEntry) (n int) {
	for n < len(log) && n < len(want) && log[n].entry == want[n] {
		n++
	}
	return n
}

type record struct {
	key   string
	kind  int
	value []byte
}

// A writer makes one table, whose blocks are not aligned.
type writer struct {
	idSize               int
	minUpdate, maxUpdate uint64
	out                  []byte
	headerSize           int
	err                  error
}

func (w *writer) refRecord(name string, ref Ref) record {
	value := appendVarint(nil, w.maxUpdate-w.minUpdate)
	switch {
	case ref.Target != "":
		return record{name, symbolicValue, appendString(value, ref.Target)}
	case ref.Peeled != "":
		return record{name, peeledValue, w.appendID(w.appendID(value, ref.ID), ref.Peeled)}
	case ref.ID != "":
		return record{name, oneValue, w.appendID(value, ref.ID)}
	}
	return record{name, deletion, value}
}

func (w *writer) logRecord(log logRecord) record {
	key, entry := string(binary.BigEndian.AppendUint64([]byte(log.ref+"\x00"), ^log.update)), log.entry
	if entry == (LogEntry{}) {
		return record{key, deletion, nil}
	}
	value := w.appendID(w.appendID(nil, entry.Old), entry.New)
	value = appendString(appendString(value, entry.Name), entry.Email)
	value = binary.BigEndian.AppendUint16(appendVarint(value, entry.Time), uint16(entry.Zone))
	return record{key, oneValue, appendString(value, entry.Message)}
}

func (w *writer) appendID(out []byte, id string) []byte {
	raw, err := hex.DecodeString(id)
	if err != nil || len(raw) != w.idSize {
		w.err = errors.New("a ref names an object by another hash than the repository's")
	}
	return append(out, raw...)
}

func (w *writer) table(refs, logs []record) []byte {
	header := []byte(magic + "\x01\x00\x00\x00") // version 1, and no alignment
	header = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(header, w.minUpdate), w.maxUpdate)
	if w.idSize == sha256Size {
		header[len(magic)] = 2
		header = append(header, "s256"...)
	}
	w.out, w.headerSize = slices.Clone(header), len(header)
	_, refIndex := w.section(refBlock, refs)
	logPosition, logIndex := w.section(logBlock, logs)
	footer := header
	for _, position := range []int{refIndex, 0, 0, logPosition, logIndex} { // it has no blocks by object
		footer = binary.BigEndian.AppendUint64(footer, uint64(position))
	}
	return binary.BigEndian.AppendUint32(append(w.out, footer...), crc32.ChecksumIEEE(footer))
}

// section writes blocks, and an index if there are several. It gives the position of each, or 0.
func (w *writer) section(blockType byte, records []record) (first, index int) {
	var blocks []record
	for len(records) > 0 {
		position, taken := w.block(blockType, records, targetBlockSize)
		if len(blocks) == 0 {
			first = position
		}
		blocks = append(blocks, record{key: records[taken-1].key, value: appendVarint(nil, uint64(position))})
		records = records[taken:]
	}
	if len(blocks) > 1 {
		index, _ = w.block(indexBlock, blocks, maxBlockSize)
	}
	return first, index
}

// block writes records until it has reached a size, and says where it is and how many it took.
func (w *writer) block(blockType byte, records []record, size int) (position, taken int) {
	if len(w.out) > w.headerSize {
		position = len(w.out)
	}
	start, out := len(w.out), w.out
	out = append(out, blockType, 0, 0, 0)
	var restarts []byte
	for ; taken < len(records) && len(out)-position < size; taken++ {
		r, shared := records[taken], 0
		if taken%restartInterval == 0 {
			restarts = appendUint24(restarts, len(out)-position)
		} else {
			shared = sharedPrefix(records[taken-1].key, r.key)
		}
		out = appendVarint(appendVarint(out, uint64(shared)), uint64((len(r.key)-shared)<<3|r.kind))
		out = append(append(out, r.key[shared:]...), r.value...)
	}
	out = binary.BigEndian.AppendUint16(append(out, restarts...), uint16(len(restarts)/3))
	if len(out)-position > maxBlockSize {
		w.err = errors.New("a ref or a log entry is too large for a table")
	}
	copy(out[start+1:], appendUint24(nil, len(out)-position))
	if body := start + blockHeaderSize; blockType == logBlock {
		out = append(out[:body], deflate(out[body:])...)
	}
	w.out = out
	return position, taken
}

func deflate(data []byte) []byte {
	var compressed bytes.Buffer
	deflater := zlib.NewWriter(&compressed)
	_, _ = deflater.Write(data) // a buffer takes anything
	_ = deflater.Close()
	return compressed.Bytes()
}

func sharedPrefix(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

func appendUint24(out []byte, n int) []byte { return append(out, byte(n>>16), byte(n>>8), byte(n)) }

func appendString(out []byte, s string) []byte {
	return append(appendVarint(out, uint64(len(s))), s...)
}

func appendVarint(out []byte, n uint64) []byte {
	start := len(out)
	out = append(out, byte(n&0x7f))
	for n >>= 7; n > 0; n >>= 7 {
		n--
		out = append(out, 0x80|byte(n&0x7f))
	}
	slices.Reverse(out[start:])
	return out
}
