package credential

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/net/http/httpproxy"

	"github.com/escrow/escrow/internal/authority"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/outside"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

// This file reads what is the user's own: files, tools, and the answers of the user's registries.

// askingTime is how long a tool may take. A keyring may first ask to be unlocked.
const askingTime = 20 * time.Second

func (f *finder) tools() outside.Tools {
	return outside.Tools{Root: f.policy.Root, Environ: f.environ}
}

// ask puts a question to the user's tools, with a time limit.
func (f *finder) ask(question func(context.Context, outside.Tools) string) string {
	ctx, cancel := context.WithTimeout(f.ctx, askingTime)
	defer cancel()
	return question(ctx, f.tools())
}

func (f *finder) inHome(name string) string { return tree.Join(f.policy.Home, name) }

func (f *finder) inConfigHome(name string) string {
	return filepath.Join(cmp.Or(f.getenv("XDG_CONFIG_HOME"), f.inHome(".config")), name)
}

// isUsers reports whether a file may choose where a credential goes. A variable can name one of the project's, which
// may not. Nor may one that the policy keeps from the sandbox altogether.
func (f *finder) isUsers(path string) bool {
	if !filepath.IsAbs(path) {
		return false
	}
	isProjects := tree.Within(policy.Resolve(filepath.Dir(path)), f.policy.Root) && !tree.Within(f.policy.Home, f.policy.Root)
	verdict := f.verdictOn(path)
	return !isProjects && (verdict.Decision != policy.Denied || verdict.StandIn != "")
}

func (f *finder) verdictOn(path string) policy.Verdict {
	return f.policy.Decide(policy.OpRead, policy.Target{Path: policy.Resolve(path)})
}

// usersSettings reads those of the files that are the user's, in order.
func (f *finder) usersSettings(format standin.Format, paths ...string) (all []fileSetting, _ error) {
	for i, path := range paths {
		if slices.Contains(paths[i+1:], path) || !f.isUsers(path) {
			continue
		}
		settings, err := f.settings(path, format)
		if err != nil {
			return nil, err
		}
		all = append(all, settings...)
	}
	return all, nil
}

// usersTOML adds one of the user's files to what into has, and reports whether there is such a file.
func (f *finder) usersTOML(path string, into any) (bool, error) {
	real, err := readFile(path)
	if err != nil || !f.isUsers(path) {
		return false, nil //nolint:nilerr // the tool cannot read it either
	}
	// The parser's message could quote a secret.
	if toml.Unmarshal(bytes.TrimPrefix(real, []byte("\ufeff")), into) != nil {
		return false, hint.Wrap(errUnparsed(path), "%s", f.handOverHint())
	}
	return true, nil
}

// holdInFile is holdSetting for a file that may have no stand-in yet.
func (f *finder) holdInFile(use Use, setting fileSetting) {
	f.keepHidden(setting)
	if !use.goesNowhere() {
		f.holdSetting(use, setting)
	}
}

// keepHidden gives a stand-in to the file of a setting that has a secret, unless it has one or is handed over.
func (f *finder) keepHidden(setting fileSetting) {
	rule := policy.HoldingRule(f.kind, setting.file.Path, string(setting.file.Format))
	isDone := slices.ContainsFunc(f.more.Rules, func(known policy.Rule) bool { return known.Pattern == rule.Pattern })
	if len(setting.Secrets) > 0 && !isDone && f.policy.Uses(f.kind) && f.verdictOn(setting.file.Path).Decision != policy.Denied {
		f.more.Rules = append(f.more.Rules, rule)
	}
}

// holdNetrc holds what ~/.netrc has for a site. curl, git, pip and uv all send that.
func (f *finder) holdNetrc(s site, use func() Use) {
	settings, _ := f.usersSettings(standin.Netrc, f.inHome(".netrc"), f.getenv("NETRC")) // what does not parse has an empty stand-in
	for _, setting := range settings {
		if len(setting.Path) != 2 || !slices.Contains([]string{s.Host.String(), s.Authority()}, strings.ToLower(setting.Path[0])) {
			continue
		}
		switch use := use(); {
		case use.goesNowhere():
		case slices.Contains(f.policy.AllowCredentials, "netrc"):
			f.guard(Guard{Scope: use.Scope, Off: true})
		case setting.Path[1] == "password":
			f.holdSetting(use, setting)
		default:
			f.holdSetting(use, setting.asName())
		}
	}
}

// asName marks a setting as the user's name beside a password, unless it is a token in that place.
func (s fileSetting) asName() fileSetting {
	s.Secrets = slices.Clone(s.Secrets)
	for i, secret := range s.Secrets {
		s.Secrets[i].IsName = !isTokenAsName(secret.Value)
	}
	return s
}

// fetch reads a small document from a registry of the user's, as its tool would. It follows no redirect,
// and returns nothing if the policy would not let the sandbox go there.
func (f *finder) fetch(address, authorization string) []byte {
	const limit, largest = 5 * time.Second, 1 << 20
	s, ok := parseSite(address)
	if !ok || f.policy.With(policy.Additions{Hosts: f.more.Hosts}).Net.Decide(s.Host.String(), s.Port).Decision != policy.Allowed {
		return nil
	}
	ctx, cancel := context.WithTimeout(f.ctx, limit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil
	}
	if authorization != "" && (!s.isPlain || s.Host.Loopback()) {
		request.Header.Set("Authorization", authorization)
	}
	either := func(name string) string { return cmp.Or(f.getenv(name), f.getenv(strings.ToUpper(name))) }
	proxies := httpproxy.Config{HTTPProxy: either("http_proxy"), HTTPSProxy: cmp.Or(either("https_proxy"), either("all_proxy")), NoProxy: either("no_proxy")}
	transport := http.Transport{
		Proxy:             func(r *http.Request) (*url.URL, error) { return proxies.ProxyFunc()(r.URL) },
		TLSClientConfig:   &tls.Config{RootCAs: authority.HostRoots(f.policy.Home, f.environ).Pool(), MinVersion: tls.VersionTLS12},
		DisableKeepAlives: true,
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, largest)) // the caller checks what it has
	return body
}

// hideWhole gives an empty stand-in to a file of nothing but secrets, unless it has one or is handed over.
func (f *finder) hideWhole(path string) {
	if f.policy.Uses(f.kind) && f.verdictOn(path).Decision != policy.Denied {
		f.hide(f.kind, policy.Resolve(path), "empty")
	}
}

// holdName is hold for the user's name beside a password, since some services take a token there. A short name stays
// as it is. A longer placeholder would not fit where a server sends the login back, as one for Git LFS does.
func (f *finder) holdName(use Use, identity, name string) (shown string) {
	const shortestToken = 20
	if len(name) < shortestToken {
		return name
	}
	shown = standin.Shaped(f.policy.Seed, identity, name)
	f.add(Credential{Use: use, Placeholder: shown, Value: name, IsName: !isTokenAsName(name)})
	return shown
}

func isTokenAsName(name string) bool {
	const longestName = 31
	return policy.LooksLikeToken(name) || len(name) > longestName && !strings.ContainsAny(name, "@. ")
}
