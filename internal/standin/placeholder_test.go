package standin

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

func TestHasPlaceholder(t *testing.T) {
	for text, want := range map[string]bool{
		"":                                    false,
		"escrow-placeholder-0123456789ab":     true,
		"a escrow-placeholder- and digits":    false,
		"escrow-placeholder-0123456789a":      false,
		"escrow-placeholder-01234x6789ab":     false,
		"barrow-placeholder-0123456789ab":     false,
		prefix + newPlaceholder("a", plain):   true,
		newPlaceholder("a", encoded):          true,
		newPlaceholder("a", basicAuth):        true,
		encodedPrefix + " is how they begin.": false,
	} {
		if got := HasPlaceholder([]byte(text)); got != want {
			t.Errorf("HasPlaceholder(%q) = %v", text, got)
		}
		for _, size := range []int{1, 20, 100} {
			var finder Finder
			for piece := range slices.Chunk([]byte(strings.Repeat(" ", 90)+text), size) {
				finder.Add(piece)
			}
			if finder.Found != want {
				t.Errorf("in pieces of %d, %q gives %v", size, text, finder.Found)
			}
		}
	}
}

func BenchmarkHasPlaceholder(b *testing.B) {
	var data []byte
	for len(data) < 1<<20 {
		for _, format := range Formats() {
			data = append(data, realSample(format)...)
		}
	}
	for name, search := range map[string]func([]byte) bool{
		"HasPlaceholder": HasPlaceholder,
		"bytes.Index":    func(data []byte) bool { return bytes.Contains(data, []byte(prefix)) },
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				search(data)
			}
		})
	}
}
