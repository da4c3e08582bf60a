package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/hint"
)

// Secret is one [secrets.NAME] table. The policy is readable inside, so it never has the value.
type Secret struct {
	Name   string   `json:"name"`
	Hosts  []string `json:"hosts"`
	Source string   `json:"source"`
}

// writeSuffix follows a type in `use-credentials` that may change things too.
const writeSuffix = ":write"

// UsableTypes lists the words that `use-credentials` takes.
func UsableTypes() []string {
	return []string{
		"npm", "pypi", "cargo", "github", "github:write", "git", "git:write", "ssh",
		"anthropic", "openai", "openrouter", "claude", "codex", "opencode", "gemini",
	}
}

// Uses reports whether escrow is to hold the credentials of a type for the sandbox. It does not if they are handed over.
func (p *Policy) Uses(kind string) bool {
	return (slices.Contains(p.UseCredentials, kind) || p.WritesWith(kind)) && !slices.Contains(p.AllowCredentials, kind)
}

// WritesWith reports whether the credentials of a type may be used for more than reading.
func (p *Policy) WritesWith(kind string) bool {
	return slices.Contains(p.UseCredentials, kind+writeSuffix)
}

// OpensUsersHosts reports whether a host is opened because the user asked for it, and not only for an agent.
func (p *Policy) OpensUsersHosts() bool {
	isUsersRule := func(entry NetEntry) bool { return entry.IsRequestRule() && profileOf(entry.Source) == "" }
	isUsersSecret := p.Agent == "" && len(p.Net.Guarded) > 0 || len(p.Secrets) > 0 || p.WritesWith("github") || p.WritesWith("git")
	return isUsersSecret || slices.ContainsFunc(slices.Concat(p.Net.Hosts, p.Net.Deny), isUsersRule)
}

// Additions are what the user's own settings add to a policy, for the credentials that it uses.
type Additions struct {
	// Hosts are allowed. The source of each is a type of UseCredentials.
	Hosts []NetEntry
	// Guarded are the hosts that have a secret.
	Guarded []NetEntry
	// Rules hide the files that hold one.
	Rules []Rule
	// Usable is for Policy.Usable.
	Usable []string
}

// With returns a copy of p with the additions.
func (p *Policy) With(more Additions) *Policy {
	out := *p
	out.Net.Hosts = slices.Clone(p.Net.Hosts)
	for _, entry := range more.Hosts {
		isKnown := slices.ContainsFunc(out.Net.Hosts, func(known NetEntry) bool { return known.Value == entry.Value })
		if !isKnown && slices.Contains(p.Net.HostsOf, entry.Source) {
			out.Net.Hosts = append(out.Net.Hosts, NetEntry{Value: entry.Value, Source: sourceUse + entry.Source, Implied: true})
		}
	}
	out.Net.Guarded = appendNew(slices.Clone(p.Net.Guarded), more.Guarded...)
	out.Usable = appendNew(slices.Clone(p.Usable), more.Usable...)
	if len(more.Rules) == 0 {
		return &out
	}
	out.Rules = slices.Concat(p.Rules, more.Rules)
	return out.Reindexed()
}

// sourceUse, followed by a type, is the source of the hosts that the type allows.
const sourceUse = "use-credentials:"

// sourceHeld is the source of the rules that hide a declared secret. It counts as the catalogue's, but no type lifts it.
const sourceHeld = sourceCatalogue + "-of-secrets"

// HoldingRule hides a file of the user's, in which a credential is written, behind a stand-in. kind is "" for a declared secret.
func HoldingRule(kind, path, format string) Rule {
	source := sourceHeld
	if kind != "" {
		source = sourceCatalogue + ":" + kind
	}
	return Rule{Verb: VerbDeny, Pattern: Quote(path), Text: "deny:" + path, Source: source, StandIn: format, FilesOnly: true}
}

func (p layerParser) addUse(v *tomlValue) error {
	if types := UsableTypes(); !slices.Contains(types, v.text) {
		if slices.Contains(CredentialTypes(), v.text) {
			return hint.Wrap(v.errorf("escrow cannot use the %s credentials for the sandbox", v.text),
				"for a token, add --secret NAME=HOST; or hand them over with --allow-cred %s", v.text)
		}
		return v.unknownWord("credential type", v.text, types)
	}
	p.uses = append(p.uses, v.text)
	p.net.HostsOf = append(p.net.HostsOf, strings.TrimSuffix(v.text, writeSuffix))
	return nil
}

