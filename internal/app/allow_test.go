package app

import (
	"testing"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/policy"
)

func TestRequestAdvice(t *testing.T) {
	rules := policy.Net{
		Hosts: []policy.NetEntry{{Value: "GET api.test/v1/**"}, {Value: "PUT api.test/granted"}, {Value: "READ git.test/app/**", Source: "use-credentials:git", Implied: true}},
		Deny:  []policy.NetEntry{{Value: "* api.test/admin/**"}},
	}.Compile
	for target, want := range map[string]Advice{
		"POST api.test/v1/a":                 {Grant: "--allow-host 'POST api.test/v1/a'"},
		"PUT api.test/granted":               {Grant: "--allow-host 'PUT api.test/granted'", Granted: true},
		"POST git.test/app/git-receive-pack": {Wider: "--use-cred git:write"},
		"GET api.test/v1/other-credential":   {},
		"POST api.test/admin/a":              {},
		"POST api.test/v2/**":                {},
		"POST api.test/v2/%2A%2A":            {},
		"POST api.test/v1/../a":              {},
		"POST api.test/v1/[redacted]":        {},
		"POST 10.0.0.5/a":                    {},
		"? api.test/":                        {},
	} {
		if got := requestAdvice(audit.Event{Kind: audit.Network, Op: audit.OpRequest, Target: target, Verdict: audit.Denied}, rules); got != want {
			t.Errorf("%s: got %+v, want %+v", target, got, want)
		}
	}
}

func TestGrantFor(t *testing.T) {
	rules := policy.Net{Hosts: []policy.NetEntry{{Value: "*.ok.test"}}, Deny: []policy.NetEntry{{Value: "never.test"}}}.Compile
	for _, c := range []struct {
		target, rule, flag string
		granted            bool
	}{
		{target: "api.test", flag: "--allow-host api.test"},
		{target: "api.test:443", flag: "--allow-host api.test"},
		{target: "[2a00::1]:22", flag: "--allow-host '[2a00::1]:22'"},
		{target: "169.254.169.254:80"},
		{target: "metadata.google.internal"},
		{target: "10.0.0.5:5432"},
		{target: "127.0.0.1:5432", flag: "--host-port 5432"},
		{target: "a.ok.test", rule: "not in net.hosts", flag: "--allow-host a.ok.test", granted: true},
		{target: "a.ok.test:80", rule: "net.hosts:*.ok.test does not cover the private address 10.0.0.5"},
		{target: "never.test"},
		{target: "*.test"},
		{target: "10.0.0.0/8"},
		{target: "a.test,b.test"},
	} {
		event := audit.Event{Kind: audit.Network, Verdict: audit.Denied, Target: c.target, Rule: c.rule}
		if flag, granted := GrantFor(event, rules); flag != c.flag || granted != c.granted {
			t.Errorf("%s: got %q, %v", c.target, flag, granted)
		}
	}
}
