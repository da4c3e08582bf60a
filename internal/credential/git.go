package credential

import (
	"cmp"
	"context"
	"encoding/base64"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/escrow/escrow/internal/envlist"
	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/outside"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/text"
)

// findGit lets the sandbox use the project's own HTTPS remotes, and no other repository of their hosts.
func (f *finder) findGit() error {
	const mostRemotes = 16 // each costs a call of the user's helper
	repo, err := gitrepo.Open(f.policy.Root)
	if err != nil {
		f.foundNothing(err.Error(), "run escrow in a clone")
		return nil
	}
	fetch, push := repo.RemoteAddresses(f.policy.Home)
	var done []string
	for _, address := range slices.Concat(fetch, push) {
		if !slices.Contains(done, address) && len(done) < mostRemotes {
			done = append(done, address)
			f.useRepository(address, f.policy.WritesWith("git") && slices.Contains(push, address))
		}
	}
	isSSH := func(address string) bool {
		start, _, _ := strings.Cut(address, "/")
		return strings.Contains(start, "ssh:") || strings.Contains(start, ":") && !strings.Contains(address, "://")
	}
	switch {
	case f.hasAllowed():
	case slices.ContainsFunc(fetch, isSSH):
		f.foundNothing("the project has no HTTPS remote", "for its ssh remotes, add --use-cred ssh")
	default:
		f.foundNothing("the project has no HTTPS remote", "add one with `git remote add origin https://HOST/PATH`")
	}
	return nil
}

// A repository is the address of one that git reaches by HTTP.
type repository struct {
	site
	url *url.URL
}

// parseRepository refuses whatever could add a line to git's credential protocol, or a wildcard to a rule.
func parseRepository(untrusted string) (r repository, ok bool) {
	parsed, err := url.Parse(untrusted)
	if err != nil || parsed.Scheme == "" || strings.ContainsAny(untrusted, "?#") {
		return r, false
	}
	r.url = parsed
	r.site, ok = parseSite(parsed.Scheme + "://" + parsed.Host)
	_, err = policy.CanonicalPath(parsed.EscapedPath())
	isOdd := strings.ContainsFunc(parsed.Path+parsed.User.Username(), unicode.IsControl) || strings.Contains(parsed.Path, "*")
	return r, ok && err == nil && !isOdd && strings.Trim(r.stem(), "/") != ""
}

// stem is the path without .git. Servers take both spellings.
func (r repository) stem() string {
	return strings.TrimSuffix(strings.TrimRight(r.url.EscapedPath(), "/"), ".git")
}

// entries has only git's own endpoints below the path without .git, since a remote could name /api there.
func (r repository) entries(writes bool) []string {
	start := r.Authority() + r.stem()
	if writes {
		start = "* " + start
	} else {
		start = "READ " + start
	}
	return []string{start + ".git/**", start + "/info/refs", start + "/git-*-pack"}
}

// useRepository allows a repository, with the login that the user's helper has for it. It reports whether it could.
func (f *finder) useRepository(address string, writes bool) bool {
	r, ok := parseRepository(address)
	if !ok {
		return false
	}
	use := Use{Name: "the git login for " + r.Authority() + r.stem(), Scope: r.entries(writes)}
	if f.kind == "git" && !f.policy.WritesWith("git") {
		use.WiderFlag = "--use-cred git:write"
	}
	f.allow(use.Scope...)
	start := r.url.Scheme + "://" + r.url.Host + r.stem()
	login := gitLogin{addresses: []string{start, start + ".git"}, writes: writes}
	if use = f.guarded(r.site, use); use.goesNowhere() {
		return true
	}
	f.holdNetrc(r.site, func() Use { return use })
	if r.url.User != nil {
		// git sends this one itself, from a file that the sandbox reads.
		password, _ := r.url.User.Password()
		f.guard(Guard{Scope: use.Scope, Public: []string{base64.StdEncoding.EncodeToString([]byte(r.url.User.Username() + ":" + password))}})
	}
	if name, password := f.askGit(r); password != "" {
		login.name, login.password = f.holdName(use, "name for "+address, name), f.hold(use, "password for "+address, password)
	} else if name != "" {
		login.name = f.hold(use, "name for "+address, name) // a token in the name's place
	}
	f.gitLogins = append(f.gitLogins, login)
	return true
}

// askGit asks the helpers of the system's and the user's configuration, and lets none of them prompt.
func (f *finder) askGit(r repository) (name, password string) {
	question := "protocol=" + r.url.Scheme + "\nhost=" + r.url.Host + "\npath=" + strings.Trim(r.url.Path, "/") + "\n"
	if name := r.url.User.Username(); name != "" {
		question += "username=" + name + "\n"
	}
	answer := f.ask(func(ctx context.Context, tools outside.Tools) string {
		cmd, err := tools.With("GIT_DIR=/dev/null", "GIT_TERMINAL_PROMPT=0", "GIT_ASKPASS=", "GCM_INTERACTIVE=never").
			Command(ctx, "git", "-c", "credential.interactive=false", "credential", "fill")
		if err != nil {
			return ""
		}
		cmd.Stdin = strings.NewReader(question + "\n")
		out, _ := cmd.Output() // it prints nothing if there is no login, which a public repository needs none of
		if ctx.Err() != nil {
			f.notify("your credential helper did not answer for "+r.Authority(), "check that `git fetch` works without a prompt")
		}
		return string(out)
	})
	lines := strings.Split(answer, "\n")
	return envlist.Get(lines, "username"), envlist.Get(lines, "password")
}

// A gitLogin has the placeholders that git inside is to send to some addresses, if any.
type gitLogin struct {
	addresses      []string
	name, password string
	writes         bool
}

// giveGitLogins replaces the user's helpers for these addresses with one that only prints placeholders.
// Where two logins fit an address, the later one counts, so those that can do more come last.
func (f *finder) giveGitLogins() {
	rank := func(login gitLogin) int {
		switch {
		case login.name+login.password == "":
			return 0
		case login.writes:
			return 2
		}
		return 1
	}
	slices.SortStableFunc(f.gitLogins, func(a, b gitLogin) int { return cmp.Compare(rank(a), rank(b)) })
	for _, login := range f.gitLogins {
		helper := `!f() { test "$1" != get || ` + text.ShellJoin("printf", `username=%s\npassword=%s\n`, login.name, login.password) + "; }; f"
		for _, address := range login.addresses {
			key := "credential." + address + "."
			f.set.GitSettings = append(f.set.GitSettings, [2]string{key + "helper", ""})
			if rank(login) > 0 {
				// Git LFS leaves the path out of its question unless it is told otherwise.
				f.set.GitSettings = append(f.set.GitSettings, [2]string{key + "helper", helper}, [2]string{key + "useHttpPath", "true"})
			}
		}
	}
}
