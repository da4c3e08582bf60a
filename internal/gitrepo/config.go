package gitrepo

import (
	"bytes"
	"errors"
	"strings"
)

var errConfigSyntax = errors.New("git config that cannot be parsed")

// A setting's key is "section.name" or "section.subsection.name", with only
// the subsection keeping its case. A key without a value is "true".
type setting struct{ key, value string }

// ConfigValue gives the last value of key in one configuration file, or "".
// Includes are not followed.
func ConfigValue(config []byte, key string) string {
	section, subsection, name := splitKey(key)
	key = strings.ToLower(section) + subsection + strings.ToLower(name)
	settings, _ := parseConfig(config)
	value := ""
	for _, s := range settings {
		if s.key == key {
			value = s.value
		}
	}
	return value
}

// splitKey leaves the dots with the middle part: "." if there is no subsection.
func splitKey(key string) (section, middle, name string) {
	first, last := strings.IndexByte(key, '.'), strings.LastIndexByte(key, '.')
	if first < 0 {
		return "", "", key
	}
	return key[:first], key[first : last+1], key[last+1:]
}

// parseConfig reads git's configuration syntax. It refuses what git refuses,
// and also NUL bytes, at which git would silently cut a key or value short.
func parseConfig(data []byte) ([]setting, error) {
	if len(data) > maxConfig || bytes.IndexByte(data, 0) >= 0 {
		return nil, errConfigSyntax
	}
	in := configReader{rest: strings.TrimPrefix(string(data), "\ufeff")}
	var settings []setting
	section, keyBudget := "", 4*maxConfig // each key repeats its section's name
	for in.rest != "" {
		ok := true
		switch c := in.next(); {
		case isConfigSpace(c):
		case c == '#' || c == ';':
			in.skipLine()
		case c == '[':
			section, ok = in.section()
		case isLetter(c):
			var s setting
			s, ok = in.setting(c)
			s.key = section + s.key
			settings = append(settings, s)
			keyBudget -= len(s.key) + 32
		default:
			ok = false
		}
		if !ok || keyBudget < 0 {
			return nil, errConfigSyntax
		}
	}
	return settings, nil
}

type configReader struct{ rest string }

// next gives a newline for CRLF, and endlessly at the end of the input.
func (in *configReader) next() byte {
	if strings.HasPrefix(in.rest, "\r\n") {
		in.rest = in.rest[1:]
	}
	if in.rest == "" {
		return '\n'
	}
	c := in.rest[0]
	in.rest = in.rest[1:]
	return c
}

func (in *configReader) skipLine() { _, in.rest, _ = strings.Cut(in.rest, "\n") }

// word reads on from c while the bytes are fit for a name, or are in extra. It
// returns them in lower case, and the byte that ended them.
func (in *configReader) word(c byte, extra string) (string, byte) {
	var word []byte
	for ; isLetter(c) || c >= '0' && c <= '9' || strings.IndexByte(extra, c) >= 0; c = in.next() {
		word = append(word, c)
	}
	return strings.ToLower(string(word)), c
}

// section reads a header after its bracket, and returns it ending in a dot.
func (in *configReader) section() (string, bool) {
	name, c := in.word(in.next(), "-.")
	if c == ']' || !isConfigSpace(c) {
		return name + ".", c == ']' && name != ""
	}
	for c != '\n' && isConfigSpace(c) {
		c = in.next()
	}
	if c != '"' {
		return "", false
	}
	var subsection []byte
	for c = in.next(); c != '"'; c = in.next() {
		if c == '\\' {
			c = in.next()
		}
		if c == '\n' {
			return "", false
		}
		subsection = append(subsection, c)
	}
	return name + "." + string(subsection) + ".", in.next() == ']'
}

func (in *configReader) setting(first byte) (setting, bool) {
	name, c := in.word(first, "-")
	for c == ' ' || c == '\t' {
		c = in.next()
	}
	if c != '=' {
		return setting{name, "true"}, c == '\n'
	}
	value, ok := in.value()
	return setting{name, value}, ok
}

func (in *configReader) value() (string, bool) {
	var value []byte
	kept, quoted := 0, false // kept excludes trailing space outside quotes
	for {
		switch c := in.next(); {
		case c == '\n':
			return string(value[:kept]), !quoted
		case !quoted && (c == '#' || c == ';'):
			in.skipLine()
			return string(value[:kept]), true
		case !quoted && isConfigSpace(c):
			if len(value) > 0 {
				value = append(value, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c != '\\':
			value = append(value, c)
		default:
			if c = in.next(); c == '\n' {
				break
			}
			escape := strings.IndexByte(`tbn\"`, c)
			if escape < 0 {
				return "", false
			}
			value = append(value, "\t\b\n\\\""[escape])
		}
		kept = len(value)
	}
}

func isConfigSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\n' || c == '\r' }
func isLetter(c byte) bool      { return c|0x20 >= 'a' && c|0x20 <= 'z' }
