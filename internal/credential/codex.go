package credential

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/escrow/escrow/internal/intercept"
	"github.com/escrow/escrow/internal/standin"
)

func findCodex(f *finder) error {
	if !f.policy.Uses(f.kind) {
		return nil
	}
	hosts, err := f.providerHosts("openai")
	if err != nil {
		return err
	}
	if f.policy.HoldsLoginOf(f.kind) {
		if hosts, err = f.findCodexLogin(hosts); err != nil {
			return err
		}
	}
	f.guardModelHosts(hosts)
	f.holdKeyVariable("CODEX_API_KEY", hosts)
	return nil
}

// findCodexLogin returns the hosts that get Codex's own login.
func (f *finder) findCodexLogin(hosts []string) ([]string, error) {
	const loginFile = "~/.codex/auth.json"
	path := f.agentPath("~/.codex/config.toml")
	settings, err := f.agentSettings(path, standin.CodexSettings)
	if err != nil {
		return nil, err
	}
	settings = append(settings, f.codexOverrides()...)
	if valueAt(settings, "cli_auth_credentials_store") == "keyring" {
		return nil, f.cannotHold(path+" has it in the system's keyring", "keychain")
	}
	if _, err := f.readLogins(loginFile, standin.CodexLogin); err != nil {
		return nil, err
	}
	dotenv := f.agentDotenv(f.agentPath("~/.codex/.env"))
	hosts = append(hosts, "chatgpt.com", "auth.openai.com")
	for _, key := range []string{"openai_base_url", "chatgpt_base_url"} {
		if err := f.addBaseURL(&hosts, key+" in "+path, valueAt(settings, key)); err != nil {
			return nil, err
		}
	}
	for _, name := range namesBelow(settings, "model_providers") {
		usesLogin, err := f.findCodexProvider(name, settings, dotenv)
		if err != nil {
			return nil, err
		}
		hosts = append(hosts, usesLogin...)
	}
	f.shareProviderKeys("openai", hosts)
	f.holdLogins(loginFile, standin.CodexLogin, map[string][]string{"openai": hosts})
	return hosts, nil
}

// codexOverrides returns the settings that the command line gives with -c.
func (f *finder) codexOverrides() (settings []fileSetting) {
	for i, arg := range f.command {
		override, isJoined := strings.CutPrefix(arg, "--config=")
		if !isJoined && (i == 0 || f.command[i-1] != "-c" && f.command[i-1] != "--config") {
			continue
		}
		given, _ := f.parseAgentSettings("the command line", standin.CodexSettings, []byte(override))
		// Codex takes a value that is not TOML for a string.
		if key, value, found := strings.Cut(override, "="); found && given == nil {
			given, _ = f.parseAgentSettings("the command line", standin.CodexSettings, []byte(key+"="+strconv.Quote(value)))
		}
		settings = append(settings, given...)
	}
	return settings
}

// findCodexProvider holds the key of one of the user's model providers. It returns the host of one that has no key of its own, and so may take the login.
func (f *finder) findCodexProvider(name string, settings, dotenv []fileSetting) (usesLogin []string, _ error) {
	own := below(settings, "model_providers", name)
	where := "model_providers." + name + " in " + own[0].file.Path
	isChosen := f.codexProviderInUse(settings) == name
	if isChosen && len(below(own, "model_providers", name, "auth"))+len(below(own, "model_providers", name, "gateway_oauth")) > 0 {
		return nil, f.cannotHold(where + " would get a token inside")
	}
	variable := valueAt(own, "model_providers", name, "env_key")
	inHeaders := slices.DeleteFunc(below(own, "model_providers", name, "env_http_headers"), func(s fileSetting) bool {
		return !intercept.NamesCredential(s.Path[len(s.Path)-1]) || f.getenv(s.Value) == ""
	})
	hasOwnKey := hasKey(own) || len(inHeaders) > 0 || variable != "" && f.firstSet(variable, dotenv) != ""
	var hosts []string
	err := f.addBaseURL(&hosts, where, valueAt(own, "model_providers", name, "base_url"))
	switch {
	case !hasOwnKey && variable == "" && isChosen:
		return hosts, nil //nolint:nilerr // a server without TLS gets no login, and is the user's to allow
	case !hasOwnKey || hosts == nil && !isChosen:
		return nil, nil
	case err != nil:
		return nil, err
	}
	f.guardModelHosts(hosts)
	f.holdKeysBelow(own, hosts)
	f.holdNamedVariable(variable, hosts)
	for _, header := range inHeaders {
		f.holdNamedVariable(header.Value, hosts)
	}
	// A gateway may want its own key in a header, and the login beside it.
	if isChosen && variable == "" && valueAt(own, "model_providers", name, "experimental_bearer_token") == "" {
		return hosts, nil
	}
	return nil, nil
}

func (f *finder) codexProviderInUse(settings []fileSetting) string {
	profile := valueAt(settings, "profile")
	for i, arg := range f.command {
		if name, isJoined := strings.CutPrefix(arg, "--profile="); isJoined || i > 0 && (f.command[i-1] == "-p" || f.command[i-1] == "--profile") {
			profile = name
		}
	}
	return cmp.Or(valueAt(settings, "profiles", profile, "model_provider"), valueAt(settings, "model_provider"))
}

// holdNamedVariable holds a variable that an agent's settings name for a server, unless its type is handed over.
func (f *finder) holdNamedVariable(name string, hosts []string) {
	for kind, provider := range modelProviders() {
		if slices.Contains(provider.variables, name) && slices.Contains(f.policy.AllowCredentials, kind) {
			f.shareProviderKeys(kind, hosts)
			return
		}
	}
	if name != "" {
		f.holdKeyVariable(name, hosts)
	}
}
