package audit

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// startsJSON reports whether text starts with an object or an array of strings. A shell's `{ "cmd"; }` and `[ "$a" ]` are neither.
func startsJSON(text string) bool {
	const maxOpening = 256
	if text == "" || text[0] != '{' && text[0] != '[' {
		return false
	}
	text = text[:min(len(text), maxOpening)]
	first, ok := strings.CutPrefix(strings.TrimLeft(text, "{["+whiteSpace), `"`)
	if !ok || text[0] == '[' && text[1] == '"' {
		return ok
	}
	_, rest, _ := strings.Cut(first, `"`)
	rest = strings.TrimLeft(rest, whiteSpace)
	return strings.HasPrefix(rest, ":") || strings.HasPrefix(rest, ",")
}

// readJSON reads one object or array, which may be cut short. An array counts as a command, since
// it often is one, and a value of an object as a command of one argument, whose role its key gives.
func (s *splitter) readJSON() {
	var command []argument
	defer s.end(&command)
	var enclosing []role // of each open object and array: all that is below a secret key is secret
	outer, role := roleArgument, roleArgument
	for s.more() {
		switch char := s.source[s.at]; {
		case char == '{' || char == '[':
			s.at++
			enclosing = append(enclosing, outer)
			if role != roleSecret {
				role = roleArgument
			}
			outer = role
		case char == '}' || char == ']':
			s.at++
			s.end(&command)
			if len(enclosing) == 1 {
				return
			}
			outer, enclosing = enclosing[len(enclosing)-1], enclosing[:len(enclosing)-1]
			role = outer
		case strings.IndexByte(whiteSpace+",:", char) >= 0:
			s.at++
		default:
			value := s.readJSONValue(role)
			role = outer
			if s.at = skipAny(s.source, s.at, whiteSpace); s.skip(":") {
				s.end(&command)
				if role != roleSecret {
					role = roleUnderKey(value.text)
				}
				value.role = roleArgument
				s.commands = append(s.commands, []argument{value})
			} else {
				command = append(command, value)
			}
		}
	}
}

func (s *splitter) readJSONValue(role role) argument {
	if s.skip(`"`) {
		s.readEscaped(`"`)
	} else {
		s.copyTo(skipTo(s.source, s.at+1, whiteSpace+`{}[],"`))
	}
	return s.finish(role)
}

func roleUnderKey(key string) role {
	switch {
	case isSecretName(lastName(key)):
		return roleSecret
	case key == "command" || key == "cmd" || key == "script":
		return roleScript
	}
	return roleArgument
}

// unescape reads the escape that text starts with. A character beyond ASCII is given as any such byte, since none has a meaning here.
func unescape(text string) (char byte, size int) {
	value, _, tail, err := strconv.UnquoteChar(text, 0)
	switch {
	case err == nil && value < utf8.RuneSelf:
		return byte(value), len(text) - len(tail)
	case err == nil:
		return utf8.RuneSelf, len(text) - len(tail)
	case len(text) == 1:
		return text[0], 1
	}
	return text[1], 2
}
