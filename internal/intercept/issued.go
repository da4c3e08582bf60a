package intercept

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/escrow/escrow/internal/policy"
)

// issuedValues remembers the cookies that a host has set, and the tokens that it has given in exchange for
// one of its secrets. Those are the session's own, and so are not refused as other credentials.
type issuedValues struct {
	mutex         sync.Mutex
	recent, older map[[32]byte]bool
}

func issuedKey(host policy.Host, value string) [32]byte {
	return sha256.Sum256([]byte(host.String() + " " + strings.Trim(value, `"`)))
}

func (v *issuedValues) add(host policy.Host, value string) {
	const most = 4096 // after twice as many, the older half is forgotten
	v.mutex.Lock()
	defer v.mutex.Unlock()
	if v.recent == nil || len(v.recent) >= most {
		v.older, v.recent = v.recent, map[[32]byte]bool{}
	}
	v.recent[issuedKey(host, value)] = true
}

func (v *issuedValues) has(host policy.Host, credential string) bool {
	key := issuedKey(host, withoutScheme(credential))
	v.mutex.Lock()
	defer v.mutex.Unlock()
	return v.recent[key] || v.older[key]
}

// noteIssued learns from a response. The tokens in its body are known once that has been read.
func (x *exchange) noteIssued(response *http.Response) {
	for _, cookie := range response.Header["Set-Cookie"] {
		pair, _, _ := strings.Cut(cookie, ";")
		_, value, _ := strings.Cut(pair, "=")
		x.gate.issued.add(x.peer.Host, strings.TrimSpace(value))
	}
	// On an agent's host, a command could have somebody else's token echoed to it.
	if guard, _ := x.guard(); len(x.sent) > 0 && !guard.Strict && strings.Contains(response.Header.Get("Content-Type"), "json") {
		response.Body = &tokenReader{ReadCloser: response.Body, found: func(token string) { x.gate.issued.add(x.peer.Host, token) }}
	}
}

// tokenReader passes a body on, and reports the token in it if it is a small JSON object.
type tokenReader struct {
	io.ReadCloser
	found func(token string)
	start []byte
}

func (r *tokenReader) Read(into []byte) (int, error) {
	const largest = 16 << 10
	n, err := r.ReadCloser.Read(into)
	if len(r.start) > largest {
		return n, err
	}
	// The client may use the token as soon as it has these bytes, before the next read finds the end.
	r.start = append(r.start, into[:n]...)
	var body struct {
		Token       string `json:"token"`
		AccessToken string `json:"access_token"`
	}
	if n > 0 && bytes.Contains(r.start, []byte(`token"`)) && json.Unmarshal(r.start, &body) == nil {
		r.found(body.Token)
		r.found(body.AccessToken)
	}
	return n, err
}
