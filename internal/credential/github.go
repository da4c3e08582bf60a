package credential

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/outside"
	"github.com/escrow/escrow/internal/standin"
)

const gitHub = "github.com"

// findGitHub lets gh and git use github.com, and the Enterprise hosts of gh's settings.
func (f *finder) findGitHub() error {
	settings, err := f.usersSettings(standin.GH, cmp.Or(f.getenv("GH_CONFIG_DIR"), f.inConfigHome("gh"))+"/hosts.yml")
	if err != nil {
		return err
	}
	hosts := []string{gitHub, strings.ToLower(f.getenv("GH_HOST"))}
	for _, setting := range settings {
		hosts = append(hosts, strings.ToLower(setting.Path[0]))
	}
	var logins []gitHubLogin
	for i, host := range hosts {
		if s, ok := parseSite("https://" + host); ok && !slices.Contains(hosts[:i], host) {
			logins = append(logins, f.useGitHub(s, settings))
		}
	}
	f.giveKeyringTokens(logins)
	switch {
	case !f.policy.Uses(f.kind) || slices.ContainsFunc(logins, func(login gitHubLogin) bool { return login.token != "" }):
	case f.tools().Has("gh"):
		f.notify("you are not logged in, so only what is public can be read", "run `gh auth login`, or set GH_TOKEN")
	default:
		f.foundNothing("GH_TOKEN is not set, and there is no gh to ask for a token", "set GH_TOKEN, or install gh and run `gh auth login`")
	}
	return nil
}

// A gitHubLogin is the token that gh uses for one host.
type gitHubLogin struct {
	use       Use
	variable  string // in which gh looks first
	token     string
	inKeyring bool
}

func (f *finder) useGitHub(s site, settings []fileSetting) gitHubLogin {
	host := s.Authority()
	variables := []string{"GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"}
	if host == gitHub || strings.HasSuffix(host, ".ghe.com") {
		variables = []string{"GH_TOKEN", "GITHUB_TOKEN"}
	}
	login := gitHubLogin{use: f.guarded(s, f.allowGitHub(s)), variable: variables[0]}
	if login.use.goesNowhere() {
		return login
	}
	var shown string
	var own []fileSetting
	for _, setting := range settings {
		if strings.EqualFold(setting.Path[0], host) {
			own = append(own, setting)
			if slices.Equal(setting.Path[1:], []string{"oauth_token"}) && len(setting.Secrets) == 1 {
				login.token, shown = setting.Value, setting.Secrets[0].Placeholder
			}
		}
	}
	// gh lists the active account's token a second time, among those of the other accounts.
	for _, setting := range own {
		if setting.Value == login.token {
			f.holdInFile(login.use, setting)
		}
	}
	for _, name := range slices.Backward(variables) {
		if f.holdVariable(login.use, name) {
			login.token, shown = strings.TrimSpace(f.getenv(name)), standin.Shaped(f.policy.Seed, "$"+name, strings.TrimSpace(f.getenv(name)))
		}
	}
	if login.token == "" && len(own) > 0 {
		login.token = strings.TrimSpace(f.ask(func(ctx context.Context, tools outside.Tools) string {
			return tools.Output(ctx, "gh", "auth", "token", "--hostname", host)
		}))
		if login.inKeyring = login.token != ""; login.inKeyring {
			shown = f.hold(login.use, "keyring "+host, login.token)
		}
	}
	f.holdNetrc(s, func() Use { return login.use })
	forGit := gitLogin{addresses: []string{"https://" + host}, writes: f.policy.WritesWith(f.kind)}
	if shown != "" {
		forGit.name, forGit.password = "x-access-token", shown
	}
	f.gitLogins = append(f.gitLogins, forGit)
	return login
}

// allowGitHub allows a host with its API and its downloads, and returns where its token may go.
func (f *finder) allowGitHub(s site) Use {
	host := s.Authority()
	api, writable, readable := host, []string{host}, []string(nil)
	if host == gitHub || strings.HasSuffix(host, ".ghe.com") {
		api = "api." + host
		writable, readable = append(writable, api, "uploads."+host), []string{"codeload." + host}
	}
	if host == gitHub {
		readable = append(readable, "raw.githubusercontent.com", "media.githubusercontent.com")
		// These take a signed address, and no token.
		for _, name := range []string{"objects", "release-assets", "github-cloud", "gist"} {
			f.allow("READ " + name + ".githubusercontent.com/**")
		}
	}
	use := Use{Name: "the token for " + host}
	if f.policy.WritesWith(f.kind) {
		use.Scope = writable
	} else {
		use.WiderFlag, readable = "--use-cred github:write", append(writable, readable...)
	}
	for _, name := range readable {
		use.Scope = append(use.Scope, "READ "+name+"/**")
	}
	f.allow(use.Scope...)
	f.allow("READ " + api + anyEncodedPath)
	return use
}

// giveKeyringTokens puts a placeholder into the variable that gh reads before it tries the keyring. gh then
// sends that to all the hosts that share the variable, so at each of them it stands for that host's own token.
func (f *finder) giveKeyringTokens(logins []gitHubLogin) {
	for _, variable := range []string{"GH_TOKEN", "GH_ENTERPRISE_TOKEN"} {
		first := slices.IndexFunc(logins, func(login gitHubLogin) bool { return login.inKeyring && login.variable == variable })
		if first < 0 {
			continue
		}
		placeholder := standin.Shaped(f.policy.Seed, "keyring $"+variable, logins[first].token)
		f.setenv(variable, placeholder)
		for _, login := range logins {
			if login.variable == variable && login.token != "" {
				f.add(Credential{Use: login.use, Placeholder: placeholder, Value: login.token})
			}
		}
	}
}
