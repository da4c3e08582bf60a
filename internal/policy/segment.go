package policy

import (
	"strings"
	"unicode/utf8"
)

// Segment is one name of a pattern, for a backend such as Seatbelt that matches patterns itself.
type Segment struct {
	Text string
	matcher
}

// Item is one element of a Segment: a star, a literal, or else a set.
type Item struct {
	Star    bool
	Literal string          // one character, or one byte that is not valid UTF-8
	Matches func(rune) bool // for ? and [...]
	Text    string          // as it was written
}

// Segments returns the names in r's pattern that follow its Prefix.
func (r Rule) Segments() (segments []Segment) {
	if _, rest := splitGlob(r.Pattern); rest != "" {
		for text := range strings.SplitSeq(rest, "/") {
			segments = append(segments, Segment{text, r.matcher()})
		}
	}
	return segments
}

// AnyDepth reports whether s stands for any number of names.
func (s Segment) AnyDepth() bool { return s.Text == "**" }

// Matches reports whether s matches one name.
func (s Segment) Matches(name string) bool { return s.matchName(s.Text, name) }

// Bytewise reports whether a set in s takes one byte, and not one character.
func (s Segment) Bytewise() bool { return s.bytewise }

// Items takes s apart.
func (s Segment) Items() (items []Item) {
	for rest := s.Text; rest != ""; {
		item := Item{Text: rest[:1]}
		switch rest[0] {
		case '*':
			item.Star = true
		case '?':
			item.Matches = func(rune) bool { return true }
		case '[':
			_, length, _ := s.matchClass(rest, 0) // it was checked when it was loaded
			class := rest[:max(length, 1)]
			item.Text = class
			item.Matches = func(char rune) bool {
				matched, _, _ := s.matchClass(class, char)
				return matched
			}
		default:
			plain := strings.TrimPrefix(rest, `\`)
			_, size := utf8.DecodeRuneInString(plain)
			item.Literal, item.Text = plain[:size], rest[:len(rest)-len(plain)+size]
		}
		items = append(items, item)
		rest = rest[len(item.Text):]
	}
	return items
}
