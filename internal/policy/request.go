package policy

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// Request is an HTTP request, as far as a rule can tell one from another.
type Request struct {
	Method string
	Path   string // see CanonicalPath
	// Reads says that the request changes nothing, although its method may be POST.
	Reads bool
}

// methodRead stands in a rule for every request that only reads.
const methodRead = "READ"

// encodedSlash is the one escape that a canonical path keeps.
const encodedSlash = "%2F"

// CanonicalPath decodes the path of a request. It refuses one that two servers could read differently.
func CanonicalPath(untrusted string) (string, error) {
	if !strings.HasPrefix(untrusted, "/") {
		return "", errors.New("the path does not start with /")
	}
	segments := strings.Split(untrusted, "/")
	for i, escaped := range segments {
		segment, err := url.PathUnescape(escaped)
		if err != nil || strings.ContainsFunc(segment, unicode.IsControl) {
			return "", errors.New("the path has a bad escape or a control character")
		}
		if strings.Contains(segment, `\`) {
			return "", errors.New("the path has a backslash")
		}
		if lower := strings.ToLower(segment); strings.Contains(lower, "%2e") || strings.Contains(lower, "%2f") || strings.Contains(lower, "%5c") {
			return "", errors.New("the path has a dot or a slash that is encoded twice")
		}
		for part := range strings.SplitSeq(segment, "/") {
			// Some servers drop what follows a semicolon, and some drop spaces.
			if name, _, _ := strings.Cut(part, ";"); slices.Contains([]string{".", ".."}, strings.TrimSpace(name)) {
				return "", errors.New("the path has . or .. in it")
			}
		}
		// npm writes a scoped package as @scope%2fname, and its registries take that for two names.
		if isPackage := strings.HasPrefix(segment, "@") && strings.Count(segment, "/") == 1; !isPackage {
			segment = strings.ReplaceAll(segment, "/", encodedSlash)
		}
		segments[i] = segment
	}
	return strings.Join(segments, "/"), nil
}

// A requestPattern is the part of a `hosts` or `deny` entry that picks requests. Its zero value picks all.
type requestPattern struct {
	methods  []string // none for any
	segments []string // nil for an entry that is a host alone
}

func (p requestPattern) isSet() bool { return p.segments != nil }

// cutRequest splits `METHODS host[:port][/path]` into its host and the rest. An entry of one word is all host.
func cutRequest(entry string) (host string, pattern requestPattern, err error) {
	words := strings.Fields(entry)
	if len(words) < 2 {
		return entry, pattern, nil
	}
	if len(words) > 2 {
		return "", pattern, errors.New("it has more than a method and a URL; join methods with |")
	}
	if pattern.methods, err = parseMethods(words[0]); err != nil {
		return "", pattern, err
	}
	host, path, hasPath := strings.Cut(words[1], "/")
	if !hasPath || strings.Contains(words[1], "://") {
		pattern.segments = []string{"**"}
		return words[1], pattern, nil
	}
	if strings.ContainsAny(path, "?#") {
		return "", pattern, errors.New("a rule goes by the path alone, without a query")
	}
	if path, err = CanonicalPath("/" + path); err != nil {
		return "", pattern, err
	}
	pattern.segments = strings.Split(path[1:], "/")
	return host, pattern, nil
}

func parseMethods(list string) ([]string, error) {
	if list == "*" {
		return nil, nil
	}
	known := []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND", "REPORT", "MKCOL", "COPY", "MOVE", "QUERY", methodRead}
	methods := strings.Split(strings.ReplaceAll(strings.ToUpper(list), ",", "|"), "|")
	for _, method := range methods {
		if !slices.Contains(known, method) {
			return nil, errors.New(quoted(method) + " is not a method")
		}
	}
	return methods, nil
}

func (p requestPattern) hasMethod(r Request) bool {
	return len(p.methods) == 0 || slices.ContainsFunc(p.methods, func(method string) bool {
		return method == r.Method || method == http.MethodGet && r.Method == http.MethodHead || method == methodRead && r.Reads
	})
}

// grants matches the path as it is. Only a pattern that has an encoded slash grants a path with one.
func (p requestPattern) grants(r Request) bool {
	if strings.Contains(r.Path, encodedSlash) && !strings.Contains(strings.Join(p.segments, "/"), encodedSlash) {
		return false
	}
	return p.covers(r)
}

func (p requestPattern) covers(r Request) bool {
	return !p.isSet() || p.hasMethod(r) && matchSegments(p.segments, strings.Split(r.Path[1:], "/"))
}

// forbids also matches the other spellings that a server may take for the same path.
func (p requestPattern) forbids(r Request) bool {
	r.Method = strings.ToUpper(r.Method)
	return p.covers(r) || p.hasMethod(r) && matchSegments(looseSegments(strings.Join(p.segments, "/")), looseSegments(r.Path))
}

// looseSegments ignores case, empty segments, what follows a semicolon, and whether a slash is encoded.
func looseSegments(path string) (segments []string) {
	for segment := range strings.SplitSeq(strings.ToLower(strings.ReplaceAll(path, encodedSlash, "/")), "/") {
		if name, _, _ := strings.Cut(segment, ";"); strings.TrimSpace(name) != "" {
			segments = append(segments, strings.TrimSpace(name))
		}
	}
	return segments
}

// matchSegments takes ** for any number of segments, and * for any text within one.
func matchSegments(pattern, path []string) bool {
	return matchWithStars(pattern, path, "**", func(pattern, name string) bool {
		return matchWithStars([]byte(pattern), []byte(name), '*', func(a, b byte) bool { return a == b })
	})
}

// matchWithStars backtracks to the latest star only, so a hostile path cannot make it exponential.
func matchWithStars[T comparable](pattern, items []T, star T, matches func(pattern, item T) bool) bool {
	p, i, lastStar, resume := 0, 0, -1, 0
	for i < len(items) {
		switch {
		case p < len(pattern) && pattern[p] == star:
			lastStar, resume = p, i
			p++
		case p < len(pattern) && matches(pattern[p], items[i]):
			p, i = p+1, i+1
		case lastStar >= 0:
			resume++
			p, i = lastStar+1, resume
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[p:], func(rest T) bool { return rest != star })
}
