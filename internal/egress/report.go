package egress

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/policy"
)

// Refusal is one destination that the sandbox was refused.
type Refusal struct {
	Host string `json:"host"`
	Port uint16 `json:"port,omitempty"` // 0 when it was refused at the lookup
	// Request is the method, host and path of the first one, if it was requests that were refused.
	Request string `json:"request,omitempty"`
	Count   int    `json:"count"`
	Rule    string `json:"rule"`
	Flag    string `json:"flag,omitempty"` // what would allow it; empty if no flag can
	// Alert says that the log has it as an alert. Failed says that it was allowed, and that Rule is what went wrong.
	Alert  bool `json:"alert,omitempty"`
	Failed bool `json:"failed,omitempty"`
}

// OtherHosts is the Host of the last Refusal when there were too many to list.
const OtherHosts = "other hosts"

// Target spells the request, or else the host and any port.
func (r Refusal) Target() string {
	if r.Request != "" {
		return r.Request
	}
	host, err := policy.ParseHost(r.Host)
	if err != nil {
		return r.Host
	}
	return target{host, r.Port}.String()
}

// target is a destination as the policy sees it.
type target struct {
	host policy.Host
	port uint16
}

func (t target) String() string {
	if t.port == policy.AnyPort {
		return t.host.String()
	}
	return t.host.WithPort(t.port)
}

func (t target) isResolver() bool {
	return netip.AddrPortFrom(t.host.Addr, t.port) == resolverAddr()
}

// caller is the process behind a request, where that is known.
type caller struct {
	pid     int
	process string
}

// reporter sends events to the audit log, and keeps the refusals for the summary.
type reporter struct {
	record func(audit.Event)

	mu       sync.Mutex
	refusals []Refusal
	unlisted int
}

func (r *reporter) event(by caller, op, target, verdict, rule string) {
	if r.record != nil {
		r.record(audit.Event{PID: by.pid, Process: by.process, Kind: audit.Network, Op: op, Target: target, Verdict: verdict, Rule: rule})
	}
}

func (r *reporter) allowed(by caller, op string, to target, verdict policy.Verdict) {
	r.event(by, op, to.String(), audit.Allowed, verdict.Rule)
}

func (r *reporter) failed(by caller, to target, err error) {
	r.event(by, OpFail, to.String(), audit.Allowed, err.Error())
}

// denied reports the policy's refusal, with the flag that would lift it.
func (r *reporter) denied(by caller, op string, to target, verdict policy.Verdict) {
	flag := policy.Destination{Host: to.host, Port: to.port}.Flag()
	if verdict.Verb == policy.VerbDeny {
		flag = ""
	}
	r.event(by, op, to.String(), audit.Denied, verdict.Rule)
	if verdict.Source == policy.SourceDenyNet {
		verdict.Rule, flag = verdict.Source, ""
	}
	r.count(to, verdict.Rule, flag)
}

// refused reports a refusal that no flag lifts.
func (r *reporter) refused(by caller, op string, to target, reason string) {
	r.event(by, op, to.String(), audit.Denied, reason)
	r.count(to, reason, "")
}

func (r *reporter) count(to target, rule, flag string) {
	r.add(Refusal{Host: to.host.String(), Port: to.port, Rule: rule, Flag: flag})
}

// add counts a refusal with those of the same host, port, rule and flag.
func (r *reporter) add(refusal Refusal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.IndexFunc(r.refusals, func(known Refusal) bool {
		return known.Host == refusal.Host && known.Port == refusal.Port && known.Rule == refusal.Rule && known.Flag == refusal.Flag
	})
	switch {
	case i >= 0:
		r.refusals[i].Count++
	case len(r.refusals) < maxRefusals:
		refusal.Count = 1
		r.refusals = append(r.refusals, refusal)
	default:
		r.unlisted++
	}
}

func (r *reporter) summary() []Refusal {
	r.mu.Lock()
	defer r.mu.Unlock()
	refusals := slices.Clone(r.refusals)
	slices.SortStableFunc(refusals, func(a, b Refusal) int { return cmp.Compare(b.Count, a.Count) })
	if r.unlisted > 0 {
		refusals = append(refusals, Refusal{Host: OtherHosts, Count: r.unlisted, Rule: "see `escrow log --denied`"})
	}
	return refusals
}

func limitReached(limit int, of string) string {
	return fmt.Sprintf("escrow's limit of %d %s", limit, of)
}
