package credential

import (
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/policy"
)

// A site is the server of a registry or a repository.
type site struct {
	policy.Destination
	isPlain bool // it is reached without TLS
}

// parseSite reads an http or https URL, which may have a prefix such as sparse+, or npm's //host/path.
// net/url would refuse the unescaped passwords that package managers take.
func parseSite(address string) (s site, ok bool) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(address), "//")
	scheme = strings.ToLower(scheme[strings.LastIndexAny(scheme, "+=")+1:])
	authority, path, _ := strings.Cut(rest, "/")
	// An @ that starts no package's scope may end a password that has a slash in it.
	if !slices.Contains([]string{"", "http:", "https:"}, scheme) || strings.Contains(strings.ReplaceAll("/"+path, "/@", ""), "@") || strings.ContainsAny(authority, `?#\`) {
		return s, false
	}
	to, err := policy.ParseDestination(authority[strings.LastIndexByte(authority, '@')+1:])
	s = site{to, scheme == "http:"}
	if s.Port == policy.AnyPort {
		s.Port = 443
		if s.isPlain {
			s.Port = 80
		}
	}
	return s, err == nil && policy.CheckHost(s.reads()) == nil
}

// reads is the entry for whatever only reads. It has no path, since a registry's downloads are often
// beside its index and take the same token, and since a path may have a secret in it.
func (s site) reads() string { return "READ " + s.Authority() + "/**" }

// anyEncodedPath matches the paths in which a name has a slash, as that of a project or a branch may.
const anyEncodedPath = "/**/*%2F*/**"

// allowRegistry lets the sandbox read from the server of a URL.
func (f *finder) allowRegistry(address string) (site, bool) {
	s, ok := parseSite(address)
	if !ok {
		return s, false
	}
	f.allow(s.reads())
	if strings.Contains(strings.ToUpper(address[strings.LastIndexByte(address, '@')+1:]), "%2F") {
		f.allow("READ " + s.Authority() + anyEncodedPath)
	}
	return s, true
}

// readingUse is for a login to a registry. See guarded for its scope.
func (f *finder) readingUse(s site) Use {
	return f.guarded(s, Use{Name: "the " + f.kind + " login for " + s.Authority(), Scope: []string{s.reads()}})
}

// guarded prepares a site for a login. The Use that it returns has no scope if escrow is not to hold that login.
func (f *finder) guarded(s site, use Use) Use {
	if s.isPlain && !s.Host.Loopback() {
		f.notify("the login for "+s.Authority()+" is not used, since plain http would show it to the network", "change the address to https")
		return Use{}
	}
	guard := Guard{Scope: use.Scope, Off: !f.policy.Uses(f.kind)}
	if slices.Contains(policy.CredentialTypes(), f.kind) {
		guard.HandOverFlag = "--allow-cred " + f.kind
	}
	f.guard(guard)
	if guard.Off {
		return Use{}
	}
	return use
}

func (u Use) goesNowhere() bool { return len(u.Scope) == 0 }

// hasAllowed reports whether the present type has allowed any host.
func (f *finder) hasAllowed() bool {
	return slices.ContainsFunc(f.more.Hosts, func(entry policy.NetEntry) bool { return entry.Source == f.kind })
}

// holdToken is holdVariable for a Use that guarded has returned. If the type is handed over, so is the variable.
func (f *finder) holdToken(use Use, name string) bool {
	if value := f.getenv(name); value != "" && !f.policy.Uses(f.kind) {
		f.setenv(name, value)
	}
	return !use.goesNowhere() && f.holdVariable(use, name)
}

// isDeclared reports whether the user has said with [secrets.NAME] where a variable goes.
func (f *finder) isDeclared(name string) bool {
	return slices.ContainsFunc(f.policy.Secrets, func(secret policy.Secret) bool { return secret.Name == name })
}

// variableWord spells the name of a registry as it is spelled within a variable's name.
func variableWord(name string) string {
	return strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(name))
}

// namedVariables lists the NAME of each variable that is called prefix, NAME and suffix.
func (f *finder) namedVariables(prefix, suffix string) (names []string) {
	for _, entry := range f.environ {
		name, value, _ := strings.Cut(entry, "=")
		name, starts := strings.CutPrefix(name, prefix)
		if name, ends := strings.CutSuffix(name, suffix); starts && ends && value != "" {
			names = append(names, name)
		}
	}
	return names
}
