package login

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/escrow/escrow/internal/agent"
	"github.com/escrow/escrow/internal/intercept"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
)

type provider func(*http.Request) (status int, body string)

func (p provider) RoundTrip(request *http.Request) (*http.Response, error) {
	status, body := p(request)
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}, request.Context().Err()
}

const lasting = `{"claudeAiOauth": {"accessToken": "access-1", "refreshToken": "refresh-1", "expiresAt": 4102444800000}, "mcpOAuth": {"a": {"accessToken": "mine"}}}`

func holdClaude(t *testing.T) (*Holder, heldLogin) {
	t.Helper()
	dir := t.TempDir()
	h := &Holder{State: dir, IsAgent: func(intercept.Peer) bool { return false }}
	held := Held{Agent: "claude", Path: dir + "/login.json", Format: standin.ClaudeLogin, Hosts: map[string][]string{"anthropic": {"api.anthropic.com"}}}
	if err := errors.Join(os.WriteFile(held.Path, []byte(lasting), 0o600), h.Hold([]Held{held}, "seed")); err != nil {
		t.Fatal(err)
	}
	return h, h.logins()[0]
}

func post(ctx context.Context, h *Holder, address, body string, next provider, header ...string) (string, error) {
	request := httptest.NewRequestWithContext(ctx, http.MethodPost, address, strings.NewReader(body))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if len(header) > 0 {
		request.Header.Set(header[0], header[1])
	}
	to, _ := policy.ParseDestination(request.Host + ":443")
	response, err := h.RoundTrip(request, intercept.Peer{Destination: to}, next)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	return string(answer), err
}

const tokenURL = "https://platform.claude.com/v1/oauth/token"

func TestARefreshReachesTheProviderOnlyForARejectedTokenAndOutlivesItsClient(t *testing.T) {
	h, login := holdClaude(t)
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	var asked []string
	renew := func(request *http.Request) (int, string) {
		body, _ := io.ReadAll(request.Body)
		asked = append(asked, string(body))
		hangUp()
		return http.StatusOK, `{"access_token": "access-2", "refresh_token": "refresh-2", "expires_in": 60, "account": {"session_token": "other-2"}}`
	}
	refresh := "grant_type=refresh_token&scope=narrow&refresh_token=" + login.Refresh.Placeholder
	if answer, err := post(ctx, h, tokenURL, refresh, renew); err != nil || asked != nil || !strings.Contains(answer, login.Access.Placeholder) {
		t.Fatalf("the file should have answered: %s, %v, %v", answer, err, asked)
	}
	reject := func(*http.Request) (int, string) { return http.StatusUnauthorized, "" }
	if _, err := post(ctx, h, "https://api.anthropic.com/v1/messages", "", reject, "Authorization", "Bearer access-1"); err != nil {
		t.Fatal(err)
	}
	answer, err := post(ctx, h, tokenURL, refresh, renew)
	if err != nil || strings.Contains(answer, "-2") || strings.Join(asked, " ") != "grant_type=refresh_token&refresh_token=refresh-1" {
		t.Fatalf("got %s, %v after asking %v", answer, err, asked)
	}
	if onHost, _, _ := login.file.Read(); !strings.Contains(string(onHost), "refresh-2") || !strings.Contains(string(onHost), "mine") {
		t.Errorf("the host has %s", onHost)
	}
}

func TestAShortLivedTokenThatAnotherSessionFetchedIsNotRefreshedAgain(t *testing.T) {
	h, login := holdClaude(t)
	soon := strconv.FormatInt(time.Now().Add(2*time.Minute).UnixMilli(), 10)
	if err := os.WriteFile(login.file.Path, []byte(strings.NewReplacer("-1", "-22", "4102444800000", soon).Replace(lasting)), 0o600); err != nil {
		t.Fatal(err)
	}
	calls := 0
	renew := func(*http.Request) (int, string) {
		calls++
		return http.StatusOK, `{"access_token": "access-3", "expires_in": 3600}`
	}
	// The second time, the agent knows of that token and still wants another.
	for want := range 2 {
		if _, err := post(t.Context(), h, tokenURL, "grant_type=refresh_token&refresh_token="+login.Refresh.Placeholder, renew); err != nil || calls != want {
			t.Errorf("the provider was asked %d times, want %d (%v)", calls, want, err)
		}
	}
}

func TestACommandGetsNoTokenByAnySpelling(t *testing.T) {
	h, login := holdClaude(t)
	own := "grant_type=refresh_token&refresh_token=" + login.Refresh.Placeholder
	for _, c := range [][]string{
		{tokenURL, "grant_type=refresh_token&refresh_token=another"},
		{tokenURL, "grantType=refresh_token&refreshToken=another"},
		{tokenURL, own, "Content-Encoding", "gzip"},
		{tokenURL, own, "Content-Type", "multipart/form-data"},
		{tokenURL + "?refresh_token=another", own},
		{"https://platform.claude.com/anything", own},
		{"https://api.anthropic.com/V1/OAuth/Token/", "grant_type=authorization_code&code=another"},
		{"https://api.anthropic.com/api/oauth/claude_cli/create%5Fapi_key.json", ""},
	} {
		_, err := post(t.Context(), h, c[0], c[1], func(*http.Request) (int, string) { return http.StatusOK, "{}" }, c[2:]...)
		if refusal, ok := errors.AsType[*intercept.Refusal](err); !ok || !refusal.Alert {
			t.Errorf("%v: got %v", c, err)
		}
	}
}

func TestASavedPlaceholderIsRestoredOnlyAtItsOwnKey(t *testing.T) {
	h, login := holdClaude(t)
	file := login.file.File.File
	shown := string(file.Mask([]byte(lasting)))
	saving := agent.Saving{File: file, Real: []byte(lasting), Issued: h.Issued.Meaning}
	saved, err := saving.Apply([]byte(shown), []byte(strings.NewReplacer("mine", "renewed", "4102444800000", "5").Replace(shown)))
	if want := strings.Replace(lasting, "mine", "renewed", 1); err != nil || strings.Join(strings.Fields(string(saved)), "") != strings.ReplaceAll(want, " ", "") {
		t.Errorf("got %s, %v", saved, err)
	}
	for _, other := range []string{login.Refresh.Placeholder, standin.Shaped("another session", "x", "access-1")} {
		if saved, err := saving.Apply([]byte(shown), []byte(strings.Replace(shown, login.Access.Placeholder, other, 1))); err == nil {
			t.Errorf("the host would get %s", saved)
		}
	}
}
