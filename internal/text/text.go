// Package text turns untrusted bytes and plain numbers into words that are
// safe to show on a terminal.
//
// Pass whatever a sandbox or a repository produced through [Escape] or
// [EscapeLines] before printing it. The other functions only format, and do not escape.
package text

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Escape spells out control characters, invisible formatting and bytes that
// are not UTF-8, so that the result is one inert line.
func Escape(untrusted string) string {
	if !strings.ContainsFunc(untrusted, unsafeRune) {
		return untrusted
	}
	var out strings.Builder
	for rest := untrusted; rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		switch {
		case r == '\n':
			out.WriteString(`\n`)
		case r == '\r':
			out.WriteString(`\r`)
		case r == '\t':
			out.WriteString(`\t`)
		case !unsafeRune(r):
			out.WriteRune(r)
		case size == 1:
			fmt.Fprintf(&out, `\x%02x`, rest[0])
		default:
			fmt.Fprintf(&out, `\u%04x`, r)
		}
		rest = rest[size:]
	}
	return out.String()
}

// EscapeLines is Escape for running text: it keeps newlines and tabs.
func EscapeLines(untrusted string) string {
	var out strings.Builder
	for {
		i := strings.IndexAny(untrusted, "\n\t")
		if i < 0 {
			return out.String() + Escape(untrusted)
		}
		out.WriteString(Escape(untrusted[:i]))
		out.WriteByte(untrusted[i])
		untrusted = untrusted[i+1:]
	}
}

func unsafeRune(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' || r == 0x7f
	}
	return r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp)
}

// Shorten cuts s to at most width characters, ending it with an ellipsis.
func Shorten(s string, width int) string {
	if utf8.RuneCountInString(s) <= width {
		return s
	}
	return string([]rune(s)[:max(width-1, 0)]) + "…"
}

// ShellJoin spells argv as a shell would take it.
func ShellJoin(argv ...string) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		words[i] = arg
		if arg == "" || strings.ContainsFunc(arg, needsQuoting) {
			words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

func needsQuoting(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("%+,-./:=@_", r)
}

// Count gives "1 file" or "3 files".
func Count(n int, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "ry"):
		noun = strings.TrimSuffix(noun, "y") + "ies"
	default:
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Size gives a byte count in decimal units.
func Size(bytes int64) string {
	if bytes < 1000 {
		return fmt.Sprintf("%d B", bytes)
	}
	value, units := float64(bytes)/1000, "kMGTPE"
	for value >= 999.95 { // which would print as 1000.0
		value, units = value/1000, units[1:]
	}
	return fmt.Sprintf("%.1f %cB", value, units[0])
}

// Ago gives an age in its largest unit.
func Ago(age time.Duration) string {
	switch {
	case age < time.Minute:
		return "just now"
	case age < time.Hour:
		return Count(int(age.Minutes()), "minute") + " ago"
	case age < 48*time.Hour:
		return Count(int(age.Hours()), "hour") + " ago"
	}
	return Count(int(age.Hours()/24), "day") + " ago"
}
