package egress

import (
	"errors"
	"io"
	"slices"
)

// TLS framing, from RFC 8446 and RFC 6066.
const (
	recordHeaderSize = 5
	maxRecord        = 1 << 14
	recordAlert      = 21 // which some servers skip before a hello
	recordHandshake  = 22
	typeClientHello  = 1
	extServerName    = 0
	// Every TLS version starts with 3, but servers accept other values in the first record.
	firstBadVersion = 0x10

	// maxHello is several times a hello with post-quantum key shares.
	maxHello = 32 << 10
)

var errBadHello = errors.New("malformed TLS hello")

// preamble is the first bytes that a client sent.
type preamble struct {
	bytes      []byte
	serverName string // untrusted; empty unless bytes hold a TLS hello that names one
}

// readPreamble waits for a client's first bytes and, if they start a TLS
// record, for its whole hello. A client that just closes gives io.EOF.
func readPreamble(client io.Reader) (preamble, error) {
	var got []byte
	fill := func(size int) error {
		if len(got) >= size {
			return nil
		}
		got = slices.Grow(got, max(size-len(got), 512))
		n, err := io.ReadAtLeast(client, got[len(got):cap(got)], size-len(got))
		got = got[:len(got)+n]
		return err
	}
	if err := fill(1); err != nil {
		return preamble{}, err
	}
	isRecordType := got[0] == recordAlert || got[0] == recordHandshake
	if !isRecordType || fill(2) != nil || got[1] >= firstBadVersion {
		return preamble{bytes: got}, nil
	}
	var handshake []byte
	for at := 0; ; {
		if fill(at+recordHeaderSize) != nil || got[at] != recordHandshake {
			return preamble{}, errBadHello
		}
		size := int(got[at+3])<<8 | int(got[at+4])
		start := at + recordHeaderSize
		at = start + size
		if size == 0 || size > maxRecord || at > maxHello || fill(at) != nil {
			return preamble{}, errBadHello
		}
		handshake = append(handshake, got[start:at]...)
		if handshake[0] != typeClientHello {
			return preamble{}, errBadHello
		}
		rest := tlsReader(handshake[1:])
		if hello, complete := rest.vector(3); complete {
			name, ok := serverName(hello)
			if !ok {
				return preamble{}, errBadHello
			}
			return preamble{got, name}, nil
		}
	}
}

// serverName returns a ClientHello's server name (SNI), if it has one. It refuses
// a hello with two names, because the server might pick the one that was not checked.
func serverName(hello tlsReader) (name string, ok bool) {
	const versionAndRandom = 2 + 32
	if _, ok := hello.take(versionAndRandom); !ok {
		return "", false
	}
	for _, lengthSize := range []int{1, 2, 1} { // session, cipher suites, compression
		if _, ok := hello.vector(lengthSize); !ok {
			return "", false
		}
	}
	if len(hello) == 0 {
		return "", true
	}
	extensions, ok := hello.vector(2)
	if !ok || len(hello) > 0 {
		return "", false
	}
	for len(extensions) > 0 {
		kind, hasKind := extensions.number(2)
		body, hasBody := extensions.vector(2)
		if !hasKind || !hasBody {
			return "", false
		}
		if kind != extServerName {
			continue
		}
		list, _ := body.vector(2)
		nameType, _ := list.number(1)
		hostName, _ := list.vector(2)
		if name != "" || nameType != 0 || len(hostName) == 0 || len(list)+len(body) > 0 {
			return "", false
		}
		name = string(hostName)
	}
	return name, true
}

// tlsReader is the unread part of a TLS structure.
type tlsReader []byte

func (f *tlsReader) take(size int) (tlsReader, bool) {
	if len(*f) < size {
		return nil, false
	}
	taken := (*f)[:size]
	*f = (*f)[size:]
	return taken, true
}

func (f *tlsReader) number(size int) (value int, ok bool) {
	digits, ok := f.take(size)
	for _, digit := range digits {
		value = value<<8 | int(digit)
	}
	return value, ok
}

func (f *tlsReader) vector(lengthSize int) (tlsReader, bool) {
	size, ok := f.number(lengthSize)
	if !ok {
		return nil, false
	}
	return f.take(size)
}
