package standin

import (
	"encoding/json"
	"strings"
	"unicode/utf8"
)

// parseJSON parses an object. A member's span starts with the white space before it, so only a
// comma lies between two members.
func parseJSON(d *document) bool {
	start := skip(d.text, 0, whitespace)
	if start == len(d.text) {
		d.root.atomic = true
		return true
	}
	if !at(d.text, start, "{") || !utf8.ValidString(d.text) || !json.Valid([]byte(d.text)) {
		return false
	}
	s := jsonScanner{d.text, json.NewDecoder(strings.NewReader(d.text))}
	s.decoder.UseNumber()
	return s.value(d.root, 0)
}

type jsonScanner struct {
	text    string
	decoder *json.Decoder
}

func (s jsonScanner) pos() int { return int(s.decoder.InputOffset()) }

// token reads a name, a value or a bracket. The text is known to be valid.
func (s jsonScanner) token() scalar {
	start := skip(s.text, s.pos(), whitespace+",:")
	token, _ := s.decoder.Token()
	place := span{start, s.pos()}
	if text, isString := token.(string); isString {
		return newScalar(place, text, `"`)
	}
	return newScalar(place, place.of(s.text), "")
}

func (s jsonScanner) value(n *node, depth int) bool {
	first := s.token()
	if !at(s.text, first.start, "[{") {
		n.value = &first
		return true
	}
	n.isList = first.text == "["
	n.inner = span{first.end, first.end}
	for s.decoder.More() {
		child := n.add(&node{})
		child.start = n.inner.end
		if len(n.children) > 1 {
			child.start = until(s.text, child.start, ",") + 1
		}
		if !n.isList {
			child.key = s.token()
		}
		if depth > maxDepth || !s.value(child, depth+1) {
			return false
		}
		child.end = s.pos()
		n.inner.end = child.end
	}
	s.token()
	n.atomic = n.isList || len(n.children) == 0
	return true
}

func escapeJSON(value string, like style) string {
	if like.quote == "" && !at(value, 0, `"[{`+whitespace) && json.Valid([]byte(value)) {
		return value
	}
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // A string can always be encoded.
	return strings.TrimSuffix(out.String(), "\n")
}
