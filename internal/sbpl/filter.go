package sbpl

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// Seatbelt's reader refuses a string of 1024 bytes.
	maxStringLength = 1000
	// It compiles the filters of one rule into one object of at most 64 KB.
	maxFilters = 64
)

// A filter is a condition on an operation. The nil filter never holds.
type filter interface{ String() string }

// An atom is a filter that is already text.
type atom string

func (a atom) String() string { return string(a) }

const (
	everywhere  atom = `(subpath "/")`
	isDirectory atom = "(vnode-type DIRECTORY)"
)

func stringFilter(kind, text string) filter { return atom("(" + kind + " " + quote(text) + ")") }

func literal(path string) filter { return stringFilter("literal", path) }
func subpath(path string) filter { return stringFilter("subpath", path) }

func anyString(kind string, texts ...string) filter {
	filters := make([]filter, len(texts))
	for i, text := range texts {
		filters[i] = stringFilter(kind, text)
	}
	return anyOf(filters...)
}

type (
	disjunction []filter
	conjunction []filter
	negation    struct{ filter }
)

func (d disjunction) String() string { return "(require-any" + spaced(d, " ") + ")" }
func (c conjunction) String() string { return "(require-all" + spaced(c, " ") + ")" }
func (n negation) String() string    { return "(require-not " + n.filter.String() + ")" }

func spaced(filters []filter, space string) string {
	var out strings.Builder
	for _, f := range filters {
		out.WriteString(space + f.String())
	}
	return out.String()
}

// A regexFilter is a regular expression, head + one of names + tail, below a directory.
type regexFilter struct {
	regexShape
	names string
}

// A regexShape is all of a regexFilter but its names. Filters of one shape can share an expression, which the kernel then runs once.
type regexShape struct {
	under, head, tail string
	kind              kind
	unless            string // another expression
}

func (m regexFilter) String() string {
	names := m.names
	if strings.Contains(names, "|") {
		names = "(" + names + ")"
	}
	f := m.kind.only(allOf(subpath(m.under), stringFilter("regex", m.head+names+m.tail)))
	if m.unless != "" {
		f = without(f, stringFilter("regex", m.unless))
	}
	return f.String()
}

func anyOf(filters ...filter) filter {
	var kept disjunction
	seen, open := map[atom]bool{}, map[regexShape]int{}
	var add func(f filter)
	add = func(f filter) {
		switch f := f.(type) {
		case nil:
		case disjunction:
			for _, part := range f {
				add(part)
			}
		case atom:
			if !seen[f] {
				seen[f] = true
				kept = append(kept, f)
			}
		case regexFilter:
			if i, ok := open[f.regexShape]; ok {
				if shared, _ := kept[i].(regexFilter); len(f.head+shared.names+f.names) < maxStringLength*3/4 {
					kept[i] = regexFilter{f.regexShape, shared.names + "|" + f.names}
					return
				}
			}
			open[f.regexShape] = len(kept)
			kept = append(kept, f)
		default:
			kept = append(kept, f)
		}
	}
	add(disjunction(filters))
	switch {
	case len(kept) == 0:
		return nil
	case len(kept) == 1:
		return kept[0]
	case seen[everywhere]:
		return everywhere
	}
	return kept
}

// allOf is for filters on paths, of which everywhere always holds.
func allOf(filters ...filter) filter {
	var kept conjunction
	for _, f := range filters {
		switch f := f.(type) {
		case nil:
			return nil
		case conjunction:
			kept = append(kept, f...)
		case atom:
			if f != everywhere {
				kept = append(kept, f)
			}
		default:
			kept = append(kept, f)
		}
	}
	switch len(kept) {
	case 0:
		return everywhere
	case 1:
		return kept[0]
	}
	return kept
}

func without(f, exception filter) filter {
	if exception == nil {
		return f
	}
	return allOf(f, negation{exception})
}

// quote spells any bytes as a Scheme expression of valid UTF-8 on one line.
func quote(untrusted string) string {
	var pieces []string
	var piece strings.Builder
	for rest := untrusted; rest != ""; {
		char, size := utf8.DecodeRuneInString(rest)
		switch {
		case char == '"' || char == '\\':
			piece.WriteString(`\` + rest[:1])
		case char == utf8.RuneError || !unicode.IsPrint(char):
			for i := range size {
				fmt.Fprintf(&piece, `\x%02x`, rest[i])
			}
		default:
			piece.WriteString(rest[:size])
		}
		rest = rest[size:]
		if piece.Len() >= maxStringLength && rest != "" {
			pieces = append(pieces, piece.String())
			piece.Reset()
		}
	}
	if len(pieces) == 0 {
		return `"` + piece.String() + `"`
	}
	return `(string-append "` + strings.Join(append(pieces, piece.String()), `" "`) + `")`
}

// A writer collects a profile's text.
type writer struct {
	strings.Builder
	tag     string
	heading string // written only if a rule follows
}

func (w *writer) section(heading string) { w.heading = "\n; " + heading + "\n" }

func (w *writer) allow(operations string, f filter) { w.filtered("allow", operations, f) }
func (w *writer) deny(operations string, f filter)  { w.filtered("deny", operations, f) }

func (w *writer) filtered(action, operations string, f filter) {
	switch f := f.(type) {
	case nil:
	case disjunction:
		for some := range slices.Chunk(f, maxFilters) {
			w.rule(action, operations+spaced(some, "\n  "))
		}
	default:
		w.rule(action, operations+" "+f.String())
	}
}

func (w *writer) rule(action, body string) {
	if action == "deny" && w.tag != "" {
		body += " (with message " + quote(w.tag) + ")"
	}
	fmt.Fprintf(w, "%s(%s %s)\n", w.heading, action, body)
	w.heading = ""
}
