package standin

import "strings"

// restorer turns placeholders back into the text that they stand for. A nil restorer leaves them.
type restorer struct {
	host   *masked
	others Secrets
	size   int // of all that was restored
}

// lookUp stops answering once a sandbox has repeated placeholders often enough to fill memory.
func (r *restorer) lookUp(placeholder string) (secret, bool) {
	s, found := r.host.secrets[placeholder]
	if !found {
		s, found = r.others.byPlaceholder[placeholder]
	}
	r.size += len(s.text)
	return s, found && r.size <= maxText
}

// scalar returns the real text of a staged node's name or value, and the style to write it in.
func (r *restorer) scalar(n *node, s *scalar) (string, style, fault) {
	if r == nil {
		return s.text, s.style, noFault
	}
	var text, own strings.Builder
	var restored []span
	quotes := map[string]bool{}
	pos := 0
	for _, place := range placeholdersIn(s.text) {
		hidden, known := r.lookUp(place.of(s.text))
		if !known || at(s.text, place.end, hexDigits) {
			return "", style{}, unknownPlaceholder
		}
		own.WriteString(s.text[pos:place.start] + "/")
		text.WriteString(s.text[pos:place.start] + hidden.text)
		restored = append(restored, span{text.Len() - len(hidden.text), text.Len()})
		if needsQuotes(hidden.text) {
			quotes[hidden.quote] = true
		}
		pos = place.end
	}
	own.WriteString(s.text[pos:])
	text.WriteString(s.text[pos:])
	if hasRemnant(own.String()) {
		return "", style{}, unknownPlaceholder
	}
	if len(restored) > 0 && !r.staysHidden(n, s, text.String(), restored) {
		return "", style{}, exposed
	}

	like := s.style
	if r.host.doc.syntax.escape == nil {
		if needsQuotes(own.String()) {
			quotes[s.quote] = true
		}
		if len(quotes) > 1 {
			return "", style{}, unwritable
		}
		for quote := range quotes {
			like.quote = quote
		}
	}
	return text.String(), like, noFault
}

// staysHidden reports whether the next stand-in would hide all that was restored. Otherwise a
// sandbox could read a secret by moving its placeholder, say into a URL's host.
func (r *restorer) staysHidden(n *node, s *scalar, text string, restored []span) bool {
	parts := secretsInName(text)
	if s == n.value {
		if r.host.examples[entry{name: n.key.text, value: text}] {
			return true // It is public already.
		}
		parts = r.host.secretParts(n, text)
	}
	for _, place := range restored {
		for len(parts) > 0 && parts[0].end < place.end {
			parts = parts[1:]
		}
		if len(parts) == 0 || !parts[0].contains(place) {
			return false
		}
	}
	return true
}

// comment returns the real text of a staged comment, so that a key that was commented out keeps
// its value. It fails if a placeholder is unknown.
func (r *restorer) comment(text string) (string, bool) {
	if r == nil {
		return text, true
	}
	var out strings.Builder
	pos := 0
	for _, place := range placeholdersIn(text) {
		hidden, known := r.lookUp(place.of(text))
		if !known {
			return "", false
		}
		out.WriteString(text[pos:place.start] + withNewline(hidden.text, `\n`))
		pos = place.end
	}
	return out.String() + text[pos:], true
}

// addsPlaceholder reports whether text has a placeholder that the real file lacks.
func (r *restorer) addsPlaceholder(text string) bool {
	if r == nil {
		return false
	}
	for _, place := range placeholdersIn(text) {
		if !strings.Contains(r.host.doc.text, place.of(text)[:plainSize]) {
			return true
		}
	}
	return false
}
