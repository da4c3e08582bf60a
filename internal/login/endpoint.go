package login

import (
	"net/http"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/intercept"
	"github.com/escrow/escrow/internal/standin"
)

// An issuer is a host at which a provider gives out tokens.
type issuer struct {
	provider, host string
	tokenPath      string // the one place to which a refresh token goes
	servesAPI      bool   // so that only some of its paths are for logins
}

var issuers = []issuer{
	{"anthropic", "platform.claude.com", "/v1/oauth/token", false},
	{"anthropic", "console.anthropic.com", "/v1/oauth/token", false},
	{"anthropic", "api.anthropic.com", "/v1/oauth/token", true},
	{"anthropic", "claude.ai", "/v1/oauth/token", true},
	{"openai", "auth.openai.com", "/oauth/token", false},
	{"google", "oauth2.googleapis.com", "/token", false},
	{"xai", "auth.x.ai", "/oauth2/token", false},
}

// TokenHosts lists the hosts that do nothing for a provider but log in and refresh.
func TokenHosts(provider string) (hosts []string) {
	for _, i := range issuers {
		if i.provider == provider && !i.servesAPI {
			hosts = append(hosts, i.host)
		}
	}
	return hosts
}

// RoundTrip takes over the requests that could give out a token, and passes on the rest.
func (h *Holder) RoundTrip(request *http.Request, peer intercept.Peer, next http.RoundTripper) (*http.Response, error) {
	at, agentName := h.issuerAt(peer)
	if agentName != "" && at.mayIssue(request) {
		return h.serveTokenRequest(tokenRequest{Request: request, issuer: at, agent: agentName, byAgent: h.IsAgent(peer), next: next})
	}
	response, err := next.RoundTrip(request)
	if err == nil && agentName != "" && response.StatusCode == http.StatusUnauthorized {
		h.noteRejected(request)
	}
	return response, err
}

// issuerAt takes any other host that gets a login for one without a token endpoint: a gateway may pass on a request for a key.
func (h *Holder) issuerAt(peer intercept.Peer) (_ issuer, agentName string) {
	if i := slices.IndexFunc(issuers, func(i issuer) bool { return i.host == peer.Host.String() }); i >= 0 {
		_, agentName = h.scopeOf(issuers[i].provider)
		return issuers[i], agentName
	}
	for _, i := range issuers {
		if scope, agentName := h.scopeOf(i.provider); scope.Reaches(peer.Host, peer.Port) {
			return issuer{provider: i.provider, servesAPI: true}, agentName
		}
	}
	return issuer{}, ""
}

// mayIssue errs on the wide side, since a server may take many spellings for one path.
func (i issuer) mayIssue(request *http.Request) bool {
	address := squash(request.URL.Path + request.URL.RawQuery)
	if strings.Contains(address, "oauthtoken") || strings.Contains(address, "createapikey") {
		return true
	}
	if i.servesAPI {
		return false
	}
	onlyReads := request.Method == http.MethodGet || request.Method == http.MethodHead || request.URL.Path == "/tokeninfo"
	return !onlyReads || strings.Contains(address, "token") && request.URL.Path != "/tokeninfo"
}

// squash leaves only the letters of a name, in lower case.
func squash(name string) string {
	return strings.Map(func(r rune) rune {
		if r < 'a' || r > 'z' {
			return -1
		}
		return r
	}, strings.ToLower(name))
}

func (h *Holder) serveTokenRequest(r tokenRequest) (*http.Response, error) {
	if r.URL.Scheme != "https" {
		return nil, r.refusal("a login needs TLS", false)
	}
	if !r.readParameters() {
		return nil, r.refusal("escrow cannot read this request to a login's endpoint", !r.byAgent)
	}
	if refreshToken, isRefresh := r.text("refresh_token"); isRefresh {
		for _, login := range h.logins() {
			isOurs := login.Provider == r.provider && h.stands(refreshToken, login.Refresh.Placeholder, login.Refresh.Value)
			if grant, _ := r.text("grant_type"); isOurs && grant == "refresh_token" && r.isAtTokenEndpoint() {
				return h.refresh(r, login)
			}
		}
		if !r.byAgent || !r.isAtTokenEndpoint() || h.realValue(r.provider, refreshToken) == refreshToken {
			return nil, r.refusal("it has a refresh token that is not this session's, or is not a plain refresh", true)
		}
	}
	if !r.byAgent {
		return nil, r.refusal("only "+r.agent+" itself may log in or out, and none of its commands", true)
	}
	return h.exchange(r)
}

// stands reports whether text stands for a token of the host's.
func (h *Holder) stands(text, placeholder, value string) bool {
	meaning := h.Issued.Meaning(text)
	return value != "" && (standin.SamePlaceholder(meaning, placeholder) || meaning == value)
}

// realValue returns the token of a provider's that text stands for, or else text.
func (h *Holder) realValue(provider, text string) string {
	for _, login := range h.logins() {
		for _, token := range login.Tokens() {
			if login.Provider == provider && h.stands(text, token.Placeholder, token.Value) {
				return token.Value
			}
		}
	}
	for _, token := range h.Issued.all() {
		if token.provider == provider && token.placeholder == text {
			return token.value
		}
	}
	return text
}

// exchange passes on a login, a logout or a request for a key. The agent gets a new placeholder for each token in the answer.
func (h *Holder) exchange(r tokenRequest) (*http.Response, error) {
	if _, isForLater := r.parameters["expires_in"]; isForLater {
		return nil, r.refusal("a token for use elsewhere would be only a placeholder here, so make it outside", false)
	}
	for _, name := range []string{"token", "refresh_token", "subject_token"} {
		if text, found := r.text(name); found && r.tokenPath != "" {
			r.swap(name, h.realValue(r.provider, text))
		}
	}
	reply, err := r.send(r.Context())
	if err != nil {
		return nil, err
	}
	return reply.forSandbox(func(name, value string) string {
		return h.Issued.add(r.provider, value, name != "refresh_token" && name != "id_token")
	})
}
