package standin

import (
	"encoding/xml"
	"errors"
	"io"
	"strings"
	"unicode/utf8"
)

// parseXML parses elements that hold either text or other elements.
func parseXML(d *document) bool {
	decoder := xml.NewDecoder(strings.NewReader(withoutInvalidUTF8(d.text)))
	decoder.Entity = xml.HTMLEntity // Maven knows these too.
	// The text is decoded already, or is kept as the bytes that it is.
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	current, depth := d.root, 0
	var content strings.Builder
	for {
		start := int(decoder.InputOffset())
		token, err := decoder.Token()
		if err != nil {
			return errors.Is(err, io.EOF) && isBlank(content.String()) && len(d.root.children) <= 1
		}
		place := span{start, int(decoder.InputOffset())}
		switch token := token.(type) {
		case xml.StartElement:
			depth++
			if depth > maxDepth || !isBlank(content.String()) || !harmlessAttributes(token.Attr) || looksRandom(d.text[start:until(d.text, start, whitespace+">")]) {
				return false
			}
			current = current.add(&node{span: place, key: newScalar(span{}, token.Name.Local, ""), inner: span{place.end, place.end}})
			content.Reset()
		case xml.EndElement:
			if !closeElement(d, current, place, content.String()) {
				return false
			}
			current, depth = current.parent, depth-1
			content.Reset()
		case xml.CharData:
			text := place.of(d.text)
			if strings.ContainsAny(text, "&<") {
				if !utf8.ValidString(text) {
					return false
				}
				text = string(token)
			}
			content.WriteString(text)
		case xml.Comment:
			d.comments = append(d.comments, place)
		case xml.ProcInst:
			if token.Target != "xml" || start > 0 || !isDeclaration(string(token.Inst)) {
				d.comments = append(d.comments, place)
			} else {
				d.root.inner.start = widen(d.text, place).end
			}
		default:
			return false
		}
	}
}

func isBlank(text string) bool { return skip(text, 0, whitespace) == len(text) }

func isDeclaration(text string) bool {
	for _, run := range runs(strings.ToLower(text)) {
		if !listed("version encoding standalone yes no utf utf8 iso windows cp1252 us ascii latin1 16le 16be", run) && !isAmount(run, 4) {
			return false
		}
	}
	return true
}

// harmlessAttributes accepts the attributes that Maven gives a meaning to. None holds a setting.
func harmlessAttributes(attributes []xml.Attr) bool {
	for _, a := range attributes {
		isKnown := a.Name.Space == "xmlns" || listed("xmlns schemaLocation noNamespaceSchemaLocation space implementation combine.self combine.children", a.Name.Local)
		if !isKnown || looksRandom(a.Name.Space+" "+a.Name.Local) || each(setting)(a.Value) != nil {
			return false
		}
	}
	return true
}

// closeElement completes a node at its end tag. content is the text since the last tag.
func closeElement(d *document, n *node, endTag span, content string) bool {
	n.inner.end, n.end = endTag.start, endTag.end
	n.span = widen(d.text, n.span)
	if !isBlank(content) {
		// The comments among the text go when the value is spelled again.
		d.comments = d.comments[:len(d.comments)-len(d.commentsIn(n.inner))]
		start := skip(d.text, n.inner.start, whitespace)
		value := newScalar(span{start, skipBack(d.text, n.inner, whitespace)}, strings.Trim(content, whitespace), "")
		n.value = &value
		return len(n.children) == 0
	}
	n.atomic = n.inner.start == n.inner.end
	if after := skip(d.text, n.inner.start, blanks); !n.atomic && at(d.text, after, "\r\n") {
		n.inner.start = nextLine(d.text, after)
	}
	if before := skipBack(d.text, n.inner, blanks); isLineStart(d.text, before) {
		n.inner.end = before
	}
	n.label = mavenID(n)
	return true
}

func escapeXML(value string, _ style) string {
	return strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "\n", "&#10;", "\r", "&#13;").Replace(value)
}
