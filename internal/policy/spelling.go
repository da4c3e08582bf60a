package policy

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// Nobody notices a deny that matches nothing. So where a pattern may not say what
// its author meant, the likely meanings are denied as well.

// lookAlikes returns text, and the other names that look the same: without invisible characters, and in both Unicode normal forms.
func lookAlikes(text string) []string {
	if !utf8.ValidString(text) || !strings.ContainsFunc(text, func(char rune) bool { return char >= utf8.RuneSelf }) {
		return []string{text}
	}
	visible := strings.Map(func(char rune) rune {
		switch {
		case unicode.Is(unicode.Cf, char):
			return -1
		case char == '\u00a0':
			return ' '
		}
		return char
	}, text)
	return slices.DeleteFunc(appendNew([]string{text}, norm.NFC.String(visible), norm.NFD.String(visible)), isBlank)
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }

// variant is another way to read a pattern, and what was done to get it.
type variant struct {
	text    string
	reasons []string
}

// then returns the variant with another text, and with the reason for that if the text differs.
func (v variant) then(text, reason string) variant {
	if text == v.text {
		return v
	}
	return variant{text, append(slices.Clip(v.reasons), reason)}
}

// reading is for Rule.Reading.
func (v variant) reading() string {
	if len(v.reasons) == 0 {
		return ""
	}
	return "also read as " + v.text + ", " + strings.Join(v.reasons, " and ")
}

const (
	reasonLookAlike = "in the other Unicode form or without invisible characters"
	reasonSlashes   = "with / for a backslash"
)

// intendedPatterns returns what a line of the ignore file in dir may have been meant to deny, besides what git reads in it.
func intendedPatterns(line, dir string) (meant []variant) {
	add := func(v variant) {
		isNew := !slices.ContainsFunc(meant, func(other variant) bool { return other.text == v.text })
		if isNew && v.text != line && !strings.HasPrefix(v.text, "!") {
			meant = append(meant, v)
		}
	}
	for _, text := range lookAlikes(line) {
		v := variant{text: line}.then(text, reasonLookAlike)
		if !strings.HasSuffix(v.text, `\ `) {
			v = v.then(strings.TrimSpace(v.text), "without the space around it")
		}
		if v.text == "" || v.text[0] == '#' || v.text[0] == '!' {
			continue
		}
		add(v)
		v = v.then(withoutComment(v.text), "without its comment")
		v = v.then(withoutQuotes(v.text), "without its quotes")
		v = v.then(withSlashes(v.text), reasonSlashes)
		if rest, pasted := strings.CutPrefix(v.text, dir+"/"); pasted {
			v = v.then("/"+rest, "as the absolute path that it is")
		}
		for _, expanded := range expandBraces(v.text) {
			add(v.then(expanded, "with its braces expanded"))
		}
	}
	return meant
}

func withoutComment(line string) string {
	for _, start := range []string{" #", "\t#"} {
		if before, _, found := strings.Cut(line, start); found {
			line = strings.TrimSpace(before)
		}
	}
	return line
}

func withoutQuotes(line string) string {
	if last := len(line) - 1; last > 0 && line[0] == line[last] && (line[0] == '"' || line[0] == '\'') {
		return line[1:last]
	}
	return line
}

// withSlashes turns a backslash between two names, which is Windows' separator, into a slash.
func withSlashes(pattern string) string {
	out := []byte(pattern)
	for i := 1; i < len(out)-1; i++ {
		if out[i] != '\\' {
			continue
		}
		if out[i-1] != '/' && strings.IndexByte(`\/ []{}?#!$`, out[i+1]) < 0 {
			out[i] = '/'
		} else {
			i++
		}
	}
	return string(out)
}

// expandBraces does as a shell does with {a,b}, for a bounded number of patterns.
func expandBraces(pattern string) []string {
	const most = 256
	patterns := []string{pattern}
	for i := 0; i < len(patterns) && len(patterns) < most; {
		before, choices, after := cutBraces(patterns[i])
		if choices == nil {
			i++
			continue
		}
		for j, choice := range choices {
			choices[j] = before + choice + after
		}
		patterns = slices.Replace(patterns, i, i+1, choices...)
	}
	return patterns
}

// cutBraces cuts pattern around its first innermost {a,b}. Without one, choices is nil.
func cutBraces(pattern string) (before string, choices []string, after string) {
	for i, open := 0, -1; i < len(pattern); i++ {
		switch char := pattern[i]; {
		case char == '\\':
			i++
		case char == '{':
			open = i
		case char == '}' && open >= 0 && strings.Contains(pattern[open:i], ","):
			return pattern[:open], strings.Split(pattern[open+1:i], ","), pattern[i+1:]
		case char == '}':
			open = -1
		}
	}
	return pattern, nil, ""
}
