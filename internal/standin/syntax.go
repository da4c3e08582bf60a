package standin

import "strings"

// syntax is all that the rest of the package knows about a format.
type syntax struct {
	// parse fills in the document's keys and comments. It fails on anything that it does not understand.
	parse func(d *document) bool
	// rule chooses the rule for the value at a path of names.
	rule func(path []string) rule
	// escape writes a value with quotes and escapes. It is nil for a format whose readers disagree
	// about escapes. A value is then the text between its quotes, which no other quotes may replace.
	escape func(value string, like style) string

	commas     bool // commas separate the keys, and not line ends
	indented   bool // an added key takes the indentation of its neighbours
	appendable bool // a key can be added at the end without knowing what comes before
}

func (f Format) syntax() (syntax, bool) {
	switch f {
	case Dotenv:
		return syntax{parse: parseDotenv, rule: dotenvRule, appendable: true}, true
	case Npmrc:
		return syntax{parse: parseNpmrc, rule: npmRule, appendable: true}, true
	case Yarnrc:
		return syntax{parse: parseYarnrc, rule: npmRule, appendable: true}, true
	case YarnrcYAML:
		return syntax{parse: parseYAML, rule: yarnYAMLRule, escape: escapeYAML, indented: true}, true
	case Pip:
		return syntax{parse: parsePip, rule: pipRule, escape: escapePip, indented: true}, true
	case GH:
		return syntax{parse: parseYAML, rule: ghRule, escape: escapeYAML, indented: true}, true
	case Docker:
		return syntax{parse: parseJSON, rule: dockerRule, escape: escapeJSON, commas: true}, true
	case Maven:
		return syntax{parse: parseXML, rule: mavenRule, escape: escapeXML, indented: true}, true
	case Gradle:
		return syntax{parse: parseProperties, rule: gradleRule, escape: escapeProperty, appendable: true}, true
	case Netrc:
		return syntax{parse: parseNetrc, rule: netrcRule, appendable: true}, true
	}
	return syntax{}, false
}

// style is how a value is written.
type style struct {
	quote     string
	lineBreak string // what starts the next line of an unquoted value
}

// spell writes a value in a style, or in the nearest style that can hold it.
func (s syntax) spell(value string, like style) string {
	if s.escape != nil {
		return s.escape(value, like)
	}
	return like.quote + value + like.quote
}

// needsQuotes reports whether text may mean something else between other quotes.
func needsQuotes(text string) bool { return strings.ContainsAny(text, "$\\\"'`#;&|<>() \t\r\n") }
