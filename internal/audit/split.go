package audit

import (
	"sort"
	"strings"
)

// A role says what an argument is known to hold.
type role uint8

const (
	roleArgument role = iota
	roleScript
	roleProse // a comment or a here-document, whose end need not be that of a value in it
	roleSecret
)

// An argument is a shell's word or a JSON string, without its quotes and escapes.
type argument struct {
	text         string
	pieces       []piece
	role         role
	endsUnquoted bool
}

// A piece says where the text from an offset on was written. Either the two have the same
// length, or the piece is one byte that stands for an escape or a substitution.
type piece struct {
	offset int
	source extent
}

// inSource returns where a part of a's text was written. The part is not empty.
func (a argument) inSource(part extent) extent {
	locate := func(offset int) extent {
		i := sort.Search(len(a.pieces), func(i int) bool { return a.pieces[i].offset > offset }) - 1
		p, end := a.pieces[i], len(a.text)
		if i+1 < len(a.pieces) {
			end = a.pieces[i+1].offset
		}
		if end-p.offset == 1 {
			return p.source
		}
		from := p.source.from + offset - p.offset
		return extent{from, from + 1}
	}
	return extent{locate(part.from).from, locate(part.to - 1).to}
}

// A scanner reads a source, and builds an argument from what it reads.
type scanner struct {
	source string
	at     int
	text   []byte
	pieces []piece
}

// copyTo adds the source up to end as it is.
func (s *scanner) copyTo(end int) {
	if end > s.at {
		s.pieces = append(s.pieces, piece{len(s.text), extent{s.at, end}})
		s.text, s.at = append(s.text, s.source[s.at:end]...), end
	}
}

// replaceTo adds one byte for the source up to end.
func (s *scanner) replaceTo(end int, char byte) {
	s.pieces = append(s.pieces, piece{len(s.text), extent{s.at, end}})
	s.text, s.at = append(s.text, char), end
}

func (s *scanner) finish(role role) argument {
	arg := argument{text: string(s.text), pieces: s.pieces, role: role}
	s.text, s.pieces = s.text[:0], nil
	return arg
}

func (s *scanner) more() bool { return s.at < len(s.source) }

// skip passes over prefix if that comes next.
func (s *scanner) skip(prefix string) bool {
	found := strings.HasPrefix(s.source[s.at:], prefix)
	if found {
		s.at += len(prefix)
	}
	return found
}

// readEscaped reads to the end of a string in which a backslash escapes as it does in JSON and in $'...'.
func (s *scanner) readEscaped(quote string) {
	for s.more() && !s.skip(quote) {
		if s.source[s.at] != '\\' {
			s.copyTo(skipTo(s.source, s.at, quote+`\`))
			continue
		}
		char, size := unescape(s.source[s.at:])
		s.replaceTo(s.at+size, char)
	}
}

// A splitter splits a script into commands, and those into arguments. It takes any text:
// a quote that is never closed runs to the end, and JSON is read as JSON.
type splitter struct {
	scanner
	commands [][]argument
	depth    int
	// delimiters end the here-documents that start on the next line.
	delimiters []string
}

func splitScript(script string) [][]argument {
	s := splitter{scanner: scanner{source: script}}
	s.readCommands(0)
	return s.commands
}

// end adds a command that is complete, and empties it for the next.
func (s *splitter) end(command *[]argument) {
	if len(*command) > 0 {
		s.commands, *command = append(s.commands, *command), nil
	}
}

// readCommands reads to the end of the source, or past closer.
func (s *splitter) readCommands(closer byte) {
	var command []argument
	defer s.end(&command)
	for s.more() {
		switch char := s.source[s.at]; {
		case char == closer && closer != 0:
			s.at++
			return
		case s.skip("\\\n") || s.skip("<<<") || s.skip(">&") || s.skip("&>"):
		case s.skip("<<-") || s.skip("<<"):
			s.at = skipAny(s.source, s.at, " \t")
			command = append(command, s.readWord(closer))
			s.delimiters = append(s.delimiters, command[len(command)-1].text)
		case strings.IndexByte(" \t\r<>", char) >= 0:
			s.at++
		case s.skip("\n"):
			s.end(&command)
			s.readHereDocuments()
		case strings.IndexByte(";&|()", char) >= 0:
			s.at++
			s.end(&command)
		case s.skip("#"):
			s.readProseTo(skipTo(s.source, s.at, "\n"))
		case startsJSON(s.source[s.at:]):
			s.readJSON()
		default:
			command = append(command, s.readWord(closer))
		}
	}
}

func (s *splitter) readProseTo(end int) {
	s.copyTo(end)
	s.commands = append(s.commands, []argument{s.finish(roleProse)})
}

func (s *splitter) readHereDocuments() {
	for _, delimiter := range s.delimiters {
		end := s.at
		for line := range strings.Lines(s.source[s.at:]) {
			if strings.TrimSpace(line) == delimiter {
				break
			}
			end += len(line)
		}
		s.readProseTo(end)
	}
	s.delimiters = nil
}

func (s *splitter) readWord(closer byte) argument {
	const wordEnds = " \t\r\n<>;&|()"
	unquoted := false
	for s.more() && strings.IndexByte(wordEnds, s.source[s.at]) < 0 && (closer == 0 || s.source[s.at] != closer) {
		unquoted = false
		switch {
		case s.skip("'"):
			s.copyTo(skipTo(s.source, s.at, "'"))
			s.skip("'")
		case s.skip("$'"):
			s.readEscaped("'")
		case s.skip(`"`):
			s.readDoubleQuoted()
		case s.skip("\\\n") || s.readSubstitution():
		case s.source[s.at] == '\\' && s.at+1 < len(s.source):
			s.replaceTo(s.at+2, s.source[s.at+1])
		default:
			s.copyTo(skipTo(s.source, s.at+1, wordEnds+"'\"\\$`"))
			unquoted = true
		}
	}
	arg := s.finish(roleArgument)
	arg.endsUnquoted = unquoted
	return arg
}

func (s *splitter) readDoubleQuoted() {
	const special = "\"\\$`"
	for s.more() && !s.skip(`"`) {
		switch {
		case s.skip("\\\n") || s.readSubstitution():
		case s.source[s.at] == '\\' && s.at+1 < len(s.source) && strings.IndexByte(special, s.source[s.at+1]) >= 0:
			s.replaceTo(s.at+2, s.source[s.at+1])
		default:
			s.copyTo(skipTo(s.source, s.at+1, special))
		}
	}
}

// readSubstitution reads $(...) or `...` if one comes next. Its commands count on their own, and the word gets one byte for it.
func (s *splitter) readSubstitution() bool {
	inner := splitter{scanner: scanner{source: s.source, at: s.at}, commands: s.commands, depth: s.depth + 1}
	switch {
	case s.depth >= maxNesting:
		return false
	case inner.skip("$("):
		inner.readCommands(')')
	case inner.skip("`"):
		inner.readCommands('`')
	default:
		return false
	}
	s.commands = inner.commands
	s.replaceTo(inner.at, '$')
	return true
}
