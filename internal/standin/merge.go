package standin

import (
	"slices"
	"strings"
)

// merger decides, key by key, which side's version goes into the result. It compares what the
// stand-ins show, and keeps the host's text wherever the sandbox changed nothing.
type merger struct {
	change             Change
	base, host, staged *document
	restorer           *restorer
	newline            string
	stagedPlaceholders map[string]bool
	baseComments       map[string]bool
	conflicts          conflicts
}

// fragment is the result's text for one node, and what that text must read as.
type fragment struct {
	text    string
	entries []entry
}

func merge(format Format, change Change, host *document, r *restorer) ([]byte, error) {
	m, err := newMerger(format, change, host, r)
	if err != nil {
		return nil, err
	}
	text, err := m.run(format)
	if err != nil {
		return nil, err
	}
	if host.text == "" {
		return m.staged.encode(text), nil
	}
	return host.encode(text), nil
}

func newMerger(format Format, change Change, host *document, r *restorer) (*merger, error) {
	m := &merger{
		change: change, host: host, restorer: r, newline: newlineOf(host.text),
		stagedPlaceholders: map[string]bool{}, baseComments: map[string]bool{},
	}
	baseText, baseCharset, baseDecoded := decode(change.Base)
	stagedText, stagedCharset, stagedDecoded := decode(change.Staged)
	if host.text == "" {
		m.newline = newlineOf(stagedText)
	}
	// With the host's line endings, the sandbox's text can be copied as it is.
	base, baseParsed := format.parse(withNewline(baseText, m.newline), baseCharset)
	staged, stagedParsed := format.parse(withNewline(stagedText, m.newline), stagedCharset)
	if !baseDecoded || !baseParsed || !stagedDecoded || !stagedParsed {
		return nil, fileConflict(stagedUnparsed)
	}
	m.base, m.staged = base, staged
	for _, placeholder := range placeholdersBelow(staged.root) {
		m.stagedPlaceholders[placeholder] = true
	}
	for _, comment := range base.comments {
		m.baseComments[comment.of(base.text)] = true
	}
	return m, nil
}

func (m *merger) run(format Format) (string, error) {
	result := m.root()
	if err := m.conflicts.err(); err != nil {
		return "", err
	}
	if !format.readsAs(result.text, result.entries) {
		return "", fileConflict(unwritable)
	}
	if m.restorer.addsPlaceholder(result.text) {
		return "", fileConflict(unknownPlaceholder)
	}
	return result.text, nil
}

func (m *merger) root() *fragment {
	if m.host.text == "" && len(m.base.root.children) == 0 {
		// A new file keeps the sandbox's layout.
		if whole, f := m.copy(m.staged.root, m.staged.root.span); f == noFault {
			return whole
		}
	}
	return m.node(m.base.root, m.host.root, m.staged.root)
}

// node merges the three versions of a key, any of which may be nil. It returns nil for no key.
func (m *merger) node(base, host, staged *node) *fragment {
	if isMergeable(host) && isMergeable(staged) && (base == nil || isMergeable(base)) {
		return m.group(base, host, staged)
	}
	if same(base, staged) || same(host, staged) || hasRealValue(host, staged) {
		return m.keep(host)
	}
	if f := m.dispute(base, host, staged); f != noFault && !m.change.Force {
		m.conflicts.add(either(staged, host), f)
		return m.keep(host)
	}
	if staged == nil {
		return nil
	}
	taken, f := m.take(host, staged)
	if f == noFault {
		return taken
	}
	if f != unknownPlaceholder || !m.change.Force {
		m.conflicts.add(staged, f)
	}
	return m.keep(host)
}

// dispute says why the sandbox's change to a key cannot simply be taken.
func (m *merger) dispute(base, host, staged *node) fault {
	switch {
	case !same(base, host):
		return bothChanged
	case base == nil:
		return noFault
	case m.change.Unsure:
		return mayBeStale
	case m.change.HostChanged && m.dropsSecret(base, staged):
		return mayBeRotated
	}
	return noFault
}

