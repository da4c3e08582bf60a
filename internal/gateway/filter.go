package gateway

import (
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/policy"
)

// A listKind is a family of names that a server lists.
type listKind struct {
	noun       string
	listMethod string
	listKey    string // of the array in the list's result
	nameKey    string // in each of its items
	policyKey  string
}

var (
	tools     = &listKind{"tool", "tools/list", "tools", "name", "tools"}
	prompts   = &listKind{"prompt", "prompts/list", "prompts", "name", "prompts"}
	resources = &listKind{"resource", "resources/list", "resources", "uri", "resources"}
	templates = &listKind{"resource", "resources/templates/list", "resourceTemplates", "uriTemplate", "resources"}

	listKinds = [...]*listKind{tools, prompts, resources, templates}
)

// Rules are one or more compiled [mcp.NAME] tables. A message must pass every table.
type Rules struct {
	name    string
	tables  []policy.Server
	filters map[string][]filter // by policy key, then by table
}

// Compile prepares the tables of the server name.
func Compile(name string, tables ...policy.Server) (*Rules, error) {
	r := &Rules{name: name, tables: tables, filters: map[string][]filter{}}
	for _, table := range tables {
		for k, written := range map[*listKind]policy.Filter{tools: table.Tools, prompts: table.Prompts, resources: table.Resources} {
			f := filter{all: written.All}
			var err error
			if f.allow, err = compileNameSet(written.Allow, k == resources); err != nil {
				return nil, err
			}
			if f.deny, err = compileNameSet(written.Deny, k == resources); err != nil {
				return nil, err
			}
			r.filters[k.policyKey] = append(r.filters[k.policyKey], f)
		}
	}
	return r, nil
}

func (r *Rules) describe(key string, table int) string {
	return "mcp." + r.name + "." + key + " (" + r.tables[table].Source + ")"
}

// hidingRule returns the rule that hides a name, or "".
func (r *Rules) hidingRule(k *listKind, name string) string {
	for i, f := range r.filters[k.policyKey] {
		if !f.shows(name) || k == resources && f.restricts() && f.mayAliasHidden(name) {
			return r.describe(k.policyKey, i)
		}
	}
	return ""
}

// denies reports whether a deny list matches name. It ignores the allow lists, because
// it is for a partial name, which may yet be completed to an allowed one.
func (r *Rules) denies(k *listKind, name string) bool {
	return slices.ContainsFunc(r.filters[k.policyKey], func(f filter) bool { return f.deny.match(name) })
}

// restricts reports whether any name of a kind can be hidden.
func (r *Rules) restricts(k *listKind) bool {
	return slices.ContainsFunc(r.filters[k.policyKey], filter.restricts)
}

// The two things that a server may ask of a client only if the policy says so.
const (
	sampling    = "sampling"
	elicitation = "elicitation"
)

// forbiddingRule returns the rule that turns sampling or elicitation off, or "".
func (r *Rules) forbiddingRule(feature string) string {
	for i, table := range r.tables {
		if feature == sampling && !table.Sampling || feature == elicitation && !table.Elicitation {
			return r.describe(feature, i)
		}
	}
	return ""
}

type filter struct {
	all         bool
	allow, deny nameSet
}

func (f filter) restricts() bool { return !f.all || len(f.deny.names)+len(f.deny.patterns) > 0 }

func (f filter) shows(name string) bool {
	return (f.all || f.allow.match(name)) && !f.deny.match(name)
}

// mayAliasHidden reports whether a server could take uri for one that is hidden.
// Servers parse a URI before they look it up, each in its own way.
func (f filter) mayAliasHidden(uri string) bool {
	if strings.ContainsFunc(uri, func(c rune) bool { return c < ' ' }) || strings.TrimSpace(uri) != uri {
		return true
	}
	bare := uri
	if end := strings.IndexAny(uri, "?#"); end >= 0 {
		bare = uri[:end]
	}
	decoded := strings.ReplaceAll(unescape(bare), `\`, "/")
	scheme, rest, _ := strings.Cut(decoded, ":")
	if slices.Contains(strings.Split(rest, "/"), "..") || strings.Contains(decoded, "\x00") {
		return true
	}
	scheme = strings.ToLower(scheme)
	host := ""
	if authority, ok := strings.CutPrefix(rest, "//"); ok {
		host, rest, _ = strings.Cut(authority, "/")
	}
	host = strings.ToLower(host)
	if scheme == "file" && host == "localhost" {
		host = ""
	}
	plain := scheme + "://" + host + strings.TrimSuffix(path.Clean("/"+rest), "/")
	_, afterScheme, _ := strings.Cut(uri, ":")
	return slices.ContainsFunc([]string{bare, decoded, plain, plain + "/", scheme + ":" + afterScheme}, f.deny.match)
}

// unescape decodes the percent escapes that are well formed, and keeps the rest.
func unescape(uri string) string {
	parts := strings.Split(uri, "%")
	for i, part := range parts[1:] {
		code := part[:min(2, len(part))]
		decoded, err := url.PathUnescape("%" + code)
		if err != nil {
			decoded = "%" + code
		}
		parts[i+1] = decoded + part[len(code):]
	}
	return strings.Join(parts, "")
}

// nameSet is a compiled allow or deny list.
type nameSet struct {
	names    map[string]bool
	patterns []*regexp.Regexp
}

func compileNameSet(written []string, uris bool) (nameSet, error) {
	e := nameSet{names: map[string]bool{}}
	for _, entry := range written {
		if source, ok := policy.FilterRegex(entry); ok {
			pattern, err := regexp.Compile(`(?s)` + source)
			if err != nil {
				return e, err
			}
			pattern.Longest()
			e.patterns = append(e.patterns, pattern)
			continue
		}
		e.names[entry] = true
		if uris {
			e.names[unescape(entry)] = true
			if pattern := templatePattern(entry); pattern != nil {
				e.patterns = append(e.patterns, pattern)
			}
		}
	}
	return e, nil
}

func (e nameSet) match(name string) bool {
	return e.names[name] || slices.ContainsFunc(e.patterns, func(pattern *regexp.Regexp) bool {
		span := pattern.FindStringIndex(name)
		return span != nil && span[1]-span[0] == len(name)
	})
}

// templatePattern matches the URIs that an RFC 6570 template expands to. It is nil if the text is not a template.
func templatePattern(template string) *regexp.Regexp {
	source, rest := `(?s)^`, template
	for {
		literal, after, _ := strings.Cut(rest, "{")
		expression, after, closed := strings.Cut(after, "}")
		if !closed || expression == "" {
			break
		}
		source, rest = source+regexp.QuoteMeta(literal), after
		switch operator := expression[:1]; {
		case operator == "+" || operator == "#":
			source += `.*`
		case operator == "?" || operator == "&":
			source += `(?:[?&][^#]*)?`
		case operator == "/":
			source += `(?:/[^?#]*)?`
		case strings.HasSuffix(expression, "*"):
			source += `[^?#]*`
		default:
			source += `[^/?#]*`
		}
	}
	if rest == template {
		return nil
	}
	pattern, _ := regexp.Compile(source + regexp.QuoteMeta(rest) + `$`) // nil if it is too large
	return pattern
}
