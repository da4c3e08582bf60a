package intercept

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
)

// secrets returns the present secrets of the request's host and port.
func (x *exchange) secrets() (secrets []Secret) {
	for _, source := range x.config.Sources {
		for _, secret := range source.Secrets() {
			if secret.Value != "" && secret.Scope.Reaches(x.peer.Host, x.peer.Port) {
				secrets = append(secrets, secret)
			}
		}
	}
	return secrets
}

// guard joins the guards of the request's host and port, and reports whether there is one.
func (x *exchange) guard() (joined Guard, found bool) {
	for _, guard := range x.config.Guards {
		if guard.Scope.Reaches(x.peer.Host, x.peer.Port) {
			joined.Strict, joined.Off, found = joined.Strict || guard.Strict, joined.Off || guard.Off, true
			joined.HandOverFlag = cmp.Or(joined.HandOverFlag, guard.HandOverFlag)
			joined.Public = append(joined.Public, guard.Public...)
			if guard.Refresh != nil {
				joined.Refresh = guard.Refresh
			}
		}
	}
	return joined, found
}

// swap refuses any credential that is not the session's own, and then puts the real values into the headers.
func (x *exchange) swap() *Refusal {
	secrets := x.secrets()
	if guard, isGuarded := x.guard(); (isGuarded || len(secrets) > 0) && !guard.Off {
		refusal := x.refuseOthers(secrets, guard)
		if refusal != nil && guard.Refresh != nil {
			guard.Refresh()
			secrets = x.secrets()
			refusal = x.refuseOthers(secrets, guard)
		}
		if refusal != nil {
			return refusal
		}
	}
	for _, values := range x.request.Header {
		for i, value := range values {
			swapped, refusal := x.swapHeader(value, secrets)
			if refusal != nil {
				return refusal
			}
			values[i] = swapped
		}
	}
	return nil
}

func (x *exchange) swapHeader(value string, secrets []Secret) (string, *Refusal) {
	swapped, refusal := x.swapText(value, secrets)
	pair, isBasic := decodeBasic(value)
	if !isBasic || swapped != value || refusal != nil {
		return swapped, refusal
	}
	if swapped, refusal = x.swapText(pair, secrets); swapped == pair || refusal != nil {
		return value, refusal
	}
	scheme, shown, _ := strings.Cut(value, " ")
	encoded := base64.StdEncoding.EncodeToString([]byte(swapped))
	x.sent = slices.Insert(x.sent, 0, replacement{real: encoded, shown: strings.TrimSpace(shown)})
	return scheme + " " + encoded, nil
}

func (x *exchange) swapText(text string, secrets []Secret) (string, *Refusal) {
	var refusal *Refusal
	var pairs []string
	for _, secret := range secrets {
		shown := placeholderIn(text, secret)
		switch {
		case shown == "":
		case !secret.Scope.Covers(x.peer.Host, x.peer.Port, x.asked):
			refusal = &Refusal{Reason: secret.Name + " goes only to " + secret.Scope.String(), Flag: secret.WiderFlag}
		default:
			pairs = append(pairs, shown, secret.Value)
			x.sent = append(x.sent, secret.replacement(shown))
		}
	}
	// One placeholder may have been given for several uses.
	if pairs == nil {
		return text, refusal
	}
	return strings.NewReplacer(pairs...).Replace(text), nil
}

// placeholderIn returns the form of a secret's placeholder that text has, or "". A program may still have the form of an earlier value.
func placeholderIn(text string, secret Secret) string {
	if _, after, found := strings.Cut(text, secret.Placeholder); found {
		// That of a longer value goes on with more digits.
		return secret.Placeholder + after[:len(after)-len(strings.TrimLeft(after, "0123456789abcdef"))]
	}
	if identity := standin.IdentityOf(secret.Placeholder); identity != "" && strings.Contains(text, identity) {
		for word := range strings.FieldsFuncSeq(text, separatesWords) {
			if standin.IdentityOf(word) == identity {
				return word
			}
		}
	}
	return ""
}

func separatesWords(r rune) bool { return strings.ContainsRune(" \t,;:=\"'", r) }

