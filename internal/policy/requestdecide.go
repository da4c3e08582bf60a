package policy

import (
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/text"
)

// Opens reports whether escrow must read the requests on a connection, because its host has a secret or a request rule.
func (r *NetRules) Opens(host Host, port uint16) bool { return r.opened.Reaches(host, port) }

// OpenedHosts lists the names, wildcards and ranges for which Opens can be true.
func (r *NetRules) OpenedHosts() (hosts []string) {
	for _, rule := range r.opened {
		hosts = appendNew(hosts, rule.hostText())
		if rule.example().Loopback() {
			hosts = appendNew(hosts, "localhost", "127.0.0.1", "::1")
		}
	}
	return hosts
}

// DecideRequest answers for one request on a connection that Opens.
//
// A deny wins. Then a request rule allows what it matches. Once the user has written such a rule for a
// host, nothing else is allowed there, so that a broader grant cannot make the rule idle in silence.
func (r *NetRules) DecideRequest(host Host, port uint16, request Request) Verdict {
	verdict := r.Decide(host, port)
	if verdict.Decision != Allowed {
		return verdict
	}
	for _, rule := range r.deny {
		if rule.request.isSet() && rule.grants(host, port) && rule.request.forbids(request) {
			verdict = rule.verdict(Denied, "net.deny:")
			verdict.Verb = VerbDeny
			return verdict
		}
	}
	named := slices.DeleteFunc(slices.Clone(r.hosts), func(rule netRule) bool { return !rule.request.isSet() || !rule.grants(host, port) })
	isUsers := slices.ContainsFunc(named, func(rule netRule) bool { return !rule.Implied })
	named = slices.DeleteFunc(named, func(rule netRule) bool { return isUsers && rule.Implied && !rule.Learned })
	for _, rule := range named {
		if rule.request.grants(request) {
			return rule.verdict(Allowed, "net.hosts:")
		}
	}
	whole := r.wholeHosts.Decide(host, port)
	isWhole := !isUsers && whole.Decision == Allowed
	switch {
	case strings.Contains(request.Path, encodedSlash) && isWhole:
		return Verdict{Decision: Denied, Rule: ruleEncodedSlash, Source: sourceDefault}
	case strings.Contains(request.Path, encodedSlash) && Scope(named).Covers(host, port, request):
		return Verdict{Decision: Denied, Rule: ruleEncodedSlash, Source: named[0].Source}
	case isWhole || len(named) == 0:
		return whole
	}
	return Verdict{Decision: Denied, Rule: "net.hosts allows only " + Scope(named).String(), Source: named[0].Source, Soft: !isUsers}
}

const ruleEncodedSlash = "the path has an encoded slash, and no rule has one"

// RequestFlag is the flag that lifts the refusal of a request, or "" if none can.
func (v Verdict) RequestFlag(d Destination, request Request) string {
	kind, isUsed := strings.CutPrefix(v.Source, sourceUse)
	entry := entryFor(d, request)
	switch {
	case v.Soft && isUsed && slices.Contains(UsableTypes(), kind+writeSuffix):
		return "--use-cred " + kind + writeSuffix
	case v.Soft: // a first rule of the user's would set aside those that came with the credential
		return "--allow-host " + text.ShellJoin(d.Authority())
	case v.Verb == VerbDeny || entry == "":
		return ""
	case v.Rule == ruleEncodedSlash && (isUsed || v.Source == sourceDefault):
		others := map[bool]string{true: methodRead, false: "*"}[isUsed]
		return "--allow-host " + text.ShellJoin(others+" "+d.Authority()) + " --allow-host " + text.ShellJoin(entry)
	}
	return "--allow-host " + text.ShellJoin(entry)
}

// RequestEntry returns the entry of `hosts` for this request alone, or "" if that would not lift its refusal.
func (v Verdict) RequestEntry(d Destination, request Request) string {
	if v.Soft || v.Verb == VerbDeny || v.Rule == ruleEncodedSlash {
		return ""
	}
	return entryFor(d, request)
}

// entryFor returns "" for a request that no entry can spell alone.
func entryFor(d Destination, request Request) string {
	entry := request.Method + " " + d.Authority() + request.Path
	if CheckHost(entry) != nil || strings.Contains(request.Path, "*") {
		return ""
	}
	return entry
}

// A Scope is a list of entries as `hosts` has them. It says where a secret may go.
type Scope []netRule

// ParseScope reads the entries of a Scope.
func ParseScope(entries ...string) (Scope, error) {
	list := make([]NetEntry, len(entries))
	for i, entry := range entries {
		list[i].Value = entry
	}
	return parseNetRules(list)
}

// Reaches reports whether an entry is for this host and port.
func (s Scope) Reaches(host Host, port uint16) bool {
	return slices.ContainsFunc(s, func(rule netRule) bool { return rule.grants(host, port) })
}

// Covers reports whether an entry is for this very request.
func (s Scope) Covers(host Host, port uint16, request Request) bool {
	return slices.ContainsFunc(s, func(rule netRule) bool { return rule.grants(host, port) && rule.request.covers(request) })
}

// String lists the first few entries, for people.
func (s Scope) String() string {
	const most = 4
	var entries []string
	for _, rule := range s {
		entries = appendNew(entries, rule.Value)
	}
	if len(entries) > most {
		return strings.Join(entries[:most], ", ") + " and " + text.Count(len(entries)-most, "other")
	}
	return strings.Join(entries, ", ")
}
