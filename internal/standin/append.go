package standin

import "strings"

// appendTo applies a change to a real file that cannot be parsed. Its bytes stay, so keys can only
// be added after them.
func (f File) appendTo(real []byte, change Change, others Secrets) ([]byte, error) {
	text, c, decoded := decode(real)
	empty, known := f.mask(nil)
	// A backslash at the end would join the first added line to the last one.
	if !decoded || !known || !empty.doc.syntax.appendable || strings.HasSuffix(strings.TrimRight(text, whitespace), `\`) {
		return nil, fileConflict(realUnparsed)
	}
	m, err := newMerger(f.Format, change, empty.doc, &restorer{host: empty, others: others})
	if err != nil {
		return nil, err
	}
	for _, n := range m.base.root.children {
		if !same(n, m.staged.root.counterpart(n)) {
			m.conflicts.add(n, realUnparsed)
		}
	}
	if err := m.conflicts.err(); err != nil {
		return nil, err
	}
	for _, n := range m.staged.root.children {
		// The new key could override one that the sandbox never saw.
		if m.base.root.counterpart(n) == nil && !change.Force && mentions(text, n.key.text) {
			m.conflicts.add(n, bothChanged)
		}
	}
	added, err := m.run(f.Format)
	if err != nil {
		return nil, err
	}
	newline := newlineOf(text)
	if added != "" && !isLineStart(text, len(text)) {
		text += newline
	}
	return c.encode(text + withNewline(added, newline)), nil
}

// mentions reports whether text has name, other than as a part of a longer name.
func mentions(text, name string) bool {
	return hasDelimited(text, name, func(pos int) bool { return !at(text, pos, nameBytes) })
}