func decodeBasic(value string) (pair string, ok bool) {
	scheme, encoded, _ := strings.Cut(value, " ")
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(encoded), "="))
	return string(decoded), err == nil && strings.EqualFold(scheme, "Basic")
}

// refuseOthers keeps a host that the sandbox may use from being a way out, under somebody else's account.
func (x *exchange) refuseOthers(secrets []Secret, guard Guard) *Refusal {
	for place, value := range credentialsIn(x.request) {
		switch {
		case x.gate.issued.has(x.peer.Host, value) || slices.Contains(guard.Public, withoutScheme(value)):
		case place == inQuery && standin.HasPlaceholder([]byte(value)):
			return &Refusal{Reason: "a placeholder works only in a header, and not in the query"}
		case !isOwn(value, secrets, guard.Strict):
			reason := "it has a credential that is not this session's, in " + place
			if pair, _ := decodeBasic(value); standin.HasPlaceholder([]byte(value + " " + pair)) {
				reason = "it has a placeholder that is not for this host or this session, in " + place
			}
			return &Refusal{Reason: reason, Flag: guard.HandOverFlag, Alert: true}
		}
	}
	return nil
}

const inQuery = "the query"

// credentialsIn yields what a server could take for a credential, and where the request has it.
func credentialsIn(r *http.Request) func(yield func(place, value string) bool) {
	var found [][2]string
	for name, values := range r.Header {
		for _, value := range values {
			switch {
			case name == "Cookie":
				for cookie := range strings.SplitSeq(value, ";") {
					_, content, _ := strings.Cut(cookie, "=")
					found = append(found, [2]string{"a cookie", content})
				}
			case name == "Sec-Websocket-Protocol" && strings.Contains(squash(value), "apikey"), NamesCredential(name):
				found = append(found, [2]string{"the header " + name, value})
			}
		}
	}
	for name, value := range queryParameters(r.URL) {
		// Google's APIs take a key as `key`. Elsewhere that word names any kind of thing, so the value has to look the part.
		if NamesCredential(name) || squash(name) == "key" && (policy.LooksLikeToken(value) || standin.HasPlaceholder([]byte(value))) {
			found = append(found, [2]string{inQuery, value})
		}
	}
	return func(yield func(place, value string) bool) {
		for _, credential := range found {
			if value := strings.TrimSpace(credential[1]); withoutScheme(value) != "" && !yield(credential[0], value) {
				return
			}
		}
	}
}

// NamesCredential reports whether a header or a parameter of this name counts as a credential.
func NamesCredential(name string) bool {
	name = squash(name)
	return slices.ContainsFunc([]string{
		"authorization", "apikey", "apitoken", "authkey", "authtoken", "oauthtoken", "accesstoken", "bearertoken", "privatetoken", "secretkey",
	}, func(ending string) bool { return strings.HasSuffix(name, ending) })
}

// withoutScheme takes a word such as Bearer off the front of a header's value.
func withoutScheme(value string) string {
	first, rest, _ := strings.Cut(value, " ")
	if slices.Contains([]string{"bearer", "basic", "token", "key", "apikey", "oauth"}, squash(first)) {
		return strings.TrimSpace(rest)
	}
	return value
}

// isOwn reports whether a credential is one of the secrets, with nothing beside it that could be another.
// The real value counts too, since the sandbox has that after a login in which the user has typed it.
func isOwn(value string, secrets []Secret, strict bool) bool {
	withoutOwn := func(text string) string {
		for _, secret := range secrets {
			if shown := placeholderIn(text, secret); shown != "" {
				text = strings.ReplaceAll(text, shown, "")
			}
		}
		return text
	}
	whole := withoutScheme(value)
	if slices.ContainsFunc(secrets, func(secret Secret) bool { return secret.Value == whole }) {
		return true
	}
	rest := withoutOwn(whole)
	if pair, isBasic := decodeBasic(value); isBasic && rest == whole {
		whole, rest = pair, withoutOwn(pair)
	}
	words := strings.FieldsFunc(rest, separatesWords)
	return rest != whole && (len(words) == 0 || !strict && !slices.ContainsFunc(words, policy.LooksLikeToken))
}
