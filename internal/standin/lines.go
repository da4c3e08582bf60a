package standin

import "strings"

const (
	blanks     = " \t"
	whitespace = " \t\r\n"
)

// skip returns the first position from pos on whose byte is not in set.
func skip(text string, pos int, set string) int {
	return len(text) - len(strings.TrimLeft(text[pos:], set))
}

// skipBack returns the position after the last byte of a span that is not in set.
func skipBack(text string, within span, set string) int {
	return within.start + len(strings.TrimRight(within.of(text), set))
}

// until returns the first position from pos on whose byte is in set, or the end of the text.
func until(text string, pos int, set string) int {
	if i := strings.IndexAny(text[pos:], set); i >= 0 {
		return pos + i
	}
	return len(text)
}

// at reports whether the byte at pos is in set.
func at(text string, pos int, set string) bool {
	return pos >= 0 && pos < len(text) && strings.IndexByte(set, text[pos]) >= 0
}

func lineEnd(text string, pos int) int      { return until(text, pos, "\r\n") }
func isLineEnd(text string, pos int) bool   { return pos == len(text) || at(text, pos, "\r\n") }
func isLineStart(text string, pos int) bool { return pos == 0 || at(text, pos-1, "\r\n") }

func nextLine(text string, pos int) int {
	end := lineEnd(text, pos)
	if strings.HasPrefix(text[end:], "\r\n") {
		return end + 2
	}
	return min(end+1, len(text))
}

// widen adds the blanks before a span, and also the end of the line if nothing else is on it.
func widen(text string, s span) span {
	s.start = skipBack(text, span{0, s.start}, blanks)
	if isLineStart(text, s.start) && isLineEnd(text, skip(text, s.end, blanks)) {
		s.end = nextLine(text, s.end)
	}
	return s
}

// newlineOf returns the first line ending in text.
func newlineOf(text string) string {
	if end := lineEnd(text, 0); end < len(text) {
		return text[end:nextLine(text, end)]
	}
	return "\n"
}

func withNewline(text, newline string) string {
	return strings.NewReplacer("\r\n", newline, "\r", newline, "\n", newline).Replace(text)
}

// closingQuote returns the position of the unescaped quote that matches the one at open, or -1.
func closingQuote(text string, open int) int {
	for pos := open + 1; pos < len(text); pos++ {
		switch text[pos] {
		case '\\':
			pos++
		case text[open]:
			return pos
		}
	}
	return -1
}

func (d *document) unquoted(s span) scalar { return newScalar(s, s.of(d.text), "") }

func (d *document) quoted(open, closing int) scalar {
	return newScalar(span{open, closing + 1}, d.text[open+1:closing], d.text[open:open+1])
}

// word reads a string in double quotes on one line, or else up to the next white space.
func (d *document) word(pos int) (scalar, bool) {
	if !at(d.text, pos, `"`) {
		end := until(d.text, pos, whitespace)
		return d.unquoted(span{pos, end}), end > pos
	}
	closing := closingQuote(d.text, pos)
	if closing < 0 || strings.ContainsAny(d.text[pos:closing], "\r\n") {
		return scalar{}, false
	}
	return d.quoted(pos, closing), true
}

// endsLine reports whether only blanks and a comment follow pos on its line.
func (d *document) endsLine(pos int, commentSigns string) bool {
	pos = skip(d.text, pos, blanks)
	return isLineEnd(d.text, pos) || at(d.text, pos, commentSigns)
}

// finishLine records the rest of a line as a comment, and returns where the next line starts.
func (d *document) finishLine(pos int) int {
	pos = skip(d.text, pos, blanks)
	if end := lineEnd(d.text, pos); end > pos {
		d.comments = append(d.comments, span{pos, end})
	}
	return nextLine(d.text, pos)
}

// parseLines parses a format in which each key starts a line. parseKey is given the first position
// that is not blank. It returns the key, which it has added to a group, and where its text ends.
func (d *document) parseLines(commentSigns string, parseKey func(pos int) (n *node, end int)) bool {
	for start := 0; start < len(d.text); {
		if d.endsLine(start, commentSigns) {
			start = d.finishLine(start)
			continue
		}
		n, end := parseKey(skip(d.text, start, blanks))
		if n == nil || !d.endsLine(end, commentSigns) {
			return false
		}
		n.span = span{start, d.finishLine(end)}
		n.inner = span{n.end, n.end}
		start = n.end
	}
	return true
}
