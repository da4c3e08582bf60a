package audit

import (
	"cmp"
	"slices"
	"strings"
)

const redacted = "[redacted]"

// maxNesting bounds how many layers of quoting are taken off, and so the work for one line.
const maxNesting = 8

// An extent is the bytes from one offset up to another.
type extent struct{ from, to int }

// Redact hides the secret-looking values in a command line or a JSON text:
// whatever follows a secret-like name or a program's password flag, a URL's password,
// a private key, and tokens with a well-known prefix. It errs towards hiding.
//
// Only the quoting tells where a secret ends. So the line is split into arguments as a shell
// would split it, each argument is searched without its quotes, and so is a script in an argument.
func Redact(line string) string {
	secrets := append(secretsByShape(line), secretsInScript(line, 0)...)
	slices.SortFunc(secrets, func(a, b extent) int { return cmp.Compare(a.from, b.from) })
	var out strings.Builder
	kept := 0
	for _, secret := range secrets {
		if secret.from >= secret.to {
			continue
		}
		if secret.from > kept || kept == 0 {
			out.WriteString(line[kept:secret.from])
			out.WriteString(redacted)
		}
		kept = max(kept, secret.to)
	}
	if kept == 0 {
		return line
	}
	return out.String() + line[kept:]
}

func secretsInScript(script string, depth int) (secrets []extent) {
	for _, command := range splitScript(script) {
		var flags flagReader
		for _, arg := range command {
			found, role := flags.next(arg)
			for _, secret := range append(secretsInArgument(arg.text, role, depth), found) {
				if secret.from < secret.to {
					secrets = append(secrets, arg.inSource(secret))
				}
			}
		}
	}
	return secrets
}

func secretsInArgument(text string, role role, depth int) []extent {
	if role == roleSecret {
		return []extent{{0, len(text)}}
	}
	canNest := depth < maxNesting
	if canNest && (role == roleScript || startsJSON(text)) {
		return secretsInScript(text, depth+1)
	}
	secrets := secretsByName(text, role != roleProse)
	// Any argument may be a script for a program that is not known to run one, as for ssh.
	if canNest && strings.ContainsAny(text, " \t\n") {
		secrets = append(secrets, secretsInScript(text, depth+1)...)
	}
	return secrets
}

// secretsByShape finds the tokens and private keys, which look the same under any quoting.
func secretsByShape(line string) (secrets []extent) {
	for start, end := nextName(line, 0); start < end; start, end = nextName(line, end) {
		if start > 0 && line[start-1] == '\\' && strings.IndexByte("nrt", line[start]) >= 0 {
			start++
		}
		name, rest := line[start:end], line[end:]
		switch {
		case looksLikeToken(name):
			end += countLeading(rest, func(c byte) bool { return isWordByte(c) || strings.IndexByte(".+/=~", c) >= 0 })
			secrets = append(secrets, extent{start, end})
		case strings.HasSuffix(name, "-----BEGIN") && strings.Contains(rest[:min(len(rest), 32)], "PRIVATE KEY"):
			body, _, _ := strings.Cut(rest, "-----END")
			secrets = append(secrets, extent{end, end + len(body)})
			end += len(body)
		}
	}
	return secrets
}

func isSecretName(name string) bool {
	if name == "PWD" || strings.HasPrefix(name, "--no-") {
		return false
	}
	name = strings.ToLower(name)
	if slices.ContainsFunc([]string{
		"password", "passwd", "passphrase", "secret", "token", "apikey", "credentials", "authorization", "cookie",
		"accesskey", "secretkey", "privatekey", "storepass", "keypass", "requirepass", "sshpass",
	}, func(ending string) bool { return strings.HasSuffix(name, ending) }) {
		return true
	}
	last := name[strings.LastIndexAny(name, "-_")+1:]
	if last == "key" {
		return len(strings.TrimLeft(name, "-")) > len(last)
	}
	return slices.Contains([]string{"pass", "pwd", "auth", "pat", "sig", "signature"}, last)
}

func looksLikeToken(word string) bool {
	const minTokenLength = 20
	if len(word) == 40 && strings.HasPrefix(word, "npm_") && !strings.Contains(word[4:], "_") {
		return true // a token, unlike a variable such as npm_config_cache
	}
	return len(word) >= minTokenLength && slices.ContainsFunc([]string{
		"sk-", "sk_live_", "sk_test_", "rk_live_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-",
		"xoxb-", "xoxp-", "xoxa-", "xapp-", "AKIA", "ASIA", "AIza", "pypi-Ag", "hf_", "eyJ",
	}, func(prefix string) bool { return strings.HasPrefix(word, prefix) })
}

// nextName returns the first run of word bytes at or after from. It is empty if there is none.
func nextName(text string, from int) (start, end int) {
	start = from + countLeading(text[from:], func(c byte) bool { return !isWordByte(c) })
	return start, start + countLeading(text[start:], isWordByte)
}

// lastName returns the run of word bytes that text ends with.
func lastName(text string) string {
	start := len(text)
	for start > 0 && isWordByte(text[start-1]) {
		start--
	}
	return text[start:]
}

func isWordByte(c byte) bool {
	return c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '_' || c == '-'
}

// countLeading counts the leading bytes of s that pass.
func countLeading(s string, pass func(byte) bool) int {
	for i := range len(s) {
		if !pass(s[i]) {
			return i
		}
	}
	return len(s)
}

// skipAny returns the offset of the first byte at or after from that is not one of chars.
func skipAny(text string, from int, chars string) int {
	return len(text) - len(strings.TrimLeft(text[from:], chars))
}

// skipTo returns the offset of the first of chars at or after from, or the length of text.
func skipTo(text string, from int, chars string) int {
	if i := strings.IndexAny(text[from:], chars); i >= 0 {
		return from + i
	}
	return len(text)
}

func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }
