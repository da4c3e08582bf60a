package policy

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"strings"
)

// FileVariable names the environment variable that, inside a sandbox, holds
// the path of its encoded policy.
const FileVariable = "ESCROW_POLICY"

// encodingHeader changes whenever the order of fields in codec.policy does.
const encodingHeader = "escrow policy 1\n"

// Encode returns p as bytes for Decode. JSON would be slower, and would lose
// the names that are not UTF-8.
func (p *Policy) Encode() []byte {
	c := codec{out: append(make([]byte, 0, 48<<10), encodingHeader...)}
	c.policy(p)
	return c.out
}

// Decode is the inverse of Encode.
func Decode(data []byte) (*Policy, error) {
	rest, ok := strings.CutPrefix(string(data), encodingHeader)
	if !ok {
		return nil, errors.New("the stored policy is not in the format of this version of escrow")
	}
	c, p := codec{decoding: true, in: rest}, new(Policy)
	c.policy(p)
	if c.damaged || c.in != "" {
		return nil, errors.New("the stored policy is damaged")
	}
	p.index = newIndex(p)
	return p, nil
}

// Fingerprint changes whenever Decide or Interesting might answer differently.
func (p *Policy) Fingerprint() string {
	files := Policy{
		Root: p.Root, Direct: p.Direct, Unveil: p.Unveil, ExecAllowlist: p.ExecAllowlist,
		Rules: p.Rules, Lifted: p.Lifted, Exempt: p.Exempt, Linked: p.Linked,
	}
	if p.indexed().reachesHost {
		files.Risky = p.Risky
	}
	c := codec{out: make([]byte, 0, 32<<10)}
	c.policy(&files)
	return digest(c.out)
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// A codec reads or writes the values that it is shown, so that one list of
// fields serves both directions.
type codec struct {
	decoding, damaged bool
	in                string
	out               []byte
}

func (c *codec) policy(p *Policy) {
	c.strings(&p.Root, &p.Cwd, &p.Home, &p.Agent)
	c.flags(&p.Direct, &p.Unveil, &p.ExecAllowlist, &p.AllowSpawn, &p.Audit.Full)
	for _, rules := range []*[]Rule{&p.Rules, &p.Risky, &p.Lifted, &p.Linked} {
		codeList(c, rules, c.rule)
	}
	c.lists(&p.Files, &p.AllowCredentials, &p.AutoWiden, &p.Exempt, &p.Audit.Ignore, &p.Audit.Alert)
	c.string((*string)(&p.Env.Mode))
	c.lists(&p.Env.Allowlist, &p.Env.Allow, &p.Env.Deny, &p.Env.Credentials)
	c.net(&p.Net)

	names := slices.Sorted(maps.Keys(p.MCP))
	c.lists(&names)
	if c.decoding && len(names) > 0 {
		p.MCP = map[string]Server{}
	}
	for _, name := range names {
		server := p.MCP[name]
		c.server(&server)
		if c.decoding {
			p.MCP[name] = server
		}
	}
}

func (c *codec) rule(r *Rule) {
	c.strings((*string)(&r.Verb), &r.Pattern, &r.Text, &r.Source)
	c.flags(&r.Soft, &r.UnlessTracked, &r.FilesOnly, &r.DirsOnly, &r.SkipsGit)
	if list := c.number(int(r.List), int(listCount)-1); c.decoding {
		r.List = List(list) //nolint:gosec // number checked the range
	}
}

func (c *codec) net(n *Net) {
	c.strings((*string)(&n.Mode), &n.ModeSource, &n.PortsSource)
	for _, entries := range []*[]NetEntry{&n.Hosts, &n.Deny} {
		codeList(c, entries, func(e *NetEntry) { c.strings(&e.Value, &e.Source) })
	}
	for _, ports := range []*[]uint16{&n.Ports, &n.HostPorts, &n.Publish} {
		codeList(c, ports, func(port *uint16) {
			if value := c.number(int(*port), maxPort); c.decoding {
				*port = uint16(value) //nolint:gosec // number checked the range
			}
		})
	}
}

func (c *codec) server(s *Server) {
	c.string(&s.Source)
	c.flags(&s.Sampling, &s.Elicitation, &s.Tools.All, &s.Resources.All, &s.Prompts.All)
	c.lists(&s.Tools.Allow, &s.Tools.Deny, &s.Resources.Allow, &s.Resources.Deny, &s.Prompts.Allow, &s.Prompts.Deny)
}

// number writes value, or reads one that may not exceed limit.
func (c *codec) number(value, limit int) int {
	if !c.decoding {
		c.out = binary.AppendVarint(c.out, int64(value))
		return value
	}
	read, size := binary.Varint([]byte(c.in[:min(len(c.in), binary.MaxVarintLen64)]))
	if size <= 0 || read < 0 || read > int64(limit) {
		c.damaged, c.in = true, ""
		return 0
	}
	c.in = c.in[size:]
	return int(read)
}

func (c *codec) string(s *string) {
	length := c.number(len(*s), len(c.in))
	switch {
	case !c.decoding:
		c.out = append(c.out, *s...)
	case length > len(c.in):
		c.damaged, c.in = true, ""
	default:
		*s, c.in = c.in[:length], c.in[length:]
	}
}

func (c *codec) strings(values ...*string) {
	for _, s := range values {
		c.string(s)
	}
}

func (c *codec) flags(flags ...*bool) {
	bits := 0
	for i, flag := range flags {
		if *flag {
			bits |= 1 << i
		}
	}
	if bits = c.number(bits, 1<<len(flags)-1); c.decoding {
		for i, flag := range flags {
			*flag = bits&(1<<i) != 0
		}
	}
}

func (c *codec) lists(lists ...*[]string) {
	for _, list := range lists {
		codeList(c, list, c.string)
	}
}

func codeList[T any](c *codec, list *[]T, item func(*T)) {
	if length := c.number(len(*list), len(c.in)); c.decoding && length > 0 {
		*list = make([]T, length)
	}
	for i := range *list {
		item(&(*list)[i])
	}
}
