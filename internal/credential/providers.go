package credential

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
)

// A modelProvider is a type of credential that is an API key in the environment.
type modelProvider struct {
	host      string
	variables []string
	baseURLs  []string // the variables that name another server
}

func modelProviders() map[string]modelProvider {
	return map[string]modelProvider{
		"anthropic":  {"api.anthropic.com", []string{"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"}, []string{"ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"}},
		"openai":     {"api.openai.com", []string{"OPENAI_API_KEY"}, []string{"OPENAI_BASE_URL", "OPENAI_API_BASE"}},
		"openrouter": {"openrouter.ai", []string{"OPENROUTER_API_KEY"}, nil},
		"gemini": {
			"generativelanguage.googleapis.com", []string{"GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"},
			[]string{"GOOGLE_GEMINI_BASE_URL"},
		},
	}
}

// findProviderKey holds the variables of a model provider. An agent's finder may give them more hosts.
func findProviderKey(f *finder) error {
	provider := modelProviders()[f.kind]
	if !f.policy.Uses(f.kind) || f.handsOverOpencode() {
		return nil
	}
	hasKey := slices.ContainsFunc(provider.variables, func(name string) bool { return f.getenv(name) != "" })
	if !hasKey {
		// A start-up file may have one all the same, which the sandbox's shells would read.
		for _, name := range provider.variables {
			f.holdKeyVariable(name, []string{provider.host})
		}
		return nil
	}
	hosts, err := f.providerHosts(f.kind)
	if err != nil {
		return err
	}
	f.guardModelHosts(hosts)
	for _, name := range provider.variables {
		f.holdKeyVariable(name, hosts)
	}
	return nil
}

// handsOverOpencode reports whether opencode has its own logins, which may be for any provider's host.
func (f *finder) handsOverOpencode() bool {
	return slices.Contains(f.policy.Profiles(), "opencode") && !f.policy.Uses("opencode")
}

// providerHosts returns a provider's own host, and those that the environment names in its place.
func (f *finder) providerHosts(kind string) ([]string, error) {
	provider := modelProviders()[kind]
	hosts := []string{provider.host}
	for _, name := range provider.baseURLs {
		if strings.HasSuffix(name, "_API_BASE") && f.policy.Agent != "" && f.policy.Agent != "aider" {
			continue // no other agent reads it
		}
		if err := f.addBaseURL(&hosts, name, f.getenv(name)); err != nil {
			return nil, err
		}
	}
	return hosts, nil
}

// addBaseURL adds the host of a base URL that is to get a key, unless the address is empty. setting says where that was found.
func (f *finder) addBaseURL(hosts *[]string, setting, address string) error {
	if address = strings.TrimSpace(address); address == "" {
		return nil
	}
	// The address is never quoted, since it may have a password.
	parsed, err := url.Parse(address)
	var to policy.Destination
	if err == nil {
		to, err = policy.ParseDestination(parsed.Host)
	}
	if err != nil || parsed.Scheme != "https" && parsed.Scheme != "http" {
		return hint.Wrap(fmt.Errorf("%s is not an http or https URL", setting), "correct it, or hand the key over with --allow-cred %s", f.kind)
	}
	if parsed.Scheme == "http" && !to.Host.Loopback() {
		return hint.Wrap(fmt.Errorf("%s would send a key to %s without TLS", setting, to.Authority()),
			"use https, or hand the key over with --allow-cred %s %s", f.kind, to.Flag())
	}
	entry := to.Authority
	if to.Port == policy.AnyPort {
		entry = to.Host.String
	}
	if !slices.Contains(*hosts, entry()) {
		*hosts = append(slices.Clip(*hosts), entry())
	}
	return nil
}

// guardModelHosts allows hosts, and has them refuse any credential but the session's own.
func (f *finder) guardModelHosts(hosts []string, public ...string) {
	f.allow(hosts...)
	f.guard(Guard{Scope: hosts, HandOverFlag: "--allow-cred " + f.kind, Strict: true, Public: public})
}

func (f *finder) holdKeyVariable(name string, hosts []string) {
	use := Use{Name: name, Scope: hosts}
	value := strings.TrimSpace(f.getenv(name))
	if f.holdVariable(use, name) && name == "ANTHROPIC_API_KEY" {
		held := &f.set.Credentials[len(f.set.Credentials)-1]
		held.Placeholder = standin.ShapedForClaude(f.policy.Seed, "$"+name, value)
		f.setenv(name, held.Placeholder)
	}
}

// shareProviderKeys lets a provider's variables go to an agent's hosts for that provider. If they are handed over, those hosts take any credential.
func (f *finder) shareProviderKeys(kind string, hosts []string) {
	if slices.Contains(f.policy.AllowCredentials, kind) {
		f.set.Guards = append(f.set.Guards, Guard{Scope: hosts, Off: true})
		return
	}
	for _, name := range modelProviders()[kind].variables {
		f.holdKeyVariable(name, hosts)
	}
}

// cannotHold is the error for a way of logging in that escrow does not understand.
func (f *finder) cannotHold(what string, alsoAllow ...string) error {
	flags := strings.Join(append([]string{f.kind}, alsoAllow...), " --allow-cred ")
	return hint.Wrap(fmt.Errorf("escrow cannot keep %s's login outside the sandbox: %s", f.kind, what), "hand it over with --allow-cred %s", flags)
}

// firstSet returns the value that a variable has in the environment, or else in a file.
func (f *finder) firstSet(name string, file []fileSetting) string {
	return cmp.Or(f.getenv(name), valueAt(file, name))
}
