package standin

import (
	"slices"
	"strings"
)

// addition is what the sandbox put between two of the host's keys: a key, or a comment line.
type addition struct {
	fragment
	afterBlankLine bool
}

// slot is the place of one of the host's keys in the result. A group has one more, for its end.
type slot struct {
	key    *fragment  // nil if it was removed
	before []addition // these precede the host's comments on the key
	above  []addition // these follow them
}

// group merges the children of a group and lays out the result.
func (m *merger) group(base, host, staged *node) *fragment {
	m.checkRepeats(base, host, staged)
	slots := make([]slot, len(host.children)+1)
	for i, child := range host.children {
		slots[i].key = m.node(base.counterpart(child), child, staged.counterpart(child))
	}
	m.placeAdditions(slots, base, host, staged)

	hasKeys := slices.ContainsFunc(slots, func(s slot) bool {
		return s.key != nil || slices.ContainsFunc(slices.Concat(s.before, s.above), func(a addition) bool { return a.entries != nil })
	})
	switch {
	case !hasKeys && host.atomic:
		return m.keep(host)
	case host.atomic, !hasKeys && staged.atomic && len(host.children) > 0 && (host.parent != nil || m.host.syntax.commas):
		// An empty group has a spelling of its own, such as {} or <servers/>.
		return m.inStagedGroup(slots[len(slots)-1].above, host, staged)
	}

	w := m.newWriter(m.host.text[host.start:host.inner.start], host.entry(realText))
	for i, s := range slots {
		w.add(s.before)
		gap := host.gap(i).of(m.host.text)
		if !w.commas {
			w.text.WriteString(gap)
		}
		w.add(s.above)
		if s.key != nil {
			w.keep(gap, *s.key)
		}
	}
	return w.finish(m.host.text[host.inner.end:host.end])
}

// inStagedGroup writes additions between the sandbox's opening and closing of a group.
func (m *merger) inStagedGroup(additions []addition, host, staged *node) *fragment {
	head, tail := span{staged.start, staged.inner.start}, span{staged.inner.end, staged.end}
	if staged.atomic {
		head, tail = staged.span, span{}
	}
	opening, f := m.copy(staged, head)
	if f != noFault {
		m.conflicts.add(staged, f)
	}
	w := m.newWriter(m.reindent(opening.text, staged, m.host.indentOf(host)), opening.entries[0])
	w.add(additions)
	return w.finish(m.inPlaceOf(host, staged, tail.of(m.staged.text)))
}

// placeAdditions puts each key and comment that the sandbox added next to the key that it was next to.
func (m *merger) placeAdditions(slots []slot, base, host, staged *node) {
	position := map[*node]int{}
	for i, child := range host.children {
		position[child] = i
	}
	lastShared := -1
	for i, child := range staged.children {
		if host.counterpart(child) != nil {
			lastShared = i
		}
	}
	indent := m.childIndent(host, staged)
	end, next := len(host.children), 0
	for i, child := range staged.children {
		gap := staged.gap(i)
		if shared := host.counterpart(child); shared != nil {
			here := position[shared]
			slots[here].above = append(slots[here].above, m.newComments(gap, host.gap(here), indent)...)
			next = here + 1
			continue
		}
		added := m.newComments(gap, span{}, indent)
		if key := m.node(base.counterpart(child), nil, child); key != nil {
			key.text = m.reindent(key.text, child, indent)
			added = append(added, addition{*key, len(added) == 0 && m.staged.hasBlankLine(gap)})
		}
		switch {
		case next < end && slots[next].key == nil:
			// It takes the place of a key that was removed, as a renamed key does.
			slots[next].above = append(slots[next].above, added...)
			next++
		case i > lastShared:
			slots[end].above = append(slots[end].above, added...)
		default:
			slots[next].before = append(slots[next].before, added...)
		}
	}
	slots[end].above = append(slots[end].above, m.newComments(staged.gap(len(staged.children)), host.gap(end), indent)...)
}

