package standin

import "strings"

// parsePip parses what Python's configparser reads.
func parsePip(d *document) bool {
	var section *node
	ok := d.parseLines("#;", func(pos int) (*node, int) {
		if at(d.text, pos, "[") {
			closing := until(d.text, pos, "]\r\n")
			section = d.root.add(&node{key: d.unquoted(span{pos + 1, closing})})
			if !at(d.text, closing, "]") || !only(section.key.text, nameBytes+": ") {
				return nil, 0
			}
			return section, closing + 1
		}
		key := d.unquoted(span{pos, skip(d.text, pos, nameBytes)})
		separator := skip(d.text, key.end, blanks)
		if section == nil || key.text == "" || !at(d.text, separator, "=:") {
			return nil, 0
		}
		value := pipValue(d, separator+1, pos-skipBack(d.text, span{0, pos}, blanks))
		if !couldBeAssignment(key, value) {
			return nil, 0
		}
		return section.add(&node{key: key, value: &value}), value.end
	})
	for _, section := range d.root.children {
		if n := len(section.children); n > 0 {
			section.end = section.children[n-1].end
			section.inner.end = section.end
		}
	}
	return ok
}

// pipValue reads a value, which goes on over the lines that are indented further than its key.
func pipValue(d *document, afterSeparator, keyIndent int) scalar {
	start := skip(d.text, afterSeparator, blanks)
	value := d.unquoted(span{start, skipBack(d.text, span{start, lineEnd(d.text, start)}, blanks)})
	lines := []string{value.text}
	for line := nextLine(d.text, start); line < len(d.text); line = nextLine(d.text, line) {
		if d.endsLine(line, "#;") {
			continue
		}
		first := skip(d.text, line, blanks)
		if first-line <= keyIndent {
			break
		}
		if value.lineBreak == "" {
			value.lineBreak = newlineOf(d.text[start:]) + d.text[line:first]
		}
		value.end = skipBack(d.text, span{first, lineEnd(d.text, first)}, blanks)
		lines = append(lines, d.text[first:value.end])
	}
	value.text = strings.Join(lines, "\n")
	value.shown = value.text
	return value
}

func escapePip(value string, like style) string {
	if like.lineBreak == "" {
		like.lineBreak = "\n    "
	}
	return strings.ReplaceAll(value, "\n", like.lineBreak)
}

const pipSettings = `abi cachedir cacert cert clientcert constraint existsaction format implementation indexservers keyringprovider log
	nobinary onlybinary platform prefix progressbar python pythonversion requirement root rootuseraction src target trustedhost
	upgradestrategy usedeprecated usefeature`

func pipRule(path []string) rule {
	name := path[len(path)-1]
	switch key := squash(name); {
	case listed("index indexurl extraindexurl findlinks repository proxy", key):
		return each(registryURL)
	case key == "username":
		return userName
	case listed("nobinary onlybinary", key):
		return setting // :all: and :none: end as a stray key does, which each refuses.
	case listed(pipSettings, key):
		return each(setting)
	}
	return unknown(name)
}
