package policy

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

const globSyntax = `*?[\`

// hasGlobSyntax is ContainsAny, several times faster on a long path.
func hasGlobSyntax(s string) bool {
	for i := range len(globSyntax) {
		if strings.IndexByte(s, globSyntax[i]) >= 0 {
			return true
		}
	}
	return false
}

// Quote returns the pattern that matches exactly path.
func Quote(path string) string {
	if !hasGlobSyntax(path) {
		return path
	}
	var out strings.Builder
	for i := range len(path) {
		if strings.IndexByte(globSyntax, path[i]) >= 0 {
			out.WriteByte('\\')
		}
		out.WriteByte(path[i])
	}
	return out.String()
}

func unquote(pattern string) string {
	if !strings.Contains(pattern, `\`) {
		return pattern
	}
	var out strings.Builder
	for i := 0; i < len(pattern); i++ {
		if pattern[i] == '\\' && i+1 < len(pattern) {
			i++
		}
		out.WriteByte(pattern[i])
	}
	return out.String()
}

// splitGlob cuts pattern before the first segment with a wildcard. The prefix
// is a plain path, and "/" when the very first segment is wild.
func splitGlob(pattern string) (prefix, rest string) {
	if !hasGlobSyntax(pattern) {
		return pattern, ""
	}
	segment := 0
	for i := 0; i < len(pattern); i++ {
		switch pattern[i] {
		case '\\':
			i++
		case '/':
			segment = i + 1
		case '*', '?', '[':
			if segment <= 1 {
				return "/", pattern[segment:]
			}
			return unquote(pattern[:segment-1]), pattern[segment:]
		}
	}
	return unquote(pattern), ""
}

// A matcher compares patterns with names. Git's wildcards take one byte, and
// the policy language's take one character.
type matcher struct{ bytewise bool }

func (m matcher) firstChar(s string) (char rune, size int) {
	if !m.bytewise && s[0] >= utf8.RuneSelf {
		if char, size = utf8.DecodeRuneInString(s); size > 1 {
			return char, size
		}
	}
	return rune(s[0]), 1
}

// matchPath matches relative paths, segment by segment. Only the latest ** is ever
// retried, so no pattern takes more than quadratic time.
func (m matcher) matchPath(pattern, path string) bool {
	var retryPattern, retryPath string
	canRetry := false
	for path != "" {
		segment, patternRest, _ := strings.Cut(pattern, "/")
		if segment == "**" {
			pattern, retryPattern, retryPath, canRetry = patternRest, patternRest, path, true
			continue
		}
		name, pathRest, _ := strings.Cut(path, "/")
		switch {
		case pattern != "" && m.matchName(segment, name):
			pattern, path = patternRest, pathRest
		case canRetry:
			_, retryPath, _ = strings.Cut(retryPath, "/")
			pattern, path = retryPattern, retryPath
		default:
			return false
		}
	}
	return pattern == ""
}

// matchName matches one segment.
func (m matcher) matchName(pattern, name string) bool {
	var retryPattern, retryName string
	canRetry := false
	for name != "" {
		if pattern != "" && pattern[0] == '*' {
			pattern = pattern[1:]
			if pattern == "" {
				return true
			}
			retryPattern, retryName, canRetry = pattern, name, true
			continue
		}
		if patternSize, nameSize := m.matchItem(pattern, name); patternSize > 0 {
			pattern, name = pattern[patternSize:], name[nameSize:]
			continue
		}
		if !canRetry {
			return false
		}
		_, size := m.firstChar(retryName)
		retryName = retryName[size:]
		pattern, name = retryPattern, retryName
	}
	return strings.TrimLeft(pattern, "*") == ""
}

// matchItem matches the first item of pattern, which is not a star. It returns the
// bytes consumed of each string, which are zero if the item does not match.
func (m matcher) matchItem(pattern, name string) (patternSize, nameSize int) {
	switch {
	case pattern == "":
	case pattern[0] == '?':
		_, size := m.firstChar(name)
		return 1, size
	case pattern[0] == '[':
		char, size := m.firstChar(name)
		if matched, length, err := m.matchClass(pattern, char); err == nil && matched {
			return length, size
		}
	case pattern[0] == '\\':
		if len(pattern) > 1 && pattern[1] == name[0] {
			return 2, 1
		}
	case pattern[0] == name[0]:
		return 1, 1
	}
	return 0, 0
}

var errOpenClass = errors.New(`a [ is not closed before the next / or the end (a plain one is written \[)`)

// matchClass reports whether char is in the [...] that starts pattern, and gives that class's length.
func (m matcher) matchClass(pattern string, char rune) (matched bool, length int, err error) {
	rest := pattern[1:]
	negated := rest != "" && (rest[0] == '!' || rest[0] == '^')
	if negated {
		rest = rest[1:]
	}
	for start := true; rest != ""; start = false {
		if rest[0] == ']' && !start {
			return matched != negated, len(pattern) - len(rest) + 1, nil
		}
		if name, after, ok := cutNamedClass(rest); ok {
			ranges := namedClass(name)
			if ranges == "" {
				return false, 0, fmt.Errorf("[:%s:] is not a character class", name)
			}
			for ; ranges != ""; ranges = ranges[2:] {
				matched = matched || rune(ranges[0]) <= char && char <= rune(ranges[1])
			}
			rest = after
			continue
		}
		var low rune
		low, rest = m.classMember(rest)
		high := low
		if len(rest) > 1 && rest[0] == '-' && rest[1] != ']' {
			high, rest = m.classMember(rest[1:])
		}
		matched = matched || char == low || low <= char && char <= high
	}
	return false, 0, errOpenClass
}

func (m matcher) classMember(s string) (char rune, rest string) {
	if s[0] == '\\' && len(s) > 1 {
		s = s[1:]
	}
	char, size := m.firstChar(s)
	return char, s[size:]
}

func cutNamedClass(s string) (name, rest string, ok bool) {
	if s, ok = strings.CutPrefix(s, "[:"); !ok {
		return "", "", false
	}
	name, rest, closed := strings.Cut(s, "]")
	name, ok = strings.CutSuffix(name, ":")
	return name, rest, ok && closed
}

// namedClass returns a POSIX class as pairs of first and last characters.
func namedClass(name string) string {
	for _, class := range [...][2]string{
		{"alnum", "09AZaz"}, {"alpha", "AZaz"}, {"blank", "  \t\t"}, {"cntrl", "\x00\x1f\x7f\x7f"},
		{"digit", "09"}, {"graph", "!~"}, {"lower", "az"}, {"print", " ~"},
		{"punct", "!/:@[`{~"}, {"space", "  \t\n\r\r"}, {"upper", "AZ"}, {"xdigit", "09AFaf"},
	} {
		if class[0] == name {
			return class[1]
		}
	}
	return ""
}

// checkSegment says what is malformed in one segment of a pattern.
func checkSegment(segment string) error {
	for i := 0; i < len(segment); i++ {
		switch segment[i] {
		case 0:
			return errors.New("it holds a NUL byte")
		case '\\':
			if i++; i == len(segment) {
				return errors.New(`a \ has nothing to escape (directories are separated by /)`)
			}
		case '[':
			_, length, err := matcher{}.matchClass(segment[i:], 0)
			if err != nil {
				return err
			}
			i += length - 1
		}
	}
	return nil
}
