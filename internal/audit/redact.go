package audit

import (
	"slices"
	"strings"
)

const redacted = "[redacted]"

// Redact hides the secret-looking values in a command line or a JSON text:
// whatever follows a secret-like name, a URL's password, a private key, and
// tokens with a well-known prefix. It errs towards hiding.
func Redact(line string) string {
	var out strings.Builder
	kept := 0
	for i := 0; i < len(line); {
		if !isWordByte(line[i]) {
			i++
			continue
		}
		end := i + countLeading(line[i:], isWordByte)
		from, to := secretNear(line, i, end)
		if from < to {
			out.WriteString(line[kept:from])
			out.WriteString(redacted)
			kept = to
		}
		i = max(end, kept)
	}
	if kept == 0 {
		return line
	}
	return out.String() + line[kept:]
}

// secretNear returns the extent of the secret that the word line[start:end] is, or is the name of. It is empty if there is none.
func secretNear(line string, start, end int) (from, to int) {
	word, rest := line[start:end], line[end:]
	switch {
	case looksLikeToken(word):
		return start, end + countLeading(rest, func(c byte) bool { return isWordByte(c) || c == '.' })
	case strings.HasPrefix(rest, "://"):
		return urlPassword(line, end+len("://"))
	case word == "-----BEGIN" && strings.Contains(rest[:min(len(rest), 32)], "PRIVATE KEY"):
		if body := strings.Index(rest, "-----END"); body >= 0 {
			return end, end + body
		}
		return end, len(line)
	case word == "-u" || word == "--user" || word == "--proxy-user":
		from, to = valueAfter(line, end, true)
		user, password, found := strings.Cut(line[from:to], ":")
		numericID := strings.Trim(password, "0123456789") == "" && strings.Trim(user, "0123456789") == "" // as in `docker run -u 1000:1000`
		if !found || numericID {
			return 0, 0
		}
		return to - len(password), to
	case strings.EqualFold(word, "bearer"):
		return valueAfter(line, end, true)
	case rest != "" && (word[0] == '-' || strings.IndexByte(`=:"\`, rest[0]) >= 0) && isSecretName(word):
		return valueAfter(line, end, word[0] == '-')
	}
	return 0, 0
}

// valueAfter finds the value in `=v`, `: v`, `": "v"` and, for a flag, ` v`.
func valueAfter(line string, at int, flag bool) (from, to int) {
	from = at + countLeading(line[at:], func(c byte) bool { return c == '"' || c == '\\' })
	if from == len(line) {
		return 0, 0
	}
	separator := line[from]
	if separator != '=' && separator != ':' && (separator != ' ' || !flag) {
		return 0, 0
	}
	from++
	if separator != '=' {
		from += countLeading(line[from:], func(c byte) bool { return c == ' ' })
	}
	if separator == ' ' && strings.HasPrefix(line[from:], "-") {
		return 0, 0
	}
	const wordEnds = " \t\n'\""
	stops := wordEnds
	before := strings.TrimRightFunc(line[:at], func(r rune) bool { return r < 0x80 && isWordByte(byte(r)) })
	if quotes := countLeading(line[from:], func(c byte) bool { return c == '"' || c == '\'' || c == '\\' }); quotes > 0 {
		// In `grep "password:" file`, the quote ends the name's own word.
		endsWord := from == at+1 && (from+quotes == len(line) || strings.IndexByte(" ;|", line[from+quotes]) >= 0)
		from += quotes
		stops = line[from-1 : from]
		if endsWord && strings.HasSuffix(before, stops) {
			return 0, 0
		}
	} else if separator == ':' {
		stops = "\n'\",}" // a header's value has spaces
	} else if separator == '=' && strings.HasSuffix(before, "'") && !opensScript(before) {
		stops = "'" // the whole argument is quoted
	}
	mayBeQuery := stops == wordEnds
	if len(stops) > 1 && endsOutsideQuotes(before) {
		stops += ";|&" // the next command is no secret
	}
	for to = from; to < len(line) && strings.IndexByte(stops, line[to]) < 0; to++ {
		if line[to] == '\\' && stops != "'" {
			to++
		} else if mayBeQuery && startsParameter(line[to:]) {
			break
		}
	}
	return from, from + len(strings.TrimRight(line[from:min(to, len(line))], " "))
}

// startsParameter reports whether rest begins with a query's `&name=` or a shell's `&&`. Any other & may be part of a password.
func startsParameter(rest string) bool {
	rest, ok := strings.CutPrefix(rest, "&")
	name := countLeading(rest, isWordByte)
	return ok && (strings.HasPrefix(rest, "&") || name > 0 && strings.HasPrefix(rest[name:], "="))
}

// endsOutsideQuotes reports whether before, read as a shell's command line, surely ends outside quotes.
// It does not parse here-documents, substitutions or comments, and returns false if there are any.
func endsOutsideQuotes(before string) bool {
	const limit = 2048 // each secret reads it again
	if len(before) > limit || strings.Contains(before, "<<") || strings.Contains(before, "$(") || strings.ContainsAny(before, "#`") {
		return false
	}
	for i := len(before) - 1; i >= 0; i-- {
		if before[i] == '\'' && opensScript(before[:i+1]) {
			parts := strings.Split(before[i+1:], `'\''`)
			if slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(part, "'") }) {
				return false // the script has ended
			}
			before = strings.Join(parts, "'")
			break
		}
	}
	var quote byte
	for i := 0; i < len(before); i++ {
		switch c := before[i]; {
		case c == '\\' && quote != '\'':
			i++
		case c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		}
	}
	return quote == 0
}

// opensScript reports whether before ends with the quote that opens a script, as in `sh -c '` or `eval '`.
// In a script, more commands can follow an assignment within the same quotes.
func opensScript(before string) bool {
	const maxOpening = 32
	words := strings.Fields(strings.TrimRight(before[max(len(before)-maxOpening, 0):], `'\`))
	if len(words) < 2 {
		return false
	}
	program, flag := words[len(words)-2], words[len(words)-1]
	return flag == "eval" || strings.HasSuffix(program, "sh") && flag[0] == '-' && strings.HasSuffix(flag, "c")
}

func urlPassword(line string, authority int) (from, to int) {
	rest := line[authority:]
	rest = rest[:countLeading(rest, func(c byte) bool { return strings.IndexByte("/ \t\n'\"", c) < 0 })]
	at := strings.LastIndexByte(rest, '@')
	if at < 0 {
		return 0, 0
	}
	const maxUserName = 20
	if colon := strings.IndexByte(rest[:at], ':'); colon >= 0 && colon <= maxUserName {
		return authority + colon + 1, authority + at
	}
	if at > maxUserName {
		return authority, authority + at
	}
	return 0, 0
}

func isSecretName(name string) bool {
	name = strings.ToLower(name)
	if slices.ContainsFunc([]string{"password", "passwd", "passphrase", "secret", "token", "apikey", "credentials", "authorization", "cookie"},
		func(ending string) bool { return strings.HasSuffix(name, ending) }) {
		return true
	}
	last := name[strings.LastIndexAny(name, "-_")+1:]
	if last == "key" {
		return len(strings.TrimLeft(name, "-")) > len(last)
	}
	return slices.Contains([]string{"pass", "auth", "pat", "sig", "signature"}, last)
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
