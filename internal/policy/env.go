package policy

import (
	"io/fs"
	"os"
	"slices"
	"strings"
	"unicode"
)

// EnvMode is how the environment is filtered.
type EnvMode string

// The values of the `env` key.
const (
	EnvPassthrough EnvMode = "passthrough"
	EnvScrub       EnvMode = "scrub"
	EnvAllowlist   EnvMode = "allowlist"
)

// Env is the merged `env` key. Its lists hold names, which may use wildcards.
type Env struct {
	Mode      EnvMode  `json:"mode"`
	Allowlist []string `json:"allowlist,omitempty"`
	Allow     []string `json:"allow,omitempty"` // kept by a scrub
	Deny      []string `json:"deny,omitempty"`  // dropped in every mode
	// Credentials are the catalogue's variables, dropped in every mode.
	Credentials []string `json:"-"`
}

// A variable is one entry of an environment that is being filtered.
type variable struct {
	entry, name, value string
	dropped            bool
	shortened          bool // a part of the value was taken out
}

func (v *variable) rewrite(name, value string) {
	v.entry, v.name, v.value = name+"="+value, name, value
}

type variables []*variable

func (vars variables) find(name string) *variable {
	if i := slices.IndexFunc(vars, func(v *variable) bool { return v.name == name }); i >= 0 {
		return vars[i]
	}
	return nil
}

// Environ filters a list of NAME=value. It returns the entries that are kept, and the names
// of the others for people to read. Variables that only work together are dropped together.
func (p *Policy) Environ(env []string) (kept, dropped []string) {
	vars := make(variables, len(env))
	for i, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		vars[i] = &variable{entry: entry, name: name, value: value, dropped: !p.Env.keeps(name, value) && !p.namesGrantedSocket(name, value)}
		p.Env.filterGitList(vars[i])
	}
	p.Env.filterGitPairs(vars)
	p.Env.dropCompanions(vars)
	kept = make([]string, 0, len(env))
	for _, v := range vars {
		switch {
		case v.dropped:
			dropped = append(dropped, v.name)
		case v.shortened:
			kept, dropped = append(kept, v.entry), append(dropped, "part of "+v.name)
		default:
			kept = append(kept, v.entry)
		}
	}
	return kept, dropped
}

// dropCompanions drops the variables that are an error without one that is dropped.
// Tools start with no credentials, but refuse half of them.
func (e Env) dropCompanions(vars variables) {
	var orphans []string
	for _, v := range vars {
		switch {
		case !v.dropped:
		case v.name == "AWS_ACCESS_KEY_ID" || v.name == "AWS_SECRET_ACCESS_KEY":
			orphans = append(orphans, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
		default:
			// A certificate is also of use alone, so one that the policy asks for by its full name stays.
			orphans = append(orphans, slices.DeleteFunc(certificatesOf(v.name), func(name string) bool {
				return slices.Contains(e.Allow, name) || slices.Contains(e.Allowlist, name)
			})...)
		}
	}
	for _, v := range vars {
		v.dropped = v.dropped || slices.Contains(orphans, v.name)
	}
}

// certificatesOf returns the names that a TLS key's certificate may have, such as GIT_SSL_CERT for GIT_SSL_KEY.
func certificatesOf(key string) []string {
	for _, ending := range [...]string{"", "_FILE", "_PATH"} {
		if stem, ok := strings.CutSuffix(key, "_KEY"+ending); ok {
			return []string{stem + "_CERT" + ending, stem + "_CERTIFICATE" + ending}
		}
	}
	return nil
}

// namesGrantedSocket reports whether a credential variable such as SSH_AUTH_SOCK names a socket that a rule grants.
// Such a variable is kept: otherwise the user would have to allow its credential type, which exposes the key files too.
func (p *Policy) namesGrantedSocket(name, value string) bool {
	isCredentialPath := slices.Contains(p.Env.Credentials, name) && strings.HasPrefix(value, "/")
	excluded := matchesAnyName(p.Env.Deny, name) || p.Env.Mode == EnvAllowlist && !matchesAnyName(p.Env.Allowlist, name)
	if !isCredentialPath || excluded {
		return false
	}
	if info, err := os.Stat(value); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	verdict := p.Decide(OpConnect, Target{Path: Resolve(value)})
	return verdict.Verb == VerbSocket && verdict.Decision == Allowed
}

// Denies reports whether the policy takes a variable away by name.
func (e Env) Denies(name string) bool { return matchesAnyName(e.Deny, name) }

func (e Env) keeps(name, value string) bool {
	switch {
	case matchesAnyName(e.Deny, name) || slices.Contains(e.Credentials, name):
		return false
	case e.Mode == EnvPassthrough:
		return true
	case e.Mode == EnvAllowlist:
		return matchesAnyName(e.Allowlist, name)
	}
	// Git's list is scrubbed setting by setting.
	return !e.scrubs(name) || name == gitListVariable || !secretVariable(name, value)
}

// scrubs reports whether the variable of this name is examined for secrets.
func (e Env) scrubs(name string) bool {
	return e.Mode != EnvPassthrough && e.Mode != EnvAllowlist && !matchesAnyName(e.Allow, name)
}

func matchesAnyName(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return matcher{}.matchName(pattern, name) })
}

