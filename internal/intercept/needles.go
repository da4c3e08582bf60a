package intercept

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"io"
	"math"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"unicode"

	"github.com/escrow/escrow/internal/standin"
)

// A replacement is a real text, and what the sandbox is to see in its place.
type replacement struct {
	real, shown string
	// isCommon says that the text is likely to be in a response for other reasons, so that covering it would corrupt that.
	isCommon bool
}

// replacement takes a short word for no secret unless the user says so: a local model's key is often one, such as its own name.
func (s Secret) replacement(shown string) replacement {
	isWord := len(s.Value) < 8 || len(s.Value) < 16 && !strings.ContainsAny(s.Value, "0123456789")
	return replacement{real: s.Value, shown: shown, isCommon: s.IsName || isWord && !s.Declared}
}

// spellings returns the forms in which a server may send a text back: as it is, in a URL, in JSON, and at each alignment in base64.
func (r replacement) spellings() []replacement {
	if public := standin.PublicPart(r.real); strings.HasPrefix(r.shown, public) && len(r.real)-len(public) >= 2*gramSize {
		r.real, r.shown = r.real[len(public):], r.shown[len(public):]
	}
	all := []replacement{r, {real: url.QueryEscape(r.real), shown: r.shown}, {real: strings.ReplaceAll(r.real, "/", `\/`), shown: r.shown}}
	// Servers differ in which signs they escape, and how. Without its long runs of letters and digits, a key is of no use in any spelling.
	runs := strings.FieldsFunc(r.real, func(c rune) bool { return c > unicode.MaxASCII || !isNameByte(byte(c)) && c != '-' })
	for _, run := range runs {
		if len(run) >= 3*gramSize && len(runs) > 1 {
			all = append(all, replacement{real: run})
		}
	}
	encode := func(text string, skipped int) string {
		text = text[min(skipped, len(text)):]
		return base64.StdEncoding.EncodeToString([]byte(text[:len(text)-len(text)%3]))
	}
	for skipped := 0; skipped < 3 && len(r.real) >= 3*gramSize; skipped++ {
		all = append(all, replacement{real: encode(r.real, skipped), shown: encode(r.shown, skipped)})
	}
	return all
}

const (
	// gramSize is the length of the pieces by which needles are sought, and so of the shortest one.
	gramSize = 4
	gramBits = 15
)

// needles finds any of several texts in one pass, which looks at only a few of the bytes. Wherever a needle is, a
// piece of it lies at a multiple of the stride. So only the data around a piece that some needle has need be searched.
type needles struct {
	list    []needle
	stride  int
	longest int
	grams   *[1 << gramBits / 64]uint64
}

// A needle's cover has its length, so that the lengths in headers and frames stay true.
type needle struct{ real, cover []byte }

func newNeedles(replacements []replacement) (n needles) {
	n.stride = math.MaxInt
	for _, r := range replacements {
		for _, spelled := range r.spellings() {
			real := []byte(spelled.real)
			if r.isCommon || len(real) < gramSize || slices.ContainsFunc(n.list, func(known needle) bool { return bytes.Equal(known.real, real) }) {
				continue
			}
			n.list = append(n.list, needle{real, []byte(spelled.shown + strings.Repeat("*", len(real)))[:len(real)]})
			n.stride, n.longest = min(n.stride, len(real)-gramSize+1), max(n.longest, len(real))
		}
	}
	if len(n.list) > 0 {
		n.grams = new([1 << gramBits / 64]uint64)
	}
	for _, needle := range n.list {
		for i := range n.stride {
			hash := hashGram(needle.real[i:])
			n.grams[hash/64] |= 1 << (hash % 64)
		}
	}
	return n
}

// needleCache keeps the latest needles, since most requests have the same secrets as the one before.
type needleCache struct{ latest atomic.Pointer[cachedNeedles] }

type cachedNeedles struct {
	replacements []replacement
	needles      needles
}

func (c *needleCache) get(replacements []replacement) needles {
	latest := c.latest.Load()
	if latest == nil || !slices.Equal(latest.replacements, replacements) {
		latest = &cachedNeedles{slices.Clone(replacements), newNeedles(replacements)}
		c.latest.Store(latest)
	}
	return latest.needles
}

func hashGram(data []byte) uint32 {
	return binary.LittleEndian.Uint32(data) * 0x9e3779b1 >> (32 - gramBits)
}

// covered returns data with each needle covered. It copies data only if it has one.
func (n needles) covered(data []byte) []byte {
	for pos := 0; len(n.list) > 0 && pos+gramSize <= len(data); pos += n.stride {
		if hash := hashGram(data[pos:]); n.grams[hash/64]&(1<<(hash%64)) == 0 {
			continue
		}
		around := data[max(pos-n.stride, 0):min(pos+n.longest, len(data))]
		if slices.ContainsFunc(n.list, func(needle needle) bool { return bytes.Contains(around, needle.real) }) {
			for _, needle := range n.list {
				data = bytes.ReplaceAll(data, needle.real, needle.cover)
			}
			break
		}
	}
	return data
}

// inName reports whether a header's name has a needle, whose case net/http may have changed.
func (n needles) inName(name string) bool {
	return slices.ContainsFunc(n.list, func(needle needle) bool {
		return len(needle.real) >= 2*gramSize && len(name) >= len(needle.real) && bytes.Contains(bytes.ToLower([]byte(name)), bytes.ToLower(needle.real))
	})
}

// unfinished returns the length of the longest end of data that is the start of a needle.
func (n needles) unfinished(data []byte) (longest int) {
	for _, needle := range n.list {
		tail := data[max(len(data)-len(needle.real)+1, 0):]
		for len(tail) > longest && !bytes.HasPrefix(needle.real, tail) {
			next := bytes.IndexByte(tail[1:], needle.real[0])
			if tail = tail[1+max(next, 0):]; next < 0 {
				tail = nil
			}
		}
		longest = max(longest, len(tail))
	}
	return longest
}

// streamScrubber covers needles in data that comes in pieces.
//
// If a piece ends in the start of a needle, that end waits for the next piece. But a message may well end in a needle's
// first letter or two, and no more may come until it has been answered. So an end shorter than gramSize is passed on.
type streamScrubber struct {
	needles needles
	to      io.Writer
	tail    []byte
	passed  int // of the tail's bytes
}

func (s *streamScrubber) Write(piece []byte) (int, error) {
	data := piece
	if len(s.tail) > 0 {
		data = slices.Concat(s.tail, piece)
	}
	data = s.needles.covered(data)
	tailStart, end := len(data)-s.needles.unfinished(data), len(data)
	if end-tailStart >= gramSize {
		end = max(tailStart, s.passed)
	}
	_, err := s.to.Write(data[s.passed:end])
	s.tail, s.passed = append(s.tail[:0], data[tailStart:]...), end-tailStart
	return len(piece), err
}

// finish passes on what has turned out to be no needle.
func (s *streamScrubber) finish() {
	if rest := s.tail[s.passed:]; len(rest) > 0 {
		_, _ = s.to.Write(rest) // the client may have gone
	}
}
