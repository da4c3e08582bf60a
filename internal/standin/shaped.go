package standin

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// A shaped placeholder is for a secret that the sandbox may use. Programs check the keys that they are given,
// so it looks like the real one. One of these marks follows its prefix, so that escrow and people can tell it.
const (
	shapedMark  = "escrow" // and then the digits of its identity
	hexMark     = "e5c20e5c"
	shapedSize  = len(shapedMark) + digits
	shortestHex = 24
)

// Shaped returns a placeholder with the length and the public prefix of real. It is longer only if real leaves no room for the mark.
// All else in it comes from the session's seed and from identity, which says whose place it holds.
func Shaped(seed, identity, real string) string {
	public := PublicPart(real)
	body := strings.TrimRight(real[len(public):], "=")
	padding := real[len(public)+len(body):]
	random := ""
	for sum := sha256.Sum256([]byte(seed + "\x00" + identity)); len(random) < max(len(body), shapedSize); sum = sha256.Sum256(sum[:]) {
		random += hex.EncodeToString(sum[:])
	}
	if len(body) < shortestHex || !only(body, hexDigits+"-") || strings.Contains(body[:len(hexMark)], "-") {
		return public + (shapedMark + random)[:max(len(body), shapedSize)] + padding
	}
	shaped := []byte(hexMark + random)[:len(body)]
	for i := range body {
		if body[i] == '-' {
			shaped[i] = '-'
		}
	}
	if isUUID := len(body) == 36 && strings.Count(body, "-") == 4; isUUID {
		shaped[14], shaped[19] = '4', '8' // the version and the variant
	}
	return public + string(shaped) + padding
}

// PublicPart returns the start of a token that says what kind it is. Of a JSON web token, that is all but the signature.
func PublicPart(real string) string {
	const (
		shortestRest = 12
		makers       = "github glpat pypi whsec hvs dapi ya29 shpat xapp lin"
		kinds        = "live test prod ant proj svcacct admin pat or api api03 admin01 oat01 ort01 sid01 v1"
	)
	if strings.HasPrefix(real, "eyJ") && strings.Count(real, ".") == 2 && !strings.HasSuffix(real, ".") {
		return real[:strings.LastIndexByte(real, '.')+1]
	}
	end := 0
	for _, start := range []string{"AIza", "AKIA", "1//"} {
		if strings.HasPrefix(real, start) && len(real)-len(start) >= shortestRest {
			return start
		}
	}
	for {
		next := until(real, end, "-_.")
		word := real[end:next]
		// A passphrase has words too, but is unlikely to have a short one first and a digit later.
		isMaker := end == 0 && (listed(makers, word) || len(word) <= 4 && only(word, lowers+uppers) && !only(word, hexDigits) && strings.ContainsAny(real, decimals))
		if len(real)-next-1 < shortestRest || !isMaker && (end == 0 || !listed(kinds, word)) {
			return real[:end]
		}
		end = next + 1
	}
}

// IdentityOf returns the part of a shaped placeholder that stays the same when the real value changes, or "".
func IdentityOf(text string) string {
	if i := indexShaped([]byte(text)); i >= 0 {
		return text[i : i+shapedSize]
	}
	return ""
}

func indexShaped(data []byte) int {
	// As in indexPlain, the search goes by the rarest byte.
	const last = len(shapedMark) - 1
	for pos := last; pos < len(data); pos++ {
		i := bytes.IndexByte(data[pos:], shapedMark[last])
		if i < 0 {
			break
		}
		pos += i
		if rest := data[pos-last:]; len(rest) >= shapedSize && string(rest[:len(shapedMark)]) == shapedMark && isHex(rest[len(shapedMark):shapedSize], "") {
			return pos - last
		}
	}
	return -1
}

// indexShapedHex wants the mark at the start of a word, since a file of hashes would have it somewhere by chance.
func indexShapedHex(data []byte) int {
	for pos := 1; pos < len(data); pos++ {
		i := bytes.Index(data[pos:], []byte(hexMark[1:]))
		if i < 0 {
			break
		}
		pos += i
		start := pos - 1
		startsWord := start == 0 || !isHex(data[start-1:start], "")
		if data[start] == hexMark[0] && startsWord && len(data)-start >= shortestHex && isHex(data[start:start+shortestHex], "-") {
			return start
		}
	}
	return -1
}

func isHex(data []byte, others string) bool { return len(bytes.Trim(data, hexDigits+others)) == 0 }

func hasShaped(data []byte) bool { return indexShaped(data) >= 0 || indexShapedHex(data) >= 0 }

// shapedIn returns the marked part of each shaped placeholder in data.
func shapedIn(data []byte) (found []string) {
	for _, index := range []func([]byte) int{indexShaped, indexShapedHex} {
		for rest := data; index(rest) >= 0; {
			rest = rest[index(rest):]
			found, rest = append(found, string(rest[:shapedSize])), rest[shapedSize:]
		}
	}
	return found
}
