package standin

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// These limits bound the work that a made-up file can cause.
const (
	maxText  = 16 * MaxSize // a stand-in can be longer than its file
	maxDepth = 32
	maxName  = 1024
)

// span is a range of bytes.
type span struct{ start, end int }

func (s span) of(text string) string    { return text[s.start:s.end] }
func (s span) contains(other span) bool { return s.start <= other.start && other.end <= s.end }

// scalar is a name or a value.
type scalar struct {
	span // with its quotes; empty for a name that cannot be rewritten
	style
	text  string // what it means
	shown string // what the stand-in has for it
}

func newScalar(at span, text, quote string) scalar {
	return scalar{span: at, style: style{quote: quote}, text: text, shown: text}
}

// node is a key with a value, or a group of keys. A key that has no value is an empty group.
type node struct {
	span   // what goes if the key is removed: whole lines, where it has them to itself
	parent *node
	key    scalar
	label  string  // tells groups of one name apart, as a Maven server's id does
	value  *scalar // nil for a group

	children []*node
	inner    span // the part of a group that holds its children
	atomic   bool // the group can only be replaced whole, as a list is
	isList   bool

	// A child is known by its name and by how many of that name precede it.
	byName  map[string][]*node
	ordinal int
}

func (n *node) add(child *node) *node {
	child.parent = n
	n.children = append(n.children, child)
	return child
}

// name is the node's name in the stand-in.
func (n *node) name() string {
	if n.label != "" {
		return n.key.shown + "[" + n.label + "]"
	}
	return n.key.shown
}

// path lists the names from the top down, and leaves out the nameless items of lists.
func (n *node) path() []string {
	if n.parent == nil {
		return nil
	}
	if n.parent.isList {
		return n.parent.path()
	}
	return append(n.parent.path(), n.key.text)
}

// namesakes returns the children that have other's name. n may be nil.
func (n *node) namesakes(other *node) []*node {
	if n == nil {
		return nil
	}
	return n.byName[other.name()]
}

// counterpart returns the child that is the same key as a node of another document, or nil.
func (n *node) counterpart(other *node) *node {
	if same := n.namesakes(other); other.ordinal < len(same) {
		return same[other.ordinal]
	}
	return nil
}

// walk visits n and all below it in the order of the text.
func (n *node) walk(visit func(*node)) {
	visit(n)
	for _, child := range n.children {
		child.walk(visit)
	}
}

// index numbers the nodes below n by their names in the stand-in, and checks the limits.
func (n *node) index(depth int) bool {
	if len(n.children) > 0 {
		n.byName = map[string][]*node{}
	}
	for _, child := range n.children {
		name := child.name()
		child.ordinal = len(n.byName[name])
		n.byName[name] = append(n.byName[name], child)
		if depth > maxDepth || len(name) > maxName || !child.index(depth+1) {
			return false
		}
	}
	return true
}

// entry is what a reader makes of a node. Text that was put together must read as the entries
// that were meant, which no stray quote or comment sign can survive.
type entry struct {
	depth       int
	name, value string
}

func (n *node) entry(text func(*scalar) string) entry {
	e := entry{name: text(&n.key)}
	if n.value != nil {
		e.value = text(n.value)
	}
	for above := n.parent; above != nil; above = above.parent {
		e.depth++
	}
	return e
}

func (n *node) entries(text func(*scalar) string) (all []entry) {
	n.walk(func(below *node) { all = append(all, below.entry(text)) })
	return all
}

func realText(s *scalar) string  { return s.text }
func shownText(s *scalar) string { return s.shown }

// identity spells a node's place in its document for a placeholder to be derived from.
func (n *node) identity() string {
	if n.parent == nil {
		return ""
	}
	return n.parent.identity() + strconv.Quote(n.name()) + strconv.Itoa(n.ordinal)
}

// document is a parsed file.
type document struct {
	charset
	syntax   syntax
	text     string
	root     *node
	comments []span // in order, without their line ends
}

// charset is how a file's text is stored. Without a byte order mark, the text is the file's bytes,
// whether or not they are UTF-8.
type charset struct {
	mark     string
	encoding encoding.Encoding
}

func decode(data []byte) (string, charset, bool) {
	if len(data) > 0 && data[0] < utf8.RuneSelf { // so there is no byte order mark
		return string(data), charset{"", encoding.Nop}, bytes.IndexByte(data, 0) < 0
	}
	for _, c := range []charset{
		{"\xff\xfe", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)},
		{"\xfe\xff", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)},
		{"\xef\xbb\xbf", encoding.Nop},
		{"", encoding.Nop},
	} {
		if rest, found := bytes.CutPrefix(data, []byte(c.mark)); found {
			text, err := c.encoding.NewDecoder().String(string(rest))
			return text, c, err == nil && !strings.Contains(text, "\x00") && bytes.Equal(c.encode(text), data)
		}
	}
	return "", charset{}, false
}

func (c charset) encode(text string) []byte {
	if c.encoding == encoding.Nop {
		return []byte(c.mark + text)
	}
	// Neither encoder fails: UTF-16's replaces what it cannot encode.
	encoded, _ := c.encoding.NewEncoder().String(text)
	return []byte(c.mark + encoded)
}

func (f Format) read(data []byte) (*document, bool) {
	text, c, ok := decode(data)
	if !ok {
		return nil, false
	}
	return f.parse(text, c)
}

func (f Format) parse(text string, c charset) (*document, bool) {
	s, known := f.syntax()
	all := span{0, len(text)}
	d := &document{charset: c, syntax: s, text: text, root: &node{span: all, inner: all}}
	if !known || len(text) > maxText || !s.parse(d) || !d.root.index(0) {
		return nil, false
	}
	return d, true
}

// readsAs reports whether text parses to exactly these entries.
func (f Format) readsAs(text string, want []entry) bool {
	d, ok := f.parse(text, charset{})
	return ok && slices.Equal(d.root.entries(realText), want)
}

// commentsIn returns the comments that start within a span.
func (d *document) commentsIn(within span) []span {
	from := func(pos int) int {
		i, _ := slices.BinarySearchFunc(d.comments, pos, func(c span, pos int) int { return c.start - pos })
		return i
	}
	return d.comments[from(within.start):from(within.end)]
}

// gap returns the text before child i of a group, or after the last child.
func (n *node) gap(i int) span {
	gap := n.inner
	if i > 0 {
		gap.start = n.children[i-1].end
	}
	if i < len(n.children) {
		gap.end = n.children[i].start
	}
	return gap
}

// edit replaces a span.
type edit struct {
	span
	text string
}

// respell returns the edit that makes a scalar mean text. The old spelling stays only if it hides
// nothing, such as a comment in the middle of a value.
func (d *document) respell(s *scalar, text string, like style) []edit {
	isPlain := s.of(d.text) == s.quote+text+s.quote && !strings.ContainsAny(text, "\r\n")
	if text == s.text && (isPlain || s.start == s.end) {
		return nil
	}
	return []edit{{s.span, d.syntax.spell(text, like)}}
}

// rewrite returns a part of the text with edits made.
func (d *document) rewrite(within span, edits []edit) string {
	slices.SortStableFunc(edits, func(a, b edit) int { return a.start - b.start })
	var out strings.Builder
	pos := within.start
	for _, e := range edits {
		out.WriteString(d.text[pos:max(pos, e.start)])
		out.WriteString(e.text)
		pos = max(pos, e.end)
	}
	out.WriteString(d.text[min(pos, within.end):within.end])
	return out.String()
}
