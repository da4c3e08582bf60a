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

// A bias says which way to err where an expression cannot be exact.
type bias bool

const (
	// overMatch is for rules that forbid. It also matches the names that a Mac's
	// volume would treat as the same file.
	overMatch bias = true
	// underMatch is for rules that allow.
	underMatch bias = false
)

func (b bias) segment(s policy.Segment) string {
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
		case item.Matches == nil:
			out.WriteString(b.character(item.Literal))
		case item.Text == "?" && s.Bytewise():
			out.WriteString("[^/]")
		default:
			out.WriteString(b.set(item))
		}
		afterStar = item.Star
	}
	return out.String()
}

func (b bias) character(text string) string {
	char, _ := utf8.DecodeRuneInString(text)
	upper, lower := unicode.ToUpper(char), unicode.ToLower(char)
	switch {
	case b == underMatch || upper == lower:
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
func (b bias) set(item policy.Item) string {
	folds := b == overMatch && !item.Matches(unicode.MaxRune) // folding [!a] would make it match a, since it matches A
	holds := func(char rune) bool {
		return char != '/' && char <= '~' &&
			(item.Matches(char) || folds && (item.Matches(unicode.ToUpper(char)) || item.Matches(unicode.ToLower(char))))
	}
	awkward := func(char rune) bool { return strings.ContainsRune(`-[\]^`, char) }
	var ranges string
	var choices []string
	for first := ' '; first <= '~'; first++ {
		if !holds(first) {
			continue
		}
		if awkward(first) {
			choices = append(choices, escape(string(first)))
			continue
		}
		last := first
		for next := first + 1; holds(next); next++ {
			if !awkward(next) {
				last = next
			}
		}
		ranges += string(first)
		if last > first {
			ranges += "-" + string(last)
		}
		first = last
	}
	if ranges != "" {
		choices = append(choices, "["+ranges+"]")
	}
	if b == overMatch && matchesUnprintable(item) {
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

func matchesUnprintable(item policy.Item) bool {
	return item.Matches('\t') || item.Matches(0x7f) || item.Matches(unicode.MaxRune) ||
		strings.ContainsFunc(item.Text, func(char rune) bool { return char < ' ' || char > '~' })
}
