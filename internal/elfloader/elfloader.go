// Package elfloader finds the dynamic loader that a program names.
package elfloader

import (
	"bytes"
	"encoding/binary"
	"io"
)

// Of returns the PT_INTERP of a 64-bit little-endian ELF file, or "". Linkers put it in the first page.
func Of(file io.ReaderAt) string {
	const headerSize, entrySize, interpreter = 64, 56, 3
	page := make([]byte, 4096)
	n, _ := file.ReadAt(page, 0)
	page = page[:n]
	if n < headerSize || !bytes.HasPrefix(page, []byte("\x7fELF\x02\x01")) {
		return ""
	}
	order := binary.LittleEndian
	table := page[min(order.Uint64(page[32:]), uint64(n)):]
	for count := order.Uint16(page[56:]); count > 0 && len(table) >= entrySize; count, table = count-1, table[entrySize:] {
		if offset := order.Uint64(table[8:]); order.Uint32(table) == interpreter && offset < uint64(n) {
			if path, _, ended := bytes.Cut(page[offset:], []byte{0}); ended {
				return string(path)
			}
		}
	}
	return ""
}
