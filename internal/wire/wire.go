// Package wire is the binary encoding of what escrow stores and of the messages
// between its processes. Unlike JSON it keeps names that are not UTF-8.
//
// A stored record has tagged fields, so that a later escrow can add one: see Codec.
// Stored files hold such records in frames with a checksum, and are replaced atomically.
// A message has only values in a fixed order, since both ends are one program: see Writer, Reader and Conn.
package wire

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed reports bytes that a Writer did not produce.
var ErrMalformed = errors.New("malformed record")

// Writer appends values to Data.
type Writer struct{ Data []byte }

// Int writes n as a signed varint.
func (w *Writer) Int(n int64) { w.Data = binary.AppendVarint(w.Data, n) }

// Len writes a count or another small number.
func (w *Writer) Len(n int) { w.Int(int64(n)) }

// Bool writes 0 or 1.
func (w *Writer) Bool(b bool) {
	if b {
		w.Int(1)
	} else {
		w.Int(0)
	}
}

// String writes the length of s, then its bytes.
func (w *Writer) String(s string) {
	w.Len(len(s))
	w.Data = append(w.Data, s...)
}

// Bytes writes the length of b, then b.
func (w *Writer) Bytes(b []byte) {
	w.Len(len(b))
	w.Data = append(w.Data, b...)
}

// Strings writes a count, then each string.
func (w *Writer) Strings(list []string) {
	w.Len(len(list))
	for _, s := range list {
		w.String(s)
	}
}

// Reader takes values off the front of its bytes. After the first failure it
// returns zero values, so a caller checks Err once at the end.
type Reader struct {
	rest []byte
	err  error
}

// NewReader reads from data, without copying it.
func NewReader(data []byte) *Reader { return &Reader{rest: data} }

// Err reports whether any read failed.
func (r *Reader) Err() error { return r.err }

// More reports whether anything is left to read.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Fail marks the input as malformed.
func (r *Reader) Fail() { r.rest, r.err = nil, ErrMalformed }

// Int reads a signed varint.
func (r *Reader) Int() int64 {
	n, size := binary.Varint(r.rest)
	if size <= 0 {
		r.Fail()
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

// Len reads a count. Every item takes a byte at least, which bounds it.
func (r *Reader) Len() int {
	n := r.Int()
	if n < 0 || n > int64(len(r.rest)) {
		r.Fail()
		return 0
	}
	return int(n)
}

// Bool reads what Writer.Bool wrote.
func (r *Reader) Bool() bool { return r.Int() != 0 }

// Bytes reads a byte string, which aliases the input.
func (r *Reader) Bytes() []byte {
	n := r.Len()
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

// String reads a string.
func (r *Reader) String() string { return string(r.Bytes()) }

// Strings reads what Writer.Strings wrote.
func (r *Reader) Strings() []string {
	var list []string
	for range r.Len() {
		list = append(list, r.String())
	}
	return list
}
