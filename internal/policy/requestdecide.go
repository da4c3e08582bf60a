package policy

import (
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/text"
)

// Opens reports whether escrow must read the requests on a connection, because its host has a secret or a request rule.
func (r *NetRules) Opens(host Host, port uint16) bool {
	return r.guarded.Reaches(host, port) ||
		slices.ContainsFunc(r.hosts, func(rule netRule) bool { return rule.request.isSet() && rule.grants(host, port) }) ||
		slices.ContainsFunc(r.deny, func(rule netRule) bool { return rule.request.isSet() && rule.grants(host, port) })
}

// OpenedHosts lists the names, wildcards and ranges for which Opens can be true.
func (r *NetRules) OpenedHosts() (hosts []string) {
	for i, rule := range slices.Concat(r.guarded, r.hosts, r.deny) {
		if i < len(r.guarded) || rule.request.isSet() {
			hosts = appendNew(hosts, rule.hostText())
			if rule.example().Loopback() {
				hosts = appendNew(hosts, "localhost", "127.0.0.1", "::1")
			}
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
	var unmatched []netRule
	for _, rule := range r.hosts {
		switch {
		case !rule.request.isSet() || !rule.grants(host, port):
		case rule.request.grants(request):
			return rule.verdict(Allowed, "net.hosts:")
		default:
			unmatched = append(unmatched, rule)
		}
	}
	if strings.Contains(request.Path, encodedSlash) {
		return Verdict{Decision: Denied, Rule: "the path has an encoded slash, and no rule has one", Source: sourceDefault}
	}
	if !slices.ContainsFunc(unmatched, func(rule netRule) bool { return !rule.Implied }) {
		if verdict = r.wholeHosts.Decide(host, port); verdict.Decision == Allowed || len(unmatched) == 0 {
			return verdict
		}
	}
	return Verdict{Decision: Denied, Rule: "net.hosts allows only " + Scope(unmatched).String(), Source: unmatched[0].Source}
}

// RequestFlag is the flag that lifts the refusal of a request, or "" if none can.
func (v Verdict) RequestFlag(d Destination, request Request) string {
	if kind, isUsed := strings.CutPrefix(v.Source, sourceUse); isUsed && slices.Contains(UsableTypes(), kind+writeSuffix) {
		return "--use-cred " + kind + writeSuffix
	}
	entry := request.Method + " " + d.Authority() + request.Path
	if v.Verb == VerbDeny || CheckHost(entry) != nil || strings.Contains(request.Path, "*") {
		return ""
	}
	return "--allow-host " + text.ShellJoin(entry)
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
