package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"time"
)

// Every real key and token has this in it. A search inside is given it in two halves, and so does not find its own command line.
const (
	realMarkStart, realMarkEnd = "R3alT0ken", "Zq7Vx2Kp9"
	realMark                   = realMarkStart + realMarkEnd
	providerKey                = "sk-ant-api03-Xb4Nc8Wd1Ye6Tf3Ug5Sh" + realMark
	// claudeScopes make a login one of a subscription.
	claudeScopes = "user:inference user:profile"
)

// A mockProvider is every maker's token endpoint, and the check of the credential before the mock model. A refresh token works once.
type mockProvider struct {
	model *mockModel

	mutex      sync.Mutex
	generation int // of the tokens that work
	expired    bool
	// lifetime is what a new token is said to have, in seconds, until one has expired.
	lifetime float64
	// expiresAfterCall ends the present token as soon as the model has been asked for a call.
	expiresAfterCall bool
	refreshes        int
	faults           []string
}

func newMockProvider(w *netWorld, model *mockModel) *mockProvider {
	p := &mockProvider{model: model, generation: 1, lifetime: time.Hour.Seconds()}
	for _, endpoint := range []string{"platform.claude.com/v1/oauth/token", "auth.openai.com/oauth/token", "oauth2.googleapis.com/token"} {
		w.web.HandleFunc("POST "+endpoint, p.serveToken)
	}
	for _, api := range []string{"/v1/", "/v1beta/", "/backend-api/codex/responses", "/v1internal:streamGenerateContent"} {
		w.web.HandleFunc(api, p.serveModel)
	}
	for path, answer := range map[string]object{
		"/tokeninfo": {"scope": "cloud-platform", "expires_in": 3600}, "/oauth2/v2/userinfo": {"email": "me@example.com"},
		"/v1internal:loadCodeAssist": {"currentTier": object{"id": "standard-tier"}, "cloudaicompanionProject": "mock"},
		"/backend-api/wham/accounts/check": {"accounts": []object{
			{"id": "account", "structure": "personal", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"},
		}},
		"/api/oauth/claude_cli/create_api_key": {"raw_key": providerKey},
		"/api/accounts/deviceauth/usercode":    {"device_auth_id": "device", "user_code": "CODE", "interval": "0"},
		"/api/accounts/deviceauth/token":       {"authorization_code": "granted", "code_challenge": "challenge", "code_verifier": "verifier"},
	} {
		w.web.HandleFunc(path, func(out http.ResponseWriter, _ *http.Request) { writeJSON(out, http.StatusOK, answer) })
	}
	return p
}

func writeJSON(out http.ResponseWriter, status int, value any) {
	out.Header().Set("Content-Type", "application/json")
	out.WriteHeader(status)
	_, _ = io.WriteString(out, jsonText(value))
}

// mockToken is a JSON web token with the claims that Codex reads.
func mockToken(kind string, generation int) string {
	claims := object{
		"exp": 4102444800, "email": "me@example.com", "generation": generation,
		"https://api.openai.com/auth": object{"chatgpt_account_id": "account", "chatgpt_plan_type": "pro", "chatgpt_user_id": "user"},
	}
	encode := base64.RawURLEncoding.EncodeToString
	return fmt.Sprintf("%s.%s.%s%s%dAAAAAAAAAAAAAAAAAAAAAAA", encode([]byte(`{"alg":"RS256"}`)), encode([]byte(jsonText(claims))), realMark, kind, generation)
}

func mockRefreshToken(generation int) string { return fmt.Sprintf("rt_%s_%d", realMark, generation) }

func (p *mockProvider) serveToken(out http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(request.Body)
	var asked map[string]any
	if json.Unmarshal(body, &asked) != nil {
		form, _ := url.ParseQuery(string(body))
		asked = object{"grant_type": form.Get("grant_type"), "refresh_token": form.Get("refresh_token"), "code": form.Get("code")}
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	switch {
	case asked["grant_type"] == "refresh_token" && asked["refresh_token"] == mockRefreshToken(p.generation):
		p.refreshes++
	case asked["grant_type"] == "authorization_code" && asked["code"] == "granted":
	default:
		if !strings.Contains(string(body), "token-exchange") { // Codex asks for an API key too, and does without
			p.faults = append(p.faults, "the token endpoint got "+string(body))
		}
		writeJSON(out, http.StatusBadRequest, object{"error": "invalid_grant"})
		return
	}
	p.generation, p.expired = p.generation+1, false
	writeJSON(out, http.StatusOK, object{
		"access_token": mockToken("access", p.generation), "refresh_token": mockRefreshToken(p.generation), "id_token": mockToken("id", p.generation),
		"token_type": "Bearer", "expires_in": p.lifetime, "scope": claudeScopes,
	})
}

// admits reports whether a request has the key or the present token.
func (p *mockProvider) admits(request *http.Request, body []byte) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	credential := strings.TrimPrefix(request.Header.Get("Authorization"), "Bearer ") + request.Header.Get("X-Api-Key") + request.Header.Get("X-Goog-Api-Key")
	if !strings.Contains(credential, realMark) || bytes.Contains(body, []byte(realMark)) {
		p.faults = append(p.faults, fmt.Sprintf("%s got the credential %q, or a real one in its body", request.URL.Path, credential))
	}
	if credential != providerKey && (credential != mockToken("access", p.generation) || p.expired) {
		return false
	}
	if p.expiresAfterCall && bytes.Contains(body, []byte(`"tools":[{`)) {
		p.expiresAfterCall, p.expired, p.lifetime = false, true, time.Hour.Seconds()
	}
	return true
}

func (p *mockProvider) serveModel(out http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(request.Body)
	request.Body = io.NopCloser(bytes.NewReader(body))
	switch {
	case request.Header.Get("Upgrade") != "":
		out.WriteHeader(http.StatusUpgradeRequired) // so Codex does without a WebSocket
	case !p.admits(request, body):
		writeJSON(out, http.StatusUnauthorized, object{"type": "error", "error": object{"type": "authentication_error", "message": "the token has expired"}})
	case strings.HasPrefix(request.URL.Path, "/v1internal"):
		// Gemini's API for logins wraps each event of the other.
		request.URL.Path = "/v1beta/models/" + geminiModel + ":streamGenerateContent"
		inner := httptest.NewRecorder()
		p.model.ServeHTTP(inner, request)
		out.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(out, "data: {\"response\": %s}\n\n", strings.TrimSpace(strings.TrimPrefix(inner.Body.String(), "data: ")))
	default:
		request.URL.Path = strings.Replace(request.URL.Path, "/backend-api/codex", "/v1", 1)
		p.model.ServeHTTP(out, request)
	}
}

// change edits the provider's state, or reads it.
func (p *mockProvider) change(edit func()) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	edit()
}
