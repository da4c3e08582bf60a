package standin

import (
	"slices"
	"strings"
)

const (
	lowers       = "abcdefghijklmnopqrstuvwxyz"
	uppers       = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	decimals     = "0123456789"
	alphanumeric = lowers + uppers + decimals
	nameBytes    = alphanumeric + "_.-"
)

// only reports whether text is not empty, and has no byte outside set.
func only(text, set string) bool { return text != "" && skip(text, 0, set) == len(text) }

// listed reports whether word is in a list that white space separates. The lists are constants, and
// not maps, so that they cost nothing at start-up.
func listed(list, word string) bool {
	return word != "" && !strings.ContainsAny(word, whitespace) && hasDelimited(list, word, func(pos int) bool {
		return pos < 0 || pos == len(list) || at(list, pos, whitespace)
	})
}

// hasDelimited reports whether text has word with a delimiter at the positions before and after it.
func hasDelimited(text, word string, isDelimiter func(pos int) bool) bool {
	for pos := 0; pos < len(text); pos++ {
		i := strings.Index(text[pos:], word)
		if i < 0 {
			break
		}
		pos += i
		if isDelimiter(pos-1) && isDelimiter(pos+len(word)) {
			return true
		}
	}
	return false
}

// runs returns the stretches of letters and digits in text.
func runs(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return !strings.ContainsRune(alphanumeric, r) })
}

// pieces splits a run where the case changes or digits start or end: "useHTTPProxy2" has four.
func pieces(run string) (all []string) {
	for pos := 0; pos < len(run); {
		end := skip(run, pos, decimals)
		if end == pos {
			end = skip(run, pos, uppers)
			if end <= pos+1 {
				end = skip(run, end, lowers)
			} else if at(run, end, lowers) {
				end--
			}
		}
		all = append(all, run[pos:end])
		pos = end
	}
	return all
}

// words returns the pieces of a name in lower case.
func words(name string) (all []string) {
	for _, run := range runs(name) {
		for _, piece := range pieces(run) {
			all = append(all, strings.ToLower(piece))
		}
	}
	return all
}

func lastWord(name string) string {
	all := slices.DeleteFunc(words(name), func(word string) bool { return only(word, decimals) })
	if len(all) == 0 {
		return ""
	}
	return all[len(all)-1]
}

// squash gives one spelling to store-dir, store_dir and storeDir.
func squash(name string) string { return strings.ToLower(strings.Join(runs(name), "")) }

func hasBothCases(text string) bool {
	return strings.ContainsAny(text, lowers) && strings.ContainsAny(text, uppers)
}

// isPronounceable reports whether a piece could be a word, or a few words run together.
func isPronounceable(piece string) bool {
	vowels, consonantsInRow := 0, 0
	for _, letter := range strings.ToLower(piece) {
		consonantsInRow++
		if strings.ContainsRune("aeiouy", letter) {
			vowels++
			consonantsInRow = 0
		}
		if consonantsInRow > 4 {
			return false
		}
	}
	return len(piece) >= 3 && len(piece) <= 24 && vowels*5 >= len(piece)
}

// isWordy reports whether text reads like something that a person named. It is the strict test,
// for places where tokens are known to turn up.
func isWordy(text string) bool {
	coded := 0
	for _, run := range runs(text) {
		odd, oddSize := 0, 0
		all, mixedCase := pieces(run), hasBothCases(run)
		for _, piece := range all {
			if !isPronounceable(piece) || mixedCase && only(piece, uppers) {
				odd++
				oddSize += len(piece)
			}
		}
		hasDigit := strings.ContainsAny(run, decimals)
		if hasDigit && len(all) > 1 || mixedCase && odd > 0 {
			coded++
		}
		switch {
		case len(run) <= 3, len(run) <= 8 && len(all) <= 2 && !mixedCase:
		case len(run) > 40, odd > 2, oddSize > 4, len(run) >= 8 && oddSize*3 > len(run):
			return false
		case len(run) >= 12 && hasDigit && (len(run) > 14 || len(all) > 2):
			return false
		}
	}
	return coded <= 2
}

// looksRandom reports whether text has a stretch that a machine must have made up. It is the lax
// test, for places where tokens are not expected.
func looksRandom(text string) bool {
	return slices.ContainsFunc(runs(text), func(run string) bool {
		all := pieces(run)
		switch {
		case len(run) < 12 || isWordy(run):
			return false
		case len(all) == 1:
			return len(run) > 30
		}
		return len(all) >= 5 && len(run) < 4*len(all) || len(run) > 64
	})
}

// couldBeEmptyKey reports whether a name that has an equals sign and no value is a key, and not the
// last line of something in base64.
func couldBeEmptyKey(name string) bool {
	if hasBothCases(name) {
		return isWordy(name)
	}
	return !looksRandom(name)
}

const (
	secretStems = "pass pwd secret token credential private apikey"
	secretWords = `key keys pin pw psk otp totp mfa code codes cvv cvc ssn iban card account auth authorization
		cred creds salt pepper seed nonce hmac signature signing bearer cookie session license licence jwt`
)

// namesSecret reports whether any part of a name speaks of a secret.
func namesSecret(name string) bool { return slices.ContainsFunc(words(name), isSecretWord) }

func isSecretWord(word string) bool {
	for stem := range strings.FieldsSeq(secretStems) {
		if strings.Contains(word, stem) {
			return true
		}
	}
	return listed(secretWords, word) || strings.HasSuffix(word, "key")
}
