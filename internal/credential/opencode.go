package credential

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/intercept"
	"github.com/escrow/escrow/internal/login"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
)

// opencodeHosts has the hosts of the providers that opencode's profile allows. A login for one of them may be made inside.
func opencodeHosts() map[string][]string {
	return map[string][]string{
		"opencode": {"opencode.ai"}, "opencode-go": {"opencode.ai"}, "github-copilot": {"api.githubcopilot.com"}, "openrouter": {"openrouter.ai"},
		"anthropic": {"api.anthropic.com"}, "openai": {"api.openai.com", "chatgpt.com", "auth.openai.com"}, "google": {"generativelanguage.googleapis.com"},
	}
}

// otherOpencodeHosts has the hosts that are allowed only if the user has a login for them.
func otherOpencodeHosts() map[string]string {
	return map[string]string{
		"alibaba": "dashscope-intl.aliyuncs.com", "cerebras": "api.cerebras.ai", "cohere": "api.cohere.com", "deepinfra": "api.deepinfra.com",
		"deepseek": "api.deepseek.com", "fireworks-ai": "api.fireworks.ai", "groq": "api.groq.com", "huggingface": "router.huggingface.co",
		"kimi-for-coding": "api.kimi.com", "minimax": "api.minimax.io", "minimax-coding-plan": "api.minimax.io", "mistral": "api.mistral.ai", "moonshotai": "api.moonshot.ai",
		"nvidia": "integrate.api.nvidia.com", "ollama-cloud": "ollama.com", "perplexity": "api.perplexity.ai", "togetherai": "api.together.xyz",
		"vercel": "ai-gateway.vercel.sh", "xai": "api.x.ai", "zai": "api.z.ai", "zai-coding-plan": "api.z.ai", "zhipuai": "open.bigmodel.cn",
	}
}

// opencodePublicKey is what opencode sends for its free models.
const opencodePublicKey = "public"

func findOpencode(f *finder) error {
	if !f.policy.Uses(f.kind) {
		return nil
	}
	hosts := opencodeHosts()
	if f.policy.HoldsLoginOf(f.kind) {
		if err := f.findOpencodeLogins(hosts); err != nil {
			return err
		}
	}
	f.guardModelHosts(hosts["opencode"], opencodePublicKey)
	f.holdKeyVariable("OPENCODE_API_KEY", hosts["opencode"])
	return nil
}

// findOpencodeLogins adds to hosts, which are by provider, those of the user's own settings and logins.
func (f *finder) findOpencodeLogins(hosts map[string][]string) error {
	const loginFile = "~/.local/share/opencode/auth.json"
	if f.getenv("OPENCODE_AUTH_CONTENT") != "" {
		return f.cannotHold("OPENCODE_AUTH_CONTENT takes the place of its file")
	}
	settings, err := f.opencodeSettings()
	if err != nil {
		return err
	}
	logins, err := f.readLogins(loginFile, standin.OpencodeLogin)
	if err != nil {
		return err
	}
	providers, loggedIn := namesBelow(settings, "provider"), map[string]bool{}
	for _, found := range logins {
		providers, loggedIn[found.Provider] = append(providers, found.Provider), true
		if found.Refresh.Value != "" {
			hosts[found.Provider] = append(hosts[found.Provider], login.TokenHosts(found.Provider)...)
		}
	}
	slices.Sort(providers)
	for _, name := range slices.Compact(providers) {
		if hosts[name], err = f.findOpencodeProvider(name, hosts[name], loggedIn[name], settings); err != nil {
			return err
		}
	}
	for _, pair := range [][2]string{{"anthropic", "anthropic"}, {"openai", "openai"}, {"gemini", "google"}, {"openrouter", "openrouter"}} {
		kind, name := pair[0], pair[1]
		fromEnvironment, _ := f.providerHosts(kind) // if it is to get a key, that provider's own finder fails
		hosts[name] = append(hosts[name], fromEnvironment[min(1, len(fromEnvironment)):]...)
		f.shareProviderKeys(kind, hosts[name])
	}
	maps.DeleteFunc(hosts, func(_ string, entries []string) bool { return entries == nil })
	for _, name := range slices.Sorted(maps.Keys(hosts)) {
		f.guardModelHosts(hosts[name])
	}
	f.holdLogins(loginFile, standin.OpencodeLogin, hosts)
	return nil
}

// findOpencodeProvider holds the key that the settings have for a provider. It returns the hosts that get that provider's keys.
func (f *finder) findOpencodeProvider(name string, hosts []string, isLoggedIn bool, settings []fileSetting) ([]string, error) {
	own := below(settings, "provider", name)
	key := valueAt(own, "provider", name, "options", "apiKey")
	if strings.HasPrefix(key, "{file:") {
		return nil, f.cannotHold(fmt.Sprintf("it would read the key for %q from a file inside", name))
	}
	variables := []string{referredVariable(key)}
	for _, listed := range below(own, "provider", name, "env") {
		variables = append(variables, listed.Value)
	}
	address := cmp.Or(valueAt(own, "provider", name, "options", "baseURL"), valueAt(own, "provider", name, "api"))
	for range strings.Count(address, "{env:") {
		variable := referredVariable(address)
		address = strings.Replace(address, "{env:"+variable+"}", f.getenv(variable), 1)
	}
	for _, header := range below(own, "provider", name, "options", "headers") {
		if intercept.NamesCredential(header.Path[len(header.Path)-1]) {
			variables = append(variables, referredVariable(header.Value))
		}
	}
	getsKey := isLoggedIn || hasKey(own) || slices.ContainsFunc(variables, func(variable string) bool { return f.getenv(variable) != "" })
	if usual := otherOpencodeHosts()[name]; usual != "" && getsKey {
		hosts = append(hosts, usual)
	}
	switch err := f.addBaseURL(&hosts, fmt.Sprintf("opencode's baseURL for %q", name), address); {
	case !getsKey:
		return hosts, nil
	case err != nil:
		return nil, err
	case hosts == nil:
		return nil, f.cannotHold(fmt.Sprintf("the host of the provider %q is not known, and its settings have no baseURL", name))
	}
	f.holdKeysBelow(own, hosts)
	for _, variable := range variables {
		f.holdNamedVariable(variable, hosts)
	}
	return hosts, nil
}

// referredVariable returns the NAME of the first {env:NAME} in a value, or "".
func referredVariable(value string) string {
	_, rest, isReference := strings.Cut(value, "{env:")
	if name, _, isClosed := strings.Cut(rest, "}"); isReference && isClosed {
		return name
	}
	return ""
}

// opencodeSettings reads the user's own settings, in the order in which opencode lays them over one another.
func (f *finder) opencodeSettings() (all []fileSetting, _ error) {
	paths := []string{f.agentPath("~/.config/opencode/config.json"), f.agentPath("~/.config/opencode/opencode.json"), f.agentPath("~/.config/opencode/opencode.jsonc")}
	if path := f.getenv("OPENCODE_CONFIG"); strings.HasPrefix(path, "/") && !f.isProjects(policy.Resolve(path)) {
		paths = append(paths, policy.Resolve(path))
	}
	for _, path := range paths {
		settings, err := f.agentSettings(path, standin.OpencodeSettings)
		if err != nil {
			return nil, err
		}
		all = append(all, settings...)
	}
	const variable = "OPENCODE_CONFIG_CONTENT"
	content := []byte(f.getenv(variable))
	settings, err := f.parseAgentSettings("$"+variable, standin.OpencodeSettings, content)
	if hasKey(settings) {
		f.setenv(variable, string(settings[0].file.Mask(content)))
	}
	return append(all, settings...), err
}
