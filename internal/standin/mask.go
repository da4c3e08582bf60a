package standin

import (
	"slices"
	"strconv"
	"strings"
)

// secret is the text that a placeholder stands for.
type secret struct {
	text  string
	quote string // between which the text is right as it is, in a format that has no escape function
	role  string
	shape shape
}

// masked is a real file whose names and values know what the stand-in has for them.
type masked struct {
	file     File
	doc      *document
	examples map[entry]bool
	secrets  map[string]secret
	standIn  string
}

func (f File) mask(real []byte) (*masked, bool) {
	if len(real) > MaxSize {
		return nil, false
	}
	d, ok := f.Format.read(real)
	if !ok {
		return nil, false
	}
	m := &masked{file: f, doc: d, examples: f.exampleEntries(), secrets: map[string]secret{}}
	if !m.maskNames(d.root) || !d.root.index(0) {
		return nil, false
	}
	var edits []edit
	d.root.walk(func(n *node) {
		edits = append(edits, d.respell(&n.key, n.key.shown, n.key.style)...)
		if n.value != nil {
			m.hide(n.value, m.secretParts(n, n.value.text), n.identity())
			edits = append(edits, d.respell(n.value, n.value.shown, n.value.style)...)
		}
	})
	for _, comment := range d.comments {
		edits = append(edits, edit{span: widen(d.text, comment)})
	}
	m.standIn = d.rewrite(d.root.span, edits)
	return m, f.Format.readsAs(m.standIn, d.root.entries(shownText))
}

func (f File) exampleEntries() map[entry]bool {
	if f.Format != Dotenv {
		return nil
	}
	all := map[entry]bool{}
	for _, example := range f.Examples {
		if d, ok := f.Format.read(example); ok {
			for _, n := range d.root.children {
				if n.value != nil {
					all[entry{name: n.key.text, value: n.value.text}] = true
				}
			}
		}
	}
	return all
}

// maskNames hides the secrets in the names below group. It fails if such a name cannot be rewritten.
func (m *masked) maskNames(group *node) bool {
	seen := map[string]int{}
	for _, n := range group.children {
		if parts := secretsInName(n.key.text); len(parts) > 0 {
			if n.key.start == n.key.end {
				return false
			}
			// The identity must not depend on the secret, so it has only the rest of the name.
			rest := replaceParts(n.key.text, parts, func(part) string { return "" })
			m.hide(&n.key, parts, group.identity()+" name "+strconv.Quote(rest)+strconv.Itoa(seen[rest]))
			seen[rest]++
		}
		if !m.maskNames(n) {
			return false
		}
	}
	return true
}

// secretParts returns the secret parts that value has as the value of n.
func (m *masked) secretParts(n *node, value string) []part {
	if m.file.Format == Dotenv && slices.Contains(m.file.Declared, n.key.text) && value != "" && !strings.Contains(value, "${") {
		return whole(value)
	}
	if value == "" || onlyReferences(value) || m.examples[entry{name: n.key.text, value: value}] {
		return nil
	}
	if fallback, found := fallbackOfReference(value); found {
		return shift(m.doc.syntax.rule(n.path())(fallback.of(value)), fallback.start)
	}
	return m.doc.syntax.rule(n.path())(value)
}

// hide puts a placeholder in place of each part.
func (m *masked) hide(s *scalar, parts []part, identity string) {
	quote := s.quote
	if m.doc.syntax.escape != nil {
		quote = "'" // The text has no escapes left, and must be taken literally.
	}
	seen := map[string]int{}
	s.shown = replaceParts(s.text, parts, func(p part) string {
		placeholder := newPlaceholder(strconv.Quote(m.file.Path)+identity+" "+p.role+strconv.Itoa(seen[p.role]), p.shape)
		seen[p.role]++
		m.secrets[placeholder] = secret{p.of(s.text), quote, p.role, p.shape}
		return placeholder
	})
}

func replaceParts(text string, parts []part, with func(part) string) string {
	var out strings.Builder
	pos := 0
	for _, p := range parts {
		out.WriteString(text[pos:p.start] + with(p))
		pos = p.end
	}
	return out.String() + text[pos:]
}
