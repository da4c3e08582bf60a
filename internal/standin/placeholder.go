package standin

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"strings"
)

const (
	prefix    = "escrow-placeholder-"
	digits    = 12
	hexDigits = "0123456789abcdef"
	plainSize = len(prefix) + digits

	// encodedPrefix is the prefix in base64, less the hyphen, whose encoding depends on the next byte.
	encodedPrefix = "ZXNjcm93LXBsYWNlaG9sZGVy"
	encodedSize   = (plainSize + 2) / 3 * 4
	basicAuthSize = (2*plainSize + 1 + 2) / 3 * 4
)

// shape is the form in which a tool needs a placeholder.
type shape int

const (
	plain     shape = iota
	encoded         // base64
	basicAuth       // base64 of user:password
)

func newPlaceholder(identity string, s shape) string {
	sum := sha256.Sum256([]byte(identity))
	text := prefix + hex.EncodeToString(sum[:digits/2])
	switch s {
	case encoded:
		return base64.StdEncoding.EncodeToString([]byte(text))
	case basicAuth:
		return base64.StdEncoding.EncodeToString([]byte(text + ":" + text))
	}
	return text
}

// Placeholder returns the placeholder for a secret that is in no file.
func Placeholder(name string) string { return newPlaceholder(name, plain) }

// HasPlaceholder reports whether data holds a placeholder: plain, shaped, or in the base64 of a stand-in.
func HasPlaceholder(data []byte) bool {
	return indexPlain(data) >= 0 || indexEncoded(data) >= 0 || hasShaped(data)
}

// A Finder is HasPlaceholder for data that comes in pieces.
type Finder struct {
	Found bool
	tail  []byte
}

// Add looks at the next piece.
func (f *Finder) Add(piece []byte) {
	if f.Found {
		return
	}
	seam := append(f.tail, piece[:min(len(piece), basicAuthSize)]...) //nolint:gocritic // the tail is replaced below
	f.Found = HasPlaceholder(seam) || HasPlaceholder(piece)
	if len(piece) > basicAuthSize {
		seam = piece
	}
	f.tail = bytes.Clone(seam[max(len(seam)-basicAuthSize, 0):])
}

func indexPlain(data []byte) int {
	// bytes.Index is fastest when what it seeks starts with a rare byte, and "e" is the commonest.
	const skipped = len("escro")
	for pos := skipped; pos < len(data); pos++ {
		i := bytes.Index(data[pos:], []byte(prefix[skipped:]))
		if i < 0 {
			break
		}
		pos += i
		if startsWithPlain(data[pos-skipped:]) {
			return pos - skipped
		}
	}
	return -1
}

func indexEncoded(data []byte) int {
	for pos := 0; ; pos++ {
		i := bytes.Index(data[pos:], []byte(encodedPrefix))
		if i < 0 || pos+i+encodedSize > len(data) {
			return -1
		}
		pos += i
		var decoded [encodedSize]byte
		n, _ := base64.StdEncoding.Decode(decoded[:], data[pos:pos+encodedSize])
		if startsWithPlain(decoded[:n]) {
			return pos
		}
	}
}

func startsWithPlain(data []byte) bool {
	return len(data) >= plainSize && bytes.HasPrefix(data, []byte(prefix)) &&
		len(bytes.Trim(data[len(prefix):plainSize], hexDigits)) == 0
}

// Placeholders lists the placeholders in data.
func Placeholders(data []byte) (found []string) {
	text := string(data)
	for _, place := range placeholdersIn(text) {
		found = append(found, place.of(text))
	}
	return append(found, shapedIn(data)...)
}

// placeholdersIn returns the places of the placeholders in text, in order.
func placeholdersIn(text string) (found []span) {
	data := []byte(text)
	for pos := 0; pos < len(text); pos++ {
		var size int
		switch {
		case startsWithPlain(data[pos:]):
			size = plainSize
		case strings.HasPrefix(text[pos:], encodedPrefix) && indexEncoded(data[pos:min(pos+encodedSize, len(data))]) == 0:
			size = encodedSize
			if text[pos+size-1] != '=' {
				size = min(basicAuthSize, len(text)-pos)
			}
		default:
			continue
		}
		found = append(found, span{pos, pos + size})
		pos += size - 1
	}
	return found
}

// hasRemnant reports whether text holds what is left of a placeholder that was cut short, changed
// or encoded again.
func hasRemnant(text string) bool {
	const telling = len("escrow-pl")
	lower := strings.ReplaceAll(strings.ToLower(text), "_", "-")
	if strings.Contains(lower, prefix[:telling]+"aceh") || strings.Contains(text, encodedPrefix[:12]) || hasShaped([]byte(text)) {
		return true
	}
	if i := strings.LastIndex(lower, prefix[:telling]); i >= 0 && strings.HasPrefix(prefix, lower[i:]) {
		return true
	}
	if _, after, found := strings.Cut(lower, "holder-"); found && skip(after, 0, hexDigits) >= digits {
		return true
	}
	for field := range strings.FieldsSeq(text) {
		// What precedes an error is still decoded.
		decoded, _ := base64.StdEncoding.DecodeString(field)
		if bytes.Contains(decoded, []byte(prefix)) {
			return true
		}
	}
	return false
}
