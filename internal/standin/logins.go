package standin

import (
	"regexp"
	"strings"
	"sync"
)

// These verbatim formats are for settings that seldom have a secret.
const (
	// URLs is any text in which only the logins of URLs are secret, such as uv.toml.
	// The path of each is the URL's scheme and host, and then RoleName or RolePassword.
	URLs Format = "urls"
	// CargoConfig also hides each token, whose path is "token".
	CargoConfig Format = "cargo-config"
)

// The roles of the two halves of a login. A token that stands alone in the name's place is a password.
const (
	RoleName     = "name"
	RolePassword = "password"
)

var (
	urlWithLogin = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`([A-Za-z]+://)([^\s"'/:]*)(?::([^\s"'/]*))?@([\w.:\[\]-]+)`)
	})
	tomlToken = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`\b(?:token|secret-key)["']?\s*=\s*(?:"+([^"\r\n]+)|'+([^'\r\n]+))`)
	})
)

// locateLogins goes by the text alone, so it also finds what is in comments, and in a file that does not parse.
func locateLogins(text string, withTokens bool) (found []located) {
	pos := 0
	if withTokens {
		for _, match := range tomlToken().FindAllStringSubmatchIndex(text, -1) {
			token := span{max(match[2], match[4]), match[1]}
			found = append(append(found, loginsIn(text, span{pos, token.start})...), located{token, []string{"token"}})
			pos = token.end
		}
	}
	return append(found, loginsIn(text, span{pos, len(text)})...)
}

// loginsIn finds the logins of the URLs in a part of text.
func loginsIn(text string, within span) (found []located) {
	for _, match := range urlWithLogin().FindAllStringSubmatchIndex(within.of(text), -1) {
		group := func(n int) span { return span{within.start + max(match[2*n], 0), within.start + max(match[2*n+1], 0)} }
		add := func(place span, role string) {
			if value := place.of(text); value != "" && !strings.HasPrefix(value, "$") {
				found = append(found, located{place, []string{group(1).of(text) + group(4).of(text), role}})
			}
		}
		name, password := group(2), group(3)
		switch {
		case userName(name.of(text)) == nil:
		case password.start == password.end:
			add(name, RolePassword)
		default:
			add(name, RoleName)
		}
		add(password, RolePassword)
	}
	return found
}
