package migrate

import (
	"bytes"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/wire"
)

// convertPolicy reads the policy of a session's last run.
func convertPolicy(file *wire.Reader) []byte {
	encoded, isOld := bytes.CutPrefix(file.Bytes(), oldHeader(policyFile))
	r := policyReader{wire.NewReader(encoded)}
	p := r.policy()
	if !isOld || r.Err() != nil || r.More() {
		file.Fail()
	}
	return p.Encode()
}

type policyReader struct{ *wire.Reader }

func (r policyReader) policy() *policy.Policy {
	p := &policy.Policy{Root: r.String(), Cwd: r.String(), Home: r.String(), Agent: r.String()}
	r.flags(&p.Direct, &p.Unveil, &p.ExecAllowlist, &p.AllowSpawn, &p.Audit.Full)
	for _, rules := range []*[]policy.Rule{&p.Rules, &p.Risky, &p.Lifted, &p.Linked} {
		for range r.Len() {
			*rules = append(*rules, r.rule())
		}
	}
	r.lists(&p.Files, &p.AllowCredentials, &p.AutoWiden, &p.Exempt, &p.Audit.Ignore, &p.Audit.Alert)
	p.Env.Mode = policy.EnvMode(r.String())
	r.lists(&p.Env.Allowlist, &p.Env.Allow, &p.Env.Deny, &p.Env.Credentials)
	p.Net = r.net()
	p.MCP = map[string]policy.Server{}
	for _, name := range r.Strings() {
		p.MCP[name] = r.server()
	}
	return p
}

func (r policyReader) rule() policy.Rule {
	rule := policy.Rule{Verb: policy.Verb(r.String()), Pattern: r.String(), Text: r.String(), Source: r.String()}
	r.flags(&rule.Soft, &rule.UnlessTracked, &rule.FilesOnly, &rule.DirsOnly, &rule.SkipsGit)
	rule.List = policy.List(r.Int())
	return rule
}

func (r policyReader) net() policy.Net {
	n := policy.Net{Mode: policy.NetMode(r.String()), ModeSource: r.String(), PortsSource: r.String()}
	for _, entries := range []*[]policy.NetEntry{&n.Hosts, &n.Deny} {
		for range r.Len() {
			*entries = append(*entries, policy.NetEntry{Value: r.String(), Source: r.String()})
		}
	}
	for _, ports := range []*[]uint16{&n.Ports, &n.HostPorts, &n.Publish} {
		for range r.Len() {
			*ports = append(*ports, uint16(r.Int()))
		}
	}
	return n
}

func (r policyReader) server() policy.Server {
	s := policy.Server{Source: r.String()}
	r.flags(&s.Sampling, &s.Elicitation, &s.Tools.All, &s.Resources.All, &s.Prompts.All)
	r.lists(&s.Tools.Allow, &s.Tools.Deny, &s.Resources.Allow, &s.Resources.Deny, &s.Prompts.Allow, &s.Prompts.Deny)
	return s
}

// flags are the bits of one number, the first flag lowest.
func (r policyReader) flags(flags ...*bool) {
	bits := r.Int()
	for i, flag := range flags {
		*flag = bits&(1<<i) != 0
	}
}

func (r policyReader) lists(lists ...*[]string) {
	for _, list := range lists {
		*list = r.Strings()
	}
}
