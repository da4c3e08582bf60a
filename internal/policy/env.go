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

// Environ filters a list of NAME=value. It returns the entries that are kept
// and the names of the others.
func (p *Policy) Environ(env []string) (kept, dropped []string) {
	kept = make([]string, 0, len(env))
	for _, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); p.Env.keeps(name, value) || p.namesGrantedSocket(name, value) {
			kept = append(kept, entry)
		} else {
			dropped = append(dropped, name)
		}
	}
	return kept, dropped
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

func (e Env) keeps(name, value string) bool {
	switch {
	case matchesAnyName(e.Deny, name) || slices.Contains(e.Credentials, name):
		return false
	case e.Mode == EnvPassthrough:
		return true
	case e.Mode == EnvAllowlist:
		return matchesAnyName(e.Allowlist, name)
	}
	return matchesAnyName(e.Allow, name) || !secretName(name) && !secretValue(value)
}

func matchesAnyName(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return matcher{}.matchName(pattern, name) })
}

// secretName looks at whole words, so that GIT_AUTHOR_NAME and
// TOKENIZERS_PARALLELISM are ordinary.
func secretName(name string) bool {
	// Git fails if one of a numbered pair is missing; the values are still examined.
	if name == "PWD" || strings.HasPrefix(name, "GIT_CONFIG_KEY_") {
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
		if looksLikeToken(word) {
			return true
		}
	}
	return false
}

func hasURLPassword(value string) bool {
	for {
		_, rest, ok := strings.Cut(value, "://")
		if !ok {
			return false
		}
		authority, _, _ := strings.Cut(rest, "/")
		if user, _, ok := strings.Cut(authority, "@"); ok && strings.Contains(strings.TrimSuffix(user, ":"), ":") {
			return true
		}
		value = rest
	}
}

func looksLikeToken(word string) bool {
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
