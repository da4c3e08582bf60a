package terminal

import (
	"slices"
	"testing"
)

func TestKeyDecoder(t *testing.T) {
	for input, want := range map[string][]Key{
		"jé\r\x08":                        {'j', 'é', KeyEnter, KeyBackspace},
		"\x1b[A\x1bOB\x1b[6~":             {KeyUp, KeyDown, KeyPageDown},
		"\x1b":                            {KeyEscape},
		"\x1b\x1b":                        {KeyEscape, KeyEscape},
		"\x1b[?62;4c\x1b[?1;2$yj":         {'j'},
		"\x1b]lcy\r\x1b\\\x1bPy\r\x1b\\j": {'j'},
		pasteStart + "cy\r\x1b[A" + pasteEnd + "j": {'j'},
		pasteStart + "cy\r":                        nil,
	} {
		for cut := range len(input) {
			var d keyDecoder
			got := slices.Concat(d.feed([]byte(input[:cut])), d.feed([]byte(input[cut:])), d.onTimeout())
			if !slices.Equal(got, want) {
				t.Errorf("%q cut at %d: got %v, want %v", input, cut, got, want)
			}
		}
	}
}
