package standin

// parseNetrc parses machines, each a group that is named for its host. A macro's commands may hold
// anything, so a macro counts as a comment.
func parseNetrc(d *document) bool {
	var machine *node
	for pos := skip(d.text, 0, whitespace); pos < len(d.text); pos = skip(d.text, pos, whitespace) {
		if at(d.text, pos, "#") {
			pos = d.finishLine(pos)
			continue
		}
		keyword := d.unquoted(span{pos, until(d.text, pos, whitespace)})
		if keyword.text == "macdef" {
			pos = skipMacro(d, pos)
			continue
		}
		argument, ok := keyword, true
		if keyword.text != "default" {
			argument, ok = d.word(skip(d.text, keyword.end, whitespace))
		}
		pos = argument.end
		switch {
		case !ok || pos < len(d.text) && !at(d.text, pos, whitespace):
			return false
		case listed("machine default", keyword.text):
			machine = d.root.add(&node{key: argument})
			machine.span = widen(d.text, span{keyword.start, pos})
			machine.inner.start = machine.end
		case machine != nil && listed("login user password account port protocol", keyword.text):
			machine.end = machine.add(&node{span: widen(d.text, span{keyword.start, pos}), key: keyword, value: &argument}).end
		default:
			return false
		}
		if d.endsLine(pos, "#") {
			machine.end = nextLine(d.text, pos)
		}
		machine.inner.end = machine.end
	}
	return true
}

// skipMacro records a macro with the empty line that ends it, and returns the position after it.
func skipMacro(d *document, start int) int {
	end := nextLine(d.text, start)
	for !isLineEnd(d.text, end) {
		end = nextLine(d.text, end)
	}
	d.comments = append(d.comments, span{start, end})
	return end
}

func netrcRule(path []string) rule {
	switch name := path[len(path)-1]; name {
	case "login", "user":
		return userName
	case "port", "protocol":
		return setting
	}
	return whole
}
