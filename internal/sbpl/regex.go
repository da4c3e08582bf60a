package sbpl

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/escrow/escrow/internal/policy"
)

// Seatbelt's expressions have groups, sets, |, *, + and ?. They have no flags,
// no (?: and no counts, and what a dot or a set makes of a byte that is not
// printable ASCII is not documented.
const (
	anyName      = "/[^/]+"
	anyNameNoGit = `/([^./][^/]*|\.([^g/][^/]*|g([^i/][^/]*|i([^t/][^/]*|t[^/]+)?)?)?)`
	unprintable  = "[^ -~]+"
)

// A leaning says which way to err where an expression cannot be exact.
type leaning bool

const (
	// wide is for what forbids. It also takes the names that a Mac's volume
	// would treat as the same file.
	wide leaning = true
	// narrow is for what allows.
	narrow leaning = false
)

func (l leaning) segment(s policy.Segment) string {
	if s.Text == "*" {
		return "[^/]+"
	}
	var out strings.Builder
	afterStar := false
	for _, item := range s.Items() {
		switch {
		case item.Star && afterStar:
		case item.Star:
			out.WriteString("[^/]*")
		case item.Holds == nil:
			out.WriteString(l.character(item.Literal))
		case item.Text == "?" && s.Bytewise():
			out.WriteString("[^/]")
		default:
			out.WriteString(l.set(item))
		}
		afterStar = item.Star
	}
	return out.String()
}

func (l leaning) character(text string) string {
	char, _ := utf8.DecodeRuneInString(text)
	upper, lower := unicode.ToUpper(char), unicode.ToLower(char)
	switch {
	case l == narrow || upper == lower:
		return escape(text)
	case char < utf8.RuneSelf:
		return "[" + string(upper) + string(lower) + "]"
	}
	return "(" + text + "|" + string(upper) + "|" + string(lower) + ")"
}

func escape(plain string) string {
	var out strings.Builder
	for i := range len(plain) {
		if strings.IndexByte(`\.+*?()|[]{}^$`, plain[i]) >= 0 {
			out.WriteByte('\\')
		}
		out.WriteByte(plain[i])
	}
	return out.String()
}

// set lists the members of a ? or [...]. The characters that mean something
// between brackets are never written there.
func (l leaning) set(item policy.Item) string {
	folds := l == wide && !item.Holds(unicode.MaxRune) // [!a] is not to take a for A's sake
	holds := func(char rune) bool {
		return char != '/' && char <= '~' &&
			(item.Holds(char) || folds && (item.Holds(unicode.ToUpper(char)) || item.Holds(unicode.ToLower(char))))
	}
	awkward := func(char rune) bool { return strings.ContainsRune(`-[\]^`, char) }
	var ranges string
	var choices []string
	for first := ' '; first <= '~'; first++ {
		if !holds(first) {
			continue
		} else if awkward(first) {
			choices = append(choices, escape(string(first)))
			continue
		}
		last := first
		for next := first + 1; holds(next); next++ {
			if !awkward(next) {
				last = next
			}
		}
		if ranges += string(first); last > first {
			ranges += "-" + string(last)
		}
		first = last
	}
	if ranges != "" {
		choices = append(choices, "["+ranges+"]")
	}
	if l == wide && holdsUnprintable(item) {
		choices = append(choices, unprintable)
	}
	switch {
	case len(choices) == 0:
		return "//" // which no path has
	case len(choices) == 1 && ranges != "":
		return choices[0]
	}
	return "(" + strings.Join(choices, "|") + ")"
}

func holdsUnprintable(item policy.Item) bool {
	return item.Holds('\t') || item.Holds(0x7f) || item.Holds(unicode.MaxRune) ||
		strings.ContainsFunc(item.Text, func(char rune) bool { return char < ' ' || char > '~' })
}