func (p layerParser) setSecrets(v *tomlValue) error {
	if !v.isTable() {
		return v.mustBe("a table for each secret, as in [secrets.NAME]")
	}
	for _, table := range v.items {
		if table.byKey["value"] != nil {
			return hint.Wrap(table.errorf("the sandbox can read the policy, so it takes no secret's value"), "set the variable %s, or put it in the project's .env", table.key)
		}
		err := table.eachKey([]string{"hosts"}, func(list *tomlValue) error {
			return list.eachString(func(host *tomlValue) error { return p.addSecret(table.key, host) })
		})
		if err != nil {
			return err
		}
		if len(table.list("hosts")) == 0 {
			return hint.Wrap(table.errorf("the secret %s has no hosts", quoted(table.key)), `say where it may go, as in hosts = ["api.example.com"]`)
		}
	}
	return nil
}

// secretFlag reads NAME=HOST, or NAME=HOST,HOST. Its errors do not quote the text, which may be the secret by mistake.
func (p layerParser) secretFlag(v *tomlValue) error {
	const form = "write NAME=HOST, as in --secret PAYMENTS_KEY=api.example.com; the value comes from the variable NAME, or the project's .env"
	name, hosts, _ := strings.Cut(v.text, "=")
	if hosts == "" || !isVariableName(name) {
		return hint.Wrap(v.errorf("a secret needs a variable's name and a host"), form)
	}
	for _, host := range hostList(hosts) {
		if host == getenv(p.environ, name) || LooksLikeToken(host) {
			return hint.Wrap(v.errorf("what follows %s= looks like its value", name), form)
		}
		if err := p.addSecret(name, flagValue(v.name, host)); err != nil {
			return err
		}
	}
	return nil
}

func isVariableName(name string) bool {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
	return name != "" && strings.Contains(letters, name[:1]) && strings.Trim(name, letters+"0123456789") == ""
}

func (p layerParser) addSecret(name string, host *tomlValue) error {
	if !isVariableName(name) {
		return hint.Wrap(host.errorf("%s is not the name of a variable", quoted(name)), "a secret is named after the variable that holds it, as in [secrets.PAYMENTS_KEY]")
	}
	if err := addHost(&p.net.Hosts, host); err != nil {
		return err
	}
	p.net.Hosts[len(p.net.Hosts)-1].Implied = true
	p.secrets = addSecrets(p.secrets, Secret{Name: name, Hosts: []string{host.text}, Source: host.String()})
	return nil
}

// addSecrets adds up the hosts of the secrets that have one name.
func addSecrets(secrets []Secret, more ...Secret) []Secret {
	for _, secret := range more {
		if i := slices.IndexFunc(secrets, func(known Secret) bool { return known.Name == secret.Name }); i >= 0 {
			secrets[i].Hosts = appendNew(slices.Clone(secrets[i].Hosts), secret.Hosts...)
		} else {
			secrets = append(secrets, secret)
		}
	}
	return secrets
}

// CheckRequestRules refuses a request rule or a secret that could have no effect, since its host is not allowed.
// It passes over the rules of the user's own file, which were written for every project, and a run that is offline on purpose.
func (p *Policy) CheckRequestRules(environ []string) error {
	rules, err := p.Net.Compile()
	if err != nil || p.Net.ModeSource == SourceDenyNet {
		return err
	}
	userFile := UserFile(p.Home, environ)
	for i, rule := range slices.Concat(rules.hosts, rules.deny) {
		isGrant := i < len(rules.hosts)
		isOwn := !strings.HasPrefix(rule.Source, builtinPrefix) && !strings.HasPrefix(rule.Source, sourceUse) && !strings.HasPrefix(rule.Source, userFile+":")
		if !isOwn || !rule.request.isSet() && !rule.Implied {
			continue
		}
		verdict := rules.Decide(rule.example(), rule.port)
		isBelow := func(grant netRule) bool { return rule.Covers(grant.example()) }
		if verdict.Decision == Allowed || !isGrant && slices.ContainsFunc(rules.hosts, isBelow) || isGrant && verdict.Verb != VerbDeny {
			continue
		}
		err := fmt.Errorf("%s: %s is for a host that is not allowed (%s)", rule.Source, quoted(rule.Value), verdict.Rule)
		if verdict.Verb == VerbDeny {
			return hint.Wrap(err, "remove it, or the deny in %s", verdict.Source)
		}
		return hint.Wrap(err, "remove it, or allow the host's other requests with %s", Destination{rule.example(), rule.port}.Flag())
	}
	return p.checkPublished(rules)
}

// checkPublished refuses a secret for a port of this machine that leads back into the sandbox.
func (p *Policy) checkPublished(rules *NetRules) error {
	for _, port := range p.Net.Publish {
		if rules.GuardsLocalPort(port) {
			return hint.Wrap(errors.New("a secret would go to the published port "+joinNetPorts([]uint16{port})+", and so to a server inside the sandbox"), "publish another port")
		}
	}
	return nil
}

// GuardsLocalPort reports whether a secret may go to this port of the host's loopback.
func (r *NetRules) GuardsLocalPort(port uint16) bool {
	return slices.ContainsFunc(r.guarded, func(rule netRule) bool { return rule.example().Loopback() && rule.grants(rule.example(), port) })
}
