package standin

import (
	"slices"
	"strings"
)

// address is the places of the parts of a URL. net/url is of no use here: it gives no positions, and
// refuses the unescaped passwords and the ${REFERENCES} that these files have.
type address struct {
	text                        string
	user, password, host        span
	path, query, fragment, rest span // rest is all but the scheme
}

// schemeEnd returns the position after "scheme://", or 0.
func schemeEnd(text string) int {
	scheme, _, found := strings.Cut(text, "://")
	if !found || len(scheme) > 32 || !only(scheme, lowers+decimals+"+:") && !listed("HTTP HTTPS", scheme) || looksRandom(scheme) {
		return 0
	}
	if driver, _, nested := strings.Cut(scheme, ":"); nested && !listed("jdbc r2dbc", driver) {
		return 0
	}
	return len(scheme) + len("://")
}

// splitURL fails if it cannot be sure which part is the host.
func splitURL(text string) (a address, ok bool) {
	start := schemeEnd(text)
	if strings.HasPrefix(text, "//") {
		start = len("//")
	}
	a = address{text: text, rest: span{start, len(text)}, host: span{start, until(text, start, "/?#;")}}
	if i := strings.LastIndex(a.host.of(text), "@"); i >= 0 {
		a.user = span{start, min(until(text, start, ":"), start+i)}
		a.password = span{min(a.user.end+1, start+i), start + i}
		a.host.start = start + i + 1
	}
	a.path = span{a.host.end, until(text, a.host.end, "?#;")}
	queryEnd := until(text, a.path.end, "#")
	a.query = span{min(a.path.end+1, queryEnd), queryEnd}
	a.fragment = span{min(queryEnd+1, len(text)), len(text)}

	// A later @ may end a password that has a slash in it. Only a package's scope is known not to.
	after := text[a.host.end:]
	if a.user.start == a.user.end {
		after = strings.ReplaceAll(after, "/@", "")
	}
	isLocalPath := a.host.start == a.host.end || a.host.of(text) == "~"
	hasHost := isLocalPath || isHostList(a.host.of(text))
	return a, hasHost && !strings.Contains(after, "@") && !strings.ContainsAny(text, whitespace)
}

func isHostList(text string) bool {
	for host := range strings.SplitSeq(text, ",") {
		if i := strings.LastIndex(host, ":"); i >= 0 && !strings.HasSuffix(host, "]") {
			if port := host[i+1:]; !onlyReferences(port) && (!only(port, decimals) || len(port) > 5) {
				return false
			}
			host = host[:i]
		}
		isIPv6 := strings.HasPrefix(host, "[") && only(host, hexDigits+"ABCDEF[]:.")
		// Only a name with a domain is known to be generated for good reasons, as a cloud's are.
		isName := only(host, nameBytes) && (!looksRandom(host) || strings.Contains(host, ".") && !hasBothCases(host))
		if !isIPv6 && !isName && !onlyReferences(host) {
			return false
		}
	}
	return true
}

// isHost reports whether text is a host with a domain, with or without a port.
func isHost(text string) bool {
	return strings.Contains(text, ".") && !strings.ContainsAny(text, uppers) && isHostList(text)
}

// parts returns the credentials, the query and the fragment, and these parts of the path.
func (a address) parts(path ...part) []part {
	all := slices.Concat(
		[]part{{span: a.user, role: "user"}, {span: a.password, role: "password"}},
		path,
		[]part{{span: a.query, role: "query"}, {span: a.fragment, role: "fragment"}},
	)
	return slices.DeleteFunc(all, func(p part) bool { return p.start == p.end || onlyReferences(p.of(a.text)) })
}

// opaque hides all but the scheme, which leaves something that still parses as a URL.
func (a address) opaque() []part { return []part{{span: a.rest}} }

// serviceURL keeps only the scheme, host and port of the URL that a key has.
func serviceURL(name, value string) []part {
	a, ok := splitURL(value)
	hostMayBeSecret := namesSecret(name) || strings.Contains(squash(name), "hook")
	if !ok || hostMayBeSecret && !isWordy(a.host.of(value)) {
		return a.opaque()
	}
	return a.parts(part{span: span{min(a.path.start+1, a.path.end), a.path.end}, role: "path"})
}

// registryURL is the rule for the address of a registry or proxy, with or without a scheme. The
// path is needed, so only those segments go that could be a token.
func registryURL(value string) []part {
	a, ok := splitURL(value)
	isOneWord := !strings.ContainsAny(value, ".:/") && !listed("localhost true false null", value)
	if !ok || isOneWord {
		return a.opaque()
	}
	var segments []part
	previous := ""
	for pos := a.path.start + 1; pos < a.path.end; {
		place := span{pos, min(until(value, pos, "/"), a.path.end)}
		segment := place.of(value)
		if !isHarmlessSegment(previous, segment) {
			segments = append(segments, part{span: place, role: "segment"})
		}
		previous, pos = segment, place.end+1
	}
	return a.parts(segments...)
}

// urlOrUnknown is the rule for a key that is on no list, but whose name speaks of a registry.
func urlOrUnknown(name string) rule {
	return func(value string) []part {
		if schemeEnd(value) == 0 {
			return unknown(name)(value)
		}
		return registryURL(value)
	}
}

func isHarmlessSegment(previous, segment string) bool {
	switch {
	case listed("auth token tokens key t", previous):
		return false
	case only(segment, decimals):
		return len(segment) <= 10 // the number of a project or group
	}
	squashed := squash(segment)
	if len(squashed) >= 12 && hasBothCases(segment) && len(squashed) < 4*len(words(segment)) {
		return false // Its case changes more often than that of a name.
	}
	return only(segment, nameBytes+"@+~%*") && isWordy(segment) &&
		(segment == "token" || !strings.Contains(squashed, "token") && !strings.Contains(squashed, "secret"))
}
