package terminal

import "unicode/utf8"

const (
	keyInterrupt = 0x03
	keyEOF       = 0x04
	keyBell      = 0x07
	keyBackspace = 0x08
	keyKill      = 0x15
	keyEscape    = 0x1b
	keyDelete    = 0x7f
)

type keyState int

const (
	typing        keyState = iota
	afterEscape            // ESC
	inEscape               // ESC and intermediate bytes
	afterCSI               // ESC [
	inCSI                  // ESC [ and parameters
	inOSC                  // ends with ST or BEL
	inString               // DCS, APC, PM or SOS: ends with ST
	skippingBytes          // the raw bytes that end a mouse report
)

// A keyFilter separates typed characters from escape sequences (ECMA-48), which
// is how a terminal answers a program's queries.
type keyFilter struct {
	state     keyState
	skip      int
	sawEscape bool // the last character of a string was ESC
	partial   []byte
}

// feed returns the typed characters in input. Ctrl-C is always one.
func (f *keyFilter) feed(input []byte) (keys []rune) {
	input, f.partial = append(f.partial, input...), nil
	for len(input) > 0 {
		r, size := utf8.DecodeRune(input)
		if f.state == skippingBytes {
			r, size = rune(input[0]), 1
		} else if !utf8.FullRune(input) {
			f.partial = input
			break
		}
		if r == utf8.RuneError && size == 1 && isC1(rune(input[0])) {
			r = rune(input[0])
		}
		input = input[size:]
		if r == keyInterrupt || f.typed(r) {
			keys = append(keys, r)
		}
	}
	return keys
}

// isC1 reports whether r is the 8-bit form of ESC and a capital.
func isC1(r rune) bool { return r >= 0x80 && r <= 0x9f }

// typed advances the filter by one character, and reports whether that was typed and not part of an escape sequence.
func (f *keyFilter) typed(r rune) bool {
	if isC1(r) && f.state != skippingBytes {
		f.typed(keyEscape)
		r -= 0x40
	}
	switch {
	case f.state == inOSC || f.state == inString:
		if f.sawEscape && r == '\\' || f.state == inOSC && r == keyBell {
			f.state = typing
		}
		f.sawEscape = r == keyEscape
	case f.state == skippingBytes:
		f.skip--
		if f.skip == 0 {
			f.state = typing
		}
	case r == keyEscape:
		f.state = afterEscape
	case f.state == typing:
		return true
	case f.state == afterEscape:
		f.state = introducedBy(r)
	case f.state == afterCSI && r == 'M':
		f.state, f.skip = skippingBytes, 3
	case f.state == inEscape && r >= '0', r >= '@':
		f.state = typing
	case f.state == afterCSI:
		f.state = inCSI
	}
	return false
}

func introducedBy(r rune) keyState {
	switch {
	case r == '[':
		return afterCSI
	case r == ']':
		return inOSC
	case r == 'P' || r == 'X' || r == '^' || r == '_':
		return inString
	case r == 'N' || r == 'O':
		return inCSI
	case r >= ' ' && r < '0':
		return inEscape
	default:
		return typing
	}
}
