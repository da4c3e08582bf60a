package audit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/hint"
)

// Rules are the `ignore` and `alert` lists of `[audit]`. An alert is recorded
// even if it is also ignored.
type Rules struct{ ignore, alert []rule }

// A rule has a verdict, or else a kind and a pattern.
type rule struct {
	verdict string
	kind    Kind
	pattern string
}

// ParseRules reads entries of the form kind:pattern. A pattern matches an
// event's whole target; * stands for any text and ? for one byte.
// An entry such as verdict:masked matches every event with that verdict.
func ParseRules(ignore, alert []string) (rules Rules, err error) {
	if rules.ignore, err = parseRules(ignore); err != nil {
		return Rules{}, err
	}
	rules.alert, err = parseRules(alert)
	return rules, err
}

func parseRules(entries []string) ([]rule, error) {
	var rules []rule
	for _, entry := range entries {
		word, pattern, _ := strings.Cut(entry, ":")
		if word == "verdict" && slices.Contains([]string{Allowed, Staged, Masked, Denied}, pattern) {
			rules = append(rules, rule{verdict: pattern})
			continue
		}
		kind, err := ParseKind(word)
		if err != nil || pattern == "" {
			return nil, hint.Wrap(fmt.Errorf("bad audit rule %q", entry),
				"write kind:pattern, where kind is file, network, process or mcp: \"process:git push*\"; or verdict: and allowed, staged, masked or denied")
		}
		rules = append(rules, rule{kind: kind, pattern: pattern})
	}
	return rules, nil
}

// ParseKind checks the name of a kind.
func ParseKind(word string) (Kind, error) {
	if kind := Kind(strings.ToLower(word)); slices.Contains([]Kind{File, Network, Process, MCP}, kind) {
		return kind, nil
	}
	return "", hint.Wrap(fmt.Errorf("unknown kind %q", word), "the kinds are file, network, process and mcp")
}

func matchesAny(rules []rule, event Event) bool {
	return slices.ContainsFunc(rules, func(r rule) bool { return r.matches(event) })
}

func (r rule) matches(event Event) bool {
	if r.verdict != "" {
		return r.verdict == event.Verdict
	}
	if r.kind != event.Kind {
		return false
	}
	// A host's pattern covers its connections and requests as well as its lookups.
	if request, isRequest := event.Request(); isRequest {
		return r.matchesRequest(request)
	} else if r.kind == Network {
		return r.matchesHost(event.Target)
	}
	// A program's pattern covers it under whatever directory it was named.
	program, _, _ := strings.Cut(event.Target, " ")
	slash := strings.LastIndexByte(program, '/')
	if r.kind == Process && slash >= 0 && glob(r.pattern, event.Target[slash+1:]) {
		return true
	}
	return glob(r.pattern, event.Target)
}

func (r rule) matchesHost(hostAndPort string) bool {
	colon := strings.LastIndexByte(hostAndPort, ':')
	return colon > 0 && glob(r.pattern, hostAndPort[:colon]) || glob(r.pattern, hostAndPort)
}

// matchesRequest looks at the path only if the pattern has one. Otherwise a path could pass for an ignored host.
func (r rule) matchesRequest(request Request) bool {
	if method, rest, hasMethod := strings.Cut(r.pattern, " "); hasMethod {
		if r.pattern = rest; !glob(method, request.Method) {
			return false
		}
	}
	path := "*"
	if slash := strings.IndexByte(r.pattern, '/'); slash >= 0 {
		r.pattern, path = r.pattern[:slash], r.pattern[slash:]
	}
	return r.matchesHost(request.Host) && glob(path, request.Path)
}

// glob backtracks to the latest * only, so a hostile target cannot make it exponential.
func glob(pattern, s string) bool {
	p, i, star, resume := 0, 0, -1, 0
	for i < len(s) {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			star, resume = p, i
			p++
		case p < len(pattern) && (pattern[p] == '?' || pattern[p] == s[i]):
			p, i = p+1, i+1
		case star >= 0:
			resume++
			p, i = star+1, resume
		default:
			return false
		}
	}
	return strings.Trim(pattern[p:], "*") == ""
}