// newComments returns the comments in a staged gap that neither the base nor the host's gap has.
func (m *merger) newComments(gap, hostGap span, indent string) (added []addition) {
	comments := m.staged.commentsIn(gap)
	if len(comments) == 0 {
		return nil
	}
	present := map[string]bool{}
	for _, comment := range m.host.commentsIn(hostGap) {
		present[comment.of(m.host.text)] = true
	}
	for _, comment := range comments {
		written := comment.of(m.staged.text)
		if text, ok := m.restorer.comment(written); ok && !m.baseComments[written] && !present[text] {
			added = append(added, addition{fragment{text: indent + text}, m.staged.hasBlankLine(span{gap.start, comment.start})})
		}
		gap.start = min(nextLine(m.staged.text, comment.end), gap.end)
	}
	return added
}

// hasBlankLine reports whether a gap starts with an empty line.
func (d *document) hasBlankLine(gap span) bool {
	return isLineStart(d.text, gap.start) && at(gap.of(d.text), skip(gap.of(d.text), 0, blanks), "\r\n")
}

func (d *document) indentOf(n *node) string {
	if n.parent == nil || !d.syntax.indented {
		return ""
	}
	return d.text[n.start:skip(d.text, n.start, blanks)]
}

// childIndent returns the indentation for a key that is added to a group.
func (m *merger) childIndent(host, staged *node) string {
	switch {
	case len(host.children) > 0:
		return m.host.indentOf(host.children[0])
	case len(staged.children) > 0:
		return m.host.indentOf(host) + strings.TrimPrefix(m.staged.indentOf(staged.children[0]), m.staged.indentOf(staged))
	}
	return m.host.indentOf(host)
}

// reindent moves the text of a staged node to another indentation.
func (m *merger) reindent(text string, staged *node, indent string) string {
	from := m.staged.indentOf(staged)
	if from == indent {
		return text
	}
	var out strings.Builder
	for line := range strings.SplitAfterSeq(text, m.newline) {
		if strings.Trim(line, whitespace) != "" {
			line = indent + strings.TrimPrefix(line, from)
		}
		out.WriteString(line)
	}
	return out.String()
}

// inPlaceOf fits the text of a staged node into the place of the host's.
func (m *merger) inPlaceOf(host, staged *node, text string) string {
	text = m.reindent(text, staged, m.host.indentOf(host))
	if !isLineStart(text, len(text)) && host.end > host.start && isLineStart(m.host.text, host.end) {
		text += m.newline
	}
	return text
}

// writer puts a group together, with what its format needs between two keys.
type writer struct {
	text    strings.Builder
	entries []entry
	newline string
	commas  bool
}

func (m *merger) newWriter(opening string, group entry) *writer {
	w := &writer{entries: []entry{group}, newline: m.newline, commas: m.host.syntax.commas}
	w.text.WriteString(opening)
	return w
}

// keep writes one of the host's keys, which followed gap.
func (w *writer) keep(gap string, key fragment) {
	if w.commas && len(w.entries) > 1 {
		if !strings.Contains(gap, ",") {
			gap = ","
		}
		w.text.WriteString(gap)
	}
	w.text.WriteString(key.text)
	w.entries = append(w.entries, key.entries...)
}

func (w *writer) add(additions []addition) {
	for _, a := range additions {
		w.endLine()
		if a.afterBlankLine && w.text.Len() > 0 && !strings.HasSuffix(w.text.String(), w.newline+w.newline) {
			w.text.WriteString(w.newline)
		}
		w.keep("", a.fragment)
		w.endLine()
	}
}

func (w *writer) endLine() {
	if !w.commas && !isLineStart(w.text.String(), w.text.Len()) {
		w.text.WriteString(w.newline)
	}
}

func (w *writer) finish(closing string) *fragment {
	return &fragment{w.text.String() + closing, w.entries}
}
