package makefile

import (
	"path/filepath"
	"slices"
	"strings"
)

// unknown stands for what could not be expanded. No file has it in its name.
const unknown = "\x00"

type parser struct {
	*Rules
	read      func(path string) []byte
	variables map[string]string
	includes  int
	budget    int // of bytes that expansions may still produce
}

// parse reads a makefile's text. It takes both branches of every conditional.
func (p *parser) parse(text string) {
	var targets, sources []string // of the rule whose recipe may follow
	defining := false
	for line := range strings.Lines(strings.NewReplacer("\\\r\n", " ", "\\\n", " ").Replace(text)) {
		if strings.HasPrefix(line, "\t") {
			p.addRule(targets, sources)
			targets = nil
			continue
		}
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		switch {
		case len(words) == 0 || slices.Contains([]string{"ifeq", "ifneq", "ifdef", "ifndef", "else", "endif"}, words[0]):
		case defining || words[0] == "define":
			targets = nil
			defining = words[0] != "endef"
		case words[0] == "include" || words[0] == "-include" || words[0] == "sinclude":
			targets = nil
			p.include(p.words(strings.Join(words[1:], " ")))
		default:
			targets, sources = p.statement(line)
		}
	}
}

func (p *parser) include(names []string) {
	for _, name := range names {
		p.includes++
		if p.includes <= maxIncludes {
			p.parse(string(p.read(p.absolute(name))))
		}
	}
}

// statement reads an assignment, or the first line of a rule.
func (p *parser) statement(line string) (targets, sources []string) {
	i := indexOutsideReferences(line, ":=")
	if i < 0 {
		return nil, nil
	}
	left, right := line[:i], strings.TrimLeft(line[i:], ":")
	if value, assigns := strings.CutPrefix(right, "="); assigns {
		p.assign(left, strings.TrimSpace(value), line[i] == ':')
		return nil, nil
	}
	right, _, hasRecipe := strings.Cut(right, ";")
	targets, sources = p.words(left), p.words(right)
	if slices.Contains(targets, ".PHONY") {
		for _, name := range sources {
			p.phony[p.absolute(name)] = true
		}
	} else if hasRecipe {
		p.addRule(targets, sources)
	}
	return targets, sources
}

func (p *parser) assign(left, value string, immediate bool) {
	words := strings.Fields(strings.TrimRight(left, "+?!"))
	if len(words) == 0 {
		return
	}
	name := words[len(words)-1] // after export or override
	old, defined := p.variables[name]
	switch operator := left[len(left)-1]; {
	case operator == '?' && defined:
	case operator == '!':
		p.variables[name] = unknown
	case operator == '+':
		p.variables[name] = p.charge(strings.TrimSpace(old + " " + value))
	case immediate:
		p.variables[name] = p.expand(value, 0)
	default:
		p.variables[name] = value
	}
}

func (p *parser) addRule(targets, sources []string) {
	stemmed := slices.IndexFunc(sources, func(name string) bool { return strings.Contains(name, "%") })
	for _, target := range targets {
		suffixes := strings.Split(target, ".")
		isSuffixRule := len(sources) == 0 && len(suffixes) == 3 && suffixes[0] == "" && !strings.Contains(target, "/") // as in .c.o
		switch full := len(p.patterns) >= maxPatterns; {
		case strings.Contains(target, "%"):
			if stemmed >= 0 && !full {
				p.patterns = append(p.patterns, pattern{filepath.Clean(target), sources[stemmed]})
			}
		case isSuffixRule && !full:
			p.patterns = append(p.patterns, pattern{"%." + suffixes[2], "%." + suffixes[1]})
		default:
			p.targets[p.absolute(target)] = true
		}
	}
}

func (p *parser) words(text string) []string {
	return slices.DeleteFunc(strings.Fields(p.expand(text, 0)), func(word string) bool { return strings.Contains(word, unknown) })
}

func (p *parser) expand(text string, depth int) string {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, "$")
		out.WriteString(p.charge(before))
		if !found || rest == "" {
			return out.String()
		}
		reference, length := rest[:1], 1
		if rest[0] == '(' || rest[0] == '{' {
			end := indexOutsideReferences(rest[1:], ")}")
			if end < 0 {
				return out.String() + unknown
			}
			reference, length = rest[1:1+end], end+2
		}
		out.WriteString(p.expandReference(reference, depth+1))
		text = rest[length:]
	}
}

// expandReference returns the value of NAME, or of NAME:FROM=TO.
func (p *parser) expandReference(reference string, depth int) string {
	p.budget -= len(reference) + 1
	if depth > maxNesting || p.budget < 0 {
		return unknown
	}
	name, substitution, _ := strings.Cut(p.expand(reference, depth), ":")
	value, defined := p.variables[name]
	if !defined {
		return unknown
	}
	value = p.expand(value, depth)
	from, to, substitutes := strings.Cut(substitution, "=")
	if !substitutes {
		return value
	}
	if !strings.Contains(from, "%") {
		from, to = "%"+from, "%"+to
	}
	words := strings.Fields(value)
	for i, word := range words {
		if stem, ok := stemOf(from, word); ok {
			words[i] = p.charge(strings.Replace(to, "%", stem, 1))
		}
	}
	return strings.Join(words, " ")
}

// charge returns text after taking its size from the budget, or unknown once the budget is spent.
func (p *parser) charge(text string) string {
	p.budget -= len(text)
	if p.budget < 0 {
		return unknown
	}
	return text
}

// indexOutsideReferences finds the first of chars that is not inside brackets, or gives -1.
func indexOutsideReferences(text, chars string) int {
	depth := 0
	for i, c := range []byte(text) {
		switch {
		case depth == 0 && strings.IndexByte(chars, c) >= 0:
			return i
		case c == '(' || c == '{':
			depth++
		case (c == ')' || c == '}') && depth > 0:
			depth--
		}
	}
	return -1
}