func secretVariable(name, value string) bool {
	return secretValue(value) || secretName(name) && !isSwitch(name, value)
}

// isSwitch reports whether a variable only says how a secret is used. A boolean always does.
// A number or a word does if the name ends by saying so: TOKEN_TTL_MS=500, but not DB_PASSWORD=500.
func isSwitch(name, value string) bool {
	const longestNumber, longestWord = 12, 24
	value = strings.ToLower(value)
	switch value {
	case "", "0", "1", "true", "false", "yes", "no", "on", "off", "none":
		return true
	}
	switch strings.ToUpper(name[strings.LastIndexByte(name, '_')+1:]) {
	case "MS", "SECONDS", "SECS", "MINUTES", "HOURS", "DAYS", "TTL", "TIMEOUT", "INTERVAL", "EXPIRY", "LIFETIME",
		"LIMIT", "BUDGET", "COUNT", "LENGTH", "SIZE", "BITS", "ROUNDS", "RETRIES", "PORT":
		return len(value) <= longestNumber && strings.Trim(strings.TrimRight(value, "smhd"), "0123456789.") == ""
	case "TYPE", "MODE", "METHOD", "SCHEME", "PREFERENCE", "PROVIDER", "BACKEND", "ALGORITHM", "CHECKING":
		return len(value) <= longestWord && strings.Trim(value, "abcdefghijklmnopqrstuvwxyz0123456789-_,") == ""
	}
	return false
}

// secretName looks at whole words, so that GIT_AUTHOR_NAME and
// TOKENIZERS_PARALLELISM are ordinary.
func secretName(name string) bool {
	if name == "PWD" || strings.HasPrefix(name, gitKeyPrefix) {
		return false
	}
	for word := range strings.FieldsFuncSeq(strings.ToUpper(name), func(r rune) bool { return !unicode.IsLetter(r) }) {
		switch word {
		case "KEY", "KEYS", "PASS", "PWD", "PAT", "AUTH", "AUTHORIZATION", "CREDS", "BEARER", "JWT", "COOKIE", "DSN":
			return true
		}
		for _, ending := range [...]string{
			"TOKEN", "SECRET", "SECRETS", "PASSWORD", "PASSWORDS", "PASSWD", "PASSPHRASE", "CREDENTIAL", "CREDENTIALS",
			"APIKEY", "ACCESSKEY", "SECRETKEY", "PRIVATEKEY",
		} {
			if strings.HasSuffix(word, ending) {
				return true
			}
		}
	}
	return false
}

func secretValue(value string) bool {
	if strings.Contains(value, "PRIVATE KEY-----") || hasURLPassword(value) {
		return true
	}
	for word := range strings.FieldsFuncSeq(value, func(r rune) bool { return strings.ContainsRune(" \t\n\"'=,:;@", r) }) {
		if LooksLikeToken(word) {
			return true
		}
	}
	return false
}

// hasURLPassword also counts a token that stands in the user's place.
func hasURLPassword(value string) bool {
	const longestUser = 31
	for {
		_, rest, ok := strings.Cut(value, "://")
		if !ok {
			return false
		}
		authority, _, _ := strings.Cut(rest, "/")
		if at := strings.LastIndexByte(authority, '@'); at >= 0 {
			user := strings.TrimSuffix(authority[:at], ":")
			isToken := LooksLikeToken(user) || len(user) > longestUser && !strings.ContainsAny(user, ". ")
			if isToken || strings.Contains(user, ":") {
				return true
			}
		}
		value = rest
	}
}

// LooksLikeToken reports whether a word starts as the keys of a well-known service do.
func LooksLikeToken(word string) bool {
	const shortestToken = 20
	if len(word) < shortestToken || strings.Contains(word, "/") {
		return false
	}
	for _, prefix := range [...]string{
		"sk-", "sk_live_", "sk_test_", "rk_live_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-",
		"xoxb-", "xoxp-", "xoxa-", "xoxs-", "xapp-", "AKIA", "ASIA", "AIza", "ya29.", "pypi-", "dop_v1_", "AGE-SECRET-KEY-",
	} {
		if strings.HasPrefix(word, prefix) {
			return true
		}
	}
	if prefix, random, _ := strings.Cut(word, "_"); prefix == "npm" || prefix == "hf" {
		return len(random) >= 30 && !strings.Contains(random, "_")
	}
	return strings.HasPrefix(word, "eyJ") && strings.Count(word, ".") == 2 // a JSON web token
}
