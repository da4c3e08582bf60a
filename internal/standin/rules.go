package standin

import (
	"slices"
	"strings"
)

// rule returns the secret parts of a value, in order.
type rule func(value string) []part

// part is a stretch of a name or value that one placeholder stands for.
type part struct {
	span
	role  string // keeps a part's placeholder the same when other parts come and go
	shape shape
}

func shift(parts []part, by int) []part {
	for i := range parts {
		parts[i].start += by
		parts[i].end += by
	}
	return parts
}

func whole(value string) []part { return []part{{span: span{0, len(value)}}} }

func wholeAs(s shape) rule {
	return func(value string) []part { return []part{{span: span{0, len(value)}, shape: s}} }
}

func wholeUnless(harmless bool, value string) []part {
	if harmless {
		return nil
	}
	return whole(value)
}

// setting is the rule for a documented preference. It still refuses what no preference looks like:
// a line that was appended to a file without a final newline becomes a part of the last value.
func setting(value string) []part {
	if strings.Contains(value, "://") {
		return registryURL(value)
	}
	colon := strings.Index(strings.TrimPrefix(value, "npm:"), ":")
	hasPassword := colon >= 0 && strings.Contains(value[colon:], "@")
	return wholeUnless(!strings.ContainsAny(value, "=\r\n") && !hasPassword && !looksRandom(value), value)
}

// userName is the rule for a user's name, which some services replace with a token.
func userName(value string) []part {
	return wholeUnless(only(value, nameBytes+`@+\`) && isWordy(value), value)
}

// each applies a rule to the items of a list. If an item is all secret, the list is not understood.
func each(item rule) rule {
	return func(value string) (parts []part) {
		for pos := skip(value, 0, whitespace); pos < len(value); {
			end := until(value, pos, whitespace)
			found := item(value[pos:end])
			if value[end-1] == ':' || len(found) == 1 && found[0].span == (span{0, end - pos}) {
				return whole(value)
			}
			parts = append(parts, shift(found, pos)...)
			pos = skip(value, end, whitespace)
		}
		return parts
	}
}

const (
	booleans   = "true false yes no on off 0 1 null none enabled disabled"
	switches   = "use is has enable disable allow require skip always no show with"
	quantities = `port timeout ttl size length limit max min count interval delay age expiry expires expiration lifetime
		duration retries attempts workers threads concurrency rounds bytes ms millis seconds secs minutes hours days`
)

// unknown is the rule for a key that is on no list. Only its name tells how careful to be.
func unknown(name string) rule {
	return func(value string) []part {
		all, last := words(name), lastWord(name)
		isQuantity := listed(quantities, last) || last == "in" && slices.Contains(all, "expires")
		switch {
		case listed(booleans, strings.ToLower(value)):
			isSwitch := last == "auth" || slices.ContainsFunc(all, func(word string) bool { return listed(switches, word) })
			return wholeUnless(isSwitch || !isSecretWord(last), value)
		case isQuantity && isAmount(value, 13), !namesSecret(name) && isAmount(value, 5):
			return nil
		case schemeEnd(value) > 0 && !isSecretWord(last):
			return serviceURL(name, value)
		}
		return whole(value)
	}
}

// isAmount reports whether value is a number of at most so many digits, with or without a unit.
func isAmount(value string, maxDigits int) bool {
	value = strings.TrimPrefix(value, "-")
	end := skip(value, 0, decimals+".")
	number, unit := strings.Replace(value[:end], ".", "", 1), strings.ToLower(value[end:])
	return only(number, decimals) && len(number) <= maxDigits && (unit == "" || listed("ms s m h d w y k g kb mb gb %", unit))
}

// referenceEnd returns the end of the ${NAME} that starts at pos, or pos.
func referenceEnd(text string, pos int) int {
	if !strings.HasPrefix(text[pos:], "${") {
		return pos
	}
	nameEnd := skip(text, pos+2, alphanumeric+"_.")
	end := skip(text, nameEnd, "?:-")
	if nameEnd == pos+2 || !at(text, end, "}") || looksRandom(text[pos:nameEnd]) {
		return pos
	}
	return end + 1
}

// onlyReferences reports whether text is references to variables, with at most separators between them.
func onlyReferences(text string) bool {
	for pos := 0; ; {
		end := referenceEnd(text, pos)
		if end == pos {
			return false
		}
		pos = skip(text, end, "/:@")
		if pos == len(text) {
			return true
		}
	}
}

// fallbackOfReference finds the fallback in a value that is ${NAME:-fallback} or ${NAME-fallback}.
func fallbackOfReference(value string) (span, bool) {
	head, _, found := strings.Cut(value, "-")
	fallback := span{len(head) + 1, len(value) - 1}
	return fallback, found && referenceEnd(head+"}", 0) == len(head)+1 &&
		fallback.start < fallback.end && until(value, 0, "}") == fallback.end
}

// secretsInName is the rule for keys, some of which are registries' addresses.
func secretsInName(name string) []part {
	switch {
	case strings.HasPrefix(name, "//") || schemeEnd(name) > 0:
		address, _ := splitScopedKey(name)
		return registryURL(address)
	case isHost(name):
		return nil
	case strings.Contains(name, "/") && isHost(name[:until(name, 0, "/")]):
		return registryURL(name)
	}
	colon := strings.Index(name, ":")
	hasPassword := colon >= 0 && strings.Contains(name[colon:], "@") && !strings.Contains(name[:colon], "@")
	return wholeUnless(!looksRandom(name) && !hasPassword, name)
}

// splitScopedKey splits a key that npm ties to a registry or scope, such as //host/:_authToken.
func splitScopedKey(name string) (scope, key string) {
	i := strings.LastIndex(name, ":")
	if i < 0 || !only(name[i+1:], lowers+uppers+"_-") || looksRandom(name[i+1:]) {
		return name, name
	}
	return name[:i], name[i+1:]
}
