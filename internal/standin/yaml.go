package standin

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// parseYAML lets the library read the file, and then finds each of its scalars in the text, since
// the library does not say where they end. Only punctuation and comments may lie between them, so
// anchors, tags and further documents are refused.
func parseYAML(d *document) bool {
	var top yaml.Node
	if yaml.Unmarshal([]byte(withoutInvalidUTF8(d.text)), &top) != nil {
		return false
	}
	s := yamlScanner{d: d}
	if start := s.next(); strings.HasPrefix(d.text[start:], "---") {
		s.pos = start + len("---")
		d.root.inner.start = s.endOfLine()
	}
	if len(top.Content) > 0 && !isAbsent(top.Content[0]) {
		if top.Content[0].Kind != yaml.MappingNode || !s.value(d.root, top.Content[0], 0) {
			return false
		}
	}
	return s.next() == len(d.text)
}

// withoutInvalidUTF8 lets a strict parser read past Latin-1 in a comment. Every byte keeps its position.
func withoutInvalidUTF8(text string) string {
	out := []byte(text)
	for pos, r := range text {
		if r == utf8.RuneError && !strings.HasPrefix(text[pos:], string(utf8.RuneError)) {
			out[pos] = '_'
		}
	}
	return string(out)
}

func isAbsent(y *yaml.Node) bool { return y.Kind == yaml.ScalarNode && y.Value == "" && y.Style == 0 }

type yamlScanner struct {
	d   *document
	pos int // after the last token
}

// next returns the position of the next token, and records the comments before it.
func (s *yamlScanner) next() int {
	text := s.d.text
	pos := skip(text, s.pos, whitespace)
	for ; at(text, pos, "#"); pos = skip(text, lineEnd(text, pos), whitespace) {
		// A comment is passed again if the token after it was not taken.
		if n := len(s.d.comments); n == 0 || s.d.comments[n-1].start < pos {
			s.d.finishLine(pos)
		}
	}
	return pos
}

// take passes a sign if it comes next.
func (s *yamlScanner) take(signs string) bool {
	pos := s.next()
	if !at(s.d.text, pos, signs) {
		return false
	}
	s.pos = pos + 1
	return true
}

// endOfLine returns the start of the next line, unless another token is on this one.
func (s *yamlScanner) endOfLine() int {
	if s.d.endsLine(s.pos, "#") {
		return nextLine(s.d.text, s.pos)
	}
	return s.pos
}

func (s *yamlScanner) value(n *node, y *yaml.Node, depth int) bool {
	switch {
	case depth > maxDepth || y.Anchor != "" || y.Style&yaml.TaggedStyle != 0 || y.Kind == yaml.AliasNode:
		return false
	case isAbsent(y):
		return true
	case y.Kind == yaml.ScalarNode:
		value, ok := s.scalar(y)
		n.value = &value
		return ok
	}
	isFlow := y.Style&yaml.FlowStyle != 0
	n.isList = y.Kind == yaml.SequenceNode
	n.atomic = isFlow || n.isList
	if isFlow && !s.take("[{") {
		return false
	}
	for i := 0; i < len(y.Content); i++ {
		if n.isList && !isFlow && !s.take("-") {
			return false
		}
		child := n.add(&node{})
		child.start = skipBack(s.d.text, span{0, s.next()}, blanks)
		if !n.isList {
			key, ok := s.scalar(y.Content[i])
			if !ok || !s.take(":") {
				return false
			}
			child.key = key
			i++
		}
		child.inner.start = s.endOfLine()
		if !s.value(child, y.Content[i], depth+1) {
			return false
		}
		child.end = s.endOfLine()
		child.start = min(child.start, child.end)
		child.inner.end = child.end
		if isFlow {
			s.take(",")
		}
	}
	return !isFlow || s.take("]}")
}

func (s *yamlScanner) scalar(y *yaml.Node) (scalar, bool) {
	text, start := s.d.text, s.next()
	end, quote := start, ""
	switch {
	case y.Kind != yaml.ScalarNode || y.Anchor != "" || y.Style&yaml.TaggedStyle != 0:
		return scalar{}, false
	case y.Style == yaml.DoubleQuotedStyle && at(text, start, `"`):
		end, quote = closingQuote(text, start)+1, `"`
	case y.Style == yaml.SingleQuotedStyle && at(text, start, "'"):
		// A quote within the text is doubled, which looks like two strings side by side.
		for quote = "'"; at(text, end, "'"); {
			end = until(text, end+1, "'") + 1
		}
	default:
		if y.Style != 0 {
			end, quote = lineEnd(text, start), `"`
		}
		// Folding changes nothing but white space.
		for word := range strings.FieldsFuncSeq(y.Value, func(r rune) bool { return strings.ContainsRune(whitespace, r) }) {
			end = skip(text, end, whitespace)
			if !strings.HasPrefix(text[end:], word) {
				return scalar{}, false
			}
			end += len(word)
		}
	}
	if end <= start || end > len(text) || !utf8.ValidString(text[start:end]) {
		return scalar{}, false
	}
	s.pos = end
	return newScalar(span{start, end}, y.Value, quote), true
}

func escapeYAML(value string, like style) string {
	doubleQuoted := strconv.Quote(value)
	switch {
	case like.quote == "" && only(value, nameBytes+"/:@+=~") && !at(value, 0, "-:@") && !strings.HasSuffix(value, ":"):
		return value
	case like.quote == "'" && doubleQuoted == `"`+value+`"`:
		return "'" + strings.ReplaceAll(value, "'", "''") + "'"
	}
	return doubleQuoted
}
