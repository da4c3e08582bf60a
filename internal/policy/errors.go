package policy

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/text"
)

// Limits on what a policy may be made of.
const (
	maxFileSize      = 1 << 20
	maxRules         = 10_000
	maxPatternLength = 4096
	maxExtendsDepth  = 16
	maxFiles         = 128
	maxNesting       = 8
	maxPort          = 65535
)

// An origin is where something was written: a line of a file, a flag or a builtin.
type origin struct {
	name string
	line int
}

func (o origin) String() string {
	if o.line == 0 || strings.HasPrefix(o.name, builtinPrefix) || strings.HasPrefix(o.name, "-") {
		return o.name
	}
	return o.name + ":" + strconv.Itoa(o.line)
}

func (o origin) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", o, fmt.Errorf(format, args...))
}

// unknownWord is the error for a word that is none of valid.
func (o origin) unknownWord(what, word string, valid []string) error {
	err := o.errorf("unknown %s %s", what, quoted(word))
	if near := nearest(word, valid); near != "" {
		return hint.Wrap(err, "did you mean %q?", near)
	}
	return hint.Wrap(err, "use one of: %s", strings.Join(valid, ", "))
}

func quoted(word string) string { return `"` + text.Shorten(word, 120) + `"` }

// nearest returns the valid word of which word is most likely a misspelling, or "".
func nearest(word string, valid []string) string {
	if len(word) > 64 {
		return ""
	}
	best, bestDistance := "", max(2, len(word)/3)+1
	for _, candidate := range valid {
		if d := editDistance(strings.ToLower(word), strings.ToLower(candidate)); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	return best
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