// dropsSecret reports whether the sandbox replaced or removed a secret. To rename a key does neither.
func (m *merger) dropsSecret(base, staged *node) bool {
	kept := m.stagedPlaceholders
	if staged != nil {
		kept = map[string]bool{}
		for _, placeholder := range placeholdersBelow(staged) {
			kept[placeholder] = true
		}
	}
	return slices.ContainsFunc(placeholdersBelow(base), func(placeholder string) bool { return !kept[placeholder] })
}

// checkRepeats refuses different changes to a repeated key. Only their order tells its values
// apart, so the two sides may not mean the same one.
func (m *merger) checkRepeats(base, host, staged *node) {
	if base == nil || m.change.Force {
		return
	}
	for _, n := range base.children {
		was, ours, theirs := base.namesakes(n), host.namesakes(n), staged.namesakes(n)
		if n.ordinal == 1 && !allSame(was, ours) && !allSame(was, theirs) && !allSame(ours, theirs) {
			m.conflicts.add(n, bothChanged)
		}
	}
}

func (m *merger) keep(host *node) *fragment {
	if host == nil {
		return nil
	}
	return &fragment{host.of(m.host.text), host.entries(realText)}
}

// take returns the sandbox's version of a key. Where it can, it changes only the host's value.
func (m *merger) take(host, staged *node) (*fragment, fault) {
	if host != nil && host.value != nil && staged.value != nil {
		text, like, f := m.restorer.scalar(staged, staged.value)
		e := host.entry(realText)
		e.value = text
		return &fragment{m.host.rewrite(host.span, []edit{{host.value.span, m.host.syntax.spell(text, like)}}), []entry{e}}, f
	}
	taken, f := m.copy(staged, staged.span)
	if f == noFault && host != nil {
		taken.text = m.inPlaceOf(host, staged, taken.text)
	}
	return taken, f
}

// copy returns a part of a staged node with its placeholders restored.
func (m *merger) copy(staged *node, within span) (*fragment, fault) {
	var edits []edit
	var entries []entry
	worst := noFault
	staged.walk(func(n *node) {
		if n != staged && !within.contains(n.span) {
			return
		}
		entries = append(entries, n.entry(func(s *scalar) string {
			text, like, f := m.restorer.scalar(n, s)
			if text != s.text && s.start == s.end {
				f = unknownPlaceholder
			}
			worst = max(worst, f)
			if text != s.text || strings.ContainsAny(text, "\r\n") {
				edits = append(edits, m.staged.respell(s, text, like)...)
			}
			return text
		}))
	})
	for _, comment := range m.staged.commentsIn(within) {
		text, ok := m.restorer.comment(comment.of(m.staged.text))
		if !ok {
			comment = widen(m.staged.text, comment)
		}
		edits = append(edits, edit{comment, text})
	}
	return &fragment{m.staged.rewrite(within, edits), entries}, worst
}

func isMergeable(n *node) bool {
	return n != nil && n.value == nil && !n.isList && (!n.atomic || len(n.children) == 0)
}

// same reports whether two versions of a key read the same in a stand-in.
func same(a, b *node) bool {
	switch {
	case a == nil || b == nil:
		return a == b
	case a.value != nil && b.value != nil:
		// Single quotes turn off references and escapes.
		quotesMatter := strings.ContainsAny(a.value.shown, `$\`)
		return a.value.shown == b.value.shown && (!quotesMatter || (a.value.quote == "'") == (b.value.quote == "'"))
	case a.value != nil || b.value != nil || a.isList != b.isList || len(a.children) != len(b.children):
		return false
	}
	return !slices.ContainsFunc(a.children, func(child *node) bool { return !same(child, b.counterpart(child)) })
}

func allSame(a, b []*node) bool { return slices.EqualFunc(a, b, same) }

// hasRealValue reports whether the sandbox wrote the very value that the host's stand-in hides.
func hasRealValue(host, staged *node) bool {
	return host != nil && staged != nil && host.value != nil && staged.value != nil &&
		host.value.text != host.value.shown && host.value.text == staged.value.text
}

func either(a, b *node) *node {
	if a != nil {
		return a
	}
	return b
}

func placeholdersBelow(n *node) (all []string) {
	for _, e := range n.entries(shownText) {
		text := e.name + " " + e.value
		for _, place := range placeholdersIn(text) {
			all = append(all, place.of(text))
		}
	}
	return all
}
