package gateway

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode"

	"github.com/escrow/escrow/internal/text"
)

const whitespace = " \t\r\n"

// A rawJSON is one value from a text that json.Valid has accepted, or nil. Decoding
// would hide duplicate keys and could not give the same bytes back, so values
// are only ever cut apart and joined.
type rawJSON []byte

func (v rawJSON) starts(with byte) bool { return len(v) > 0 && v[0] == with }

func (v rawJSON) absent() bool { return v == nil || string(v) == "null" }

// text returns a string's content.
func (v rawJSON) text() (s string, ok bool) {
	if !v.starts('"') {
		return "", false
	}
	if bytes.IndexByte(v, '\\') < 0 {
		return string(v[1 : len(v)-1]), true
	}
	err := json.Unmarshal(v, &s)
	return s, err == nil
}

func quote(s string) rawJSON {
	quoted, _ := json.Marshal(s) // a string always encodes
	return quoted
}

// stringLength measures the string at the start of data.
func stringLength(data []byte) int {
	for end := 1; ; {
		end += bytes.IndexByte(data[end:], '"') + 1
		if backslashes := end - 1 - len(bytes.TrimRight(data[:end-1], `\`)); backslashes%2 == 0 {
			return end
		}
	}
}

// valueLength measures the value at the start of data. A delimiter must follow the value.
func valueLength(data []byte) int {
	for i, depth := 0, 0; ; {
		switch data[i] {
		case '"':
			i += stringLength(data[i:]) - 1
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		default:
			if depth == 0 {
				return bytes.IndexAny(data, whitespace+",]}")
			}
		}
		i++
		if depth == 0 {
			return i
		}
	}
}

// parts yields an array's items, or an object's keys and values in turn.
func (v rawJSON) parts() iter.Seq[rawJSON] {
	return func(yield func(rawJSON) bool) {
		if !v.starts('{') && !v.starts('[') {
			return
		}
		for rest := v[1:]; ; {
			rest = bytes.TrimLeft(rest, whitespace+",:")
			if rest[0] == '}' || rest[0] == ']' {
				return
			}
			n := valueLength(rest)
			if !yield(rest[:n:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

// members yields an object's keys, still quoted, and values.
func (v rawJSON) members() iter.Seq2[rawJSON, rawJSON] {
	return func(yield func(key, member rawJSON) bool) {
		if !v.starts('{') {
			return
		}
		var key rawJSON
		for part := range v.parts() {
			if key == nil {
				key = part
				continue
			}
			if !yield(key, part) {
				return
			}
			key = nil
		}
	}
}

// A keyReader looks up keys, and sets err for a key that another parser might read
// differently: some take the first of two, some the last, some ignore case,
// and some stop at a NUL. Its results are valid only while err is nil.
type keyReader struct{ err error }

// get follows keys down through objects. It returns nil if one is missing.
func (r *keyReader) get(v rawJSON, path ...string) rawJSON {
	for _, want := range path {
		var found rawJSON
		for quoted, member := range v.members() {
			key, _ := quoted.text()
			if stem, _, _ := strings.Cut(key, "\x00"); !equalFoldLoosely(stem, want) {
				continue
			}
			if key != want {
				r.err = fmt.Errorf("the key %q must be spelled %q", text.Shorten(key, maxQuotedName), want)
			} else if found != nil {
				r.err = duplicateKey(key)
			}
			found = member
		}
		v = found
	}
	return v
}

// equalFoldLoosely is wider than strings.EqualFold: Java and .NET also take ı and İ for i.
func equalFoldLoosely(key, ascii string) bool {
	for _, c := range key {
		if ascii == "" || unicode.ToLower(unicode.ToUpper(c)) != unicode.ToLower(rune(ascii[0])) {
			return false
		}
		ascii = ascii[1:]
	}
	return ascii == ""
}

// text is get for a string, which must be there.
func (r *keyReader) text(v rawJSON, path ...string) string {
	s, ok := r.get(v, path...).text()
	if !ok && r.err == nil {
		r.err = fmt.Errorf("%s must be a string", strings.Join(path, "."))
	}
	return s
}

func duplicateKey(key string) error {
	return fmt.Errorf("the key %q is there twice", text.Shorten(key, maxQuotedName))
}

// checkUniqueKeys looks at every object in v, however deep.
func checkUniqueKeys(v rawJSON) error {
	var open []map[string]bool
	for i := 0; i < len(v); i++ {
		switch v[i] {
		case '{':
			open = append(open, map[string]bool{})
		case '}':
			open = open[:len(open)-1]
		case '"':
			quoted := v[i : i+stringLength(v[i:])]
			i += len(quoted) - 1
			if rawJSON(bytes.TrimLeft(v[i+1:], whitespace)).starts(':') {
				key, _ := quoted.text()
				if open[len(open)-1][key] {
					return duplicateKey(key)
				}
				open[len(open)-1][key] = true
			}
		}
	}
	return nil
}

// with returns v with the member at path replaced, or removed if replacement
// is nil. All other members keep their bytes and their order.
func (v rawJSON) with(replacement rawJSON, path ...string) rawJSON {
	if len(path) == 0 {
		return replacement
	}
	var members [][]byte
	for quoted, member := range v.members() {
		if key, _ := quoted.text(); key == path[0] {
			member = member.with(replacement, path[1:]...)
		}
		if member != nil {
			members = append(members, slices.Concat(quoted, rawJSON(":"), member))
		}
	}
	return join('{', members, '}')
}

// filterItems returns the items of an array that keep accepts, or nil if that is all of them.
func (v rawJSON) filterItems(keep func(rawJSON) bool) rawJSON {
	var kept [][]byte
	all := true
	for item := range v.parts() {
		if keep(item) {
			kept = append(kept, item)
		} else {
			all = false
		}
	}
	if all {
		return nil
	}
	return join('[', kept, ']')
}

func join(opening byte, parts [][]byte, closing byte) rawJSON {
	return slices.Concat([]byte{opening}, bytes.Join(parts, []byte(",")), []byte{closing})
}
