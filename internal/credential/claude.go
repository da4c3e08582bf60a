package credential

import (
	"slices"
	"strconv"
	"strings"

	"github.com/escrow/escrow/internal/intercept"
	"github.com/escrow/escrow/internal/standin"
)

func findClaude(f *finder) error {
	if !f.policy.Uses(f.kind) {
		return nil
	}
	hosts, err := f.providerHosts("anthropic")
	if err != nil {
		return err
	}
	if f.policy.HoldsLoginOf(f.kind) {
		if hosts, err = f.findClaudeLogin(hosts); err != nil {
			return err
		}
	}
	f.guardModelHosts(hosts)
	f.holdKeyVariable("CLAUDE_CODE_OAUTH_TOKEN", hosts)
	f.holdCustomHeaders(hosts)
	return nil
}

// customHeaders has a line "Name: value" for each header that Claude Code is to add, such as a gateway's key.
const customHeaders = "ANTHROPIC_CUSTOM_HEADERS"

func isCredentialLine(line string) bool {
	name, _, _ := strings.Cut(line, ":")
	return intercept.NamesCredential(strings.TrimSpace(name))
}

func (f *finder) holdCustomHeaders(hosts []string) {
	lines := strings.Split(f.getenv(customHeaders), "\n")
	for i, line := range lines {
		if name, value, _ := strings.Cut(line, ":"); isCredentialLine(line) {
			lines[i] = name + ": " + f.hold(Use{Name: customHeaders, Scope: hosts}, "$"+customHeaders+strconv.Itoa(i), strings.TrimSpace(value))
			f.setenv(customHeaders, strings.Join(lines, "\n"))
		}
	}
}

// findClaudeLogin returns all the hosts that Claude Code logs in to. It leaves ~/.claude.json, which may be large, for the keeper to read.
func (f *finder) findClaudeLogin(hosts []string) ([]string, error) {
	const loginFile = "~/.claude/.credentials.json"
	path := f.agentPath("~/.claude/settings.json")
	settings, err := f.agentSettings(path, standin.ClaudeSettings)
	if err != nil {
		return nil, err
	}
	if valueAt(settings, "apiKeyHelper") != "" && !slices.Contains(f.policy.AllowCredentials, "anthropic") {
		return nil, f.cannotHold("the apiKeyHelper in " + path + " would give it a key inside")
	}
	if slices.ContainsFunc(strings.Split(valueAt(settings, "env", customHeaders), "\n"), isCredentialLine) {
		return nil, f.cannotHold(customHeaders + " in " + path + " has a key, which escrow can hold only from the environment")
	}
	if _, err := f.readLogins(loginFile, standin.ClaudeLogin); err != nil {
		return nil, err
	}
	if err := f.addBaseURL(&hosts, "ANTHROPIC_BASE_URL in "+path, valueAt(settings, "env", "ANTHROPIC_BASE_URL")); err != nil {
		return nil, err
	}
	hosts = append(hosts, "platform.claude.com", "claude.ai")
	f.holdKeysBelow(settings, hosts, "env")
	f.shareProviderKeys("anthropic", hosts)
	// Its connectors are not allowed by default, but work once they are.
	const connectors = "mcp-proxy.anthropic.com"
	f.guard(Guard{Scope: []string{connectors}, HandOverFlag: "--allow-cred " + f.kind, Strict: true})
	f.holdLogins(loginFile, standin.ClaudeLogin, map[string][]string{"anthropic": slices.Concat(hosts, []string{connectors})})
	f.holdLogins("~/.claude.json", standin.ClaudeState, map[string][]string{"anthropic": hosts})
	return hosts, nil
}
