package agent

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/escrow/escrow/internal/standin"
)

// A Login is an API key, or the tokens of one OAuth login, in one of an agent's files.
type Login struct {
	Provider string // as opencode names it
	// Access is what a request carries. A key has no other token.
	Access, Refresh, ID Token
	Expires             time.Time // zero if it is not known
	Scopes              []string

	expiryPath []string
}

// A Token is one secret value. It is zero if the login has none.
type Token struct {
	Value, Placeholder string
	path               []string
}

// loginFile is a file of logins that has been parsed.
type loginFile struct {
	literals []standin.Setting
	document *node
}

// Logins returns those that escrow understands in real. The error says what else the file has.
func Logins(file standin.File, real []byte) (logins []Login, err error) {
	var f loginFile
	var parsed bool
	if file.Format == standin.ClaudeState { // it is large, and only its secrets matter
		f.literals, parsed = file.Settings(real)
	} else if f.literals, parsed = file.Literals(real); parsed {
		f.document, err = parse([]byte(strings.TrimSpace(string(real))), false)
	}
	if !parsed || err != nil {
		return nil, ErrUnparsed
	}
	switch file.Format {
	case standin.ClaudeState:
		for _, secret := range f.literals {
			if secret.Path[0] == "primaryApiKey" || secret.Path[0] == "env" {
				logins = append(logins, Login{Provider: "anthropic", Access: f.token(secret.Path...)})
			}
		}
		return logins, nil
	case standin.ClaudeLogin:
		const at = "claudeAiOauth"
		login := f.withExpiry(Login{Provider: "anthropic", Access: f.token(at, "accessToken"), Refresh: f.token(at, "refreshToken")}, at, "expiresAt")
		login.Scopes = f.texts(at, "scopes")
		return f.known(login)
	case standin.CodexLogin:
		return f.codexLogins()
	case standin.GeminiLogin:
		if f.document.at("type") != nil {
			return nil, errors.New("it has cloud credentials")
		}
		login := Login{Provider: "google", Access: f.token("access_token"), Refresh: f.token("refresh_token"), ID: f.token("id_token"), Scopes: f.texts("scope")}
		return f.known(f.withExpiry(login, "expiry_date"))
	default:
		return f.opencodeLogins()
	}
}

// ErrUnparsed is the error for a file of logins that is no JSON object.
var ErrUnparsed = errors.New("it cannot be parsed")

func (f loginFile) token(path ...string) Token {
	for _, literal := range f.literals {
		if slices.Equal(literal.Path, path) && literal.Secrets != nil {
			return Token{Unescape(literal.Value), literal.Secrets[0].Placeholder, path}
		}
	}
	return Token{path: path}
}

// Unescape returns what a string means that JSON or TOML has between double quotes.
func Unescape(written string) (text string) {
	if json.Unmarshal([]byte(`"`+written+`"`), &text) != nil {
		return written
	}
	return text
}

func (f loginFile) texts(path ...string) (texts []string) {
	for _, literal := range f.literals {
		if slices.Equal(literal.Path, path) {
			texts = append(texts, Unescape(literal.Value))
		}
	}
	return texts
}

func (f loginFile) text(path ...string) string { return strings.Join(f.texts(path...), "") }

// withExpiry reads a time in milliseconds.
func (f loginFile) withExpiry(login Login, path ...string) Login {
	if login.expiryPath = path; f.document.at(path...) != nil {
		if milliseconds, _ := strconv.ParseFloat(f.document.at(path...).String(), 64); milliseconds > 0 {
			login.Expires = time.UnixMilli(int64(milliseconds))
		}
	}
	return login
}

// known drops the logins that have no token. If that leaves none, any secret in the file belongs to another kind of login.
func (f loginFile) known(logins ...Login) ([]Login, error) {
	logins = slices.DeleteFunc(logins, func(login Login) bool { return login.Access.Value+login.Refresh.Value == "" })
	if i := slices.IndexFunc(f.literals, func(s standin.Setting) bool { return s.Secrets != nil }); i >= 0 && len(logins) == 0 {
		return nil, fmt.Errorf("%s is of no known kind of login", strings.Join(f.literals[i].Path, "."))
	}
	return logins, nil
}

// codexRefreshed is the key under which Codex has the time of its last refresh, in place of an expiry.
const codexRefreshed = "last_refresh"

func (f loginFile) codexLogins() ([]Login, error) {
	if mode := f.text("auth_mode"); !slices.Contains([]string{"", "apikey", "chatgpt", "chatgptauthtokens"}, strings.ToLower(mode)) {
		return nil, fmt.Errorf("it has a login of the type %q", mode)
	}
	const longestUse = 8 * 24 * time.Hour
	login := Login{
		Provider: "openai", Access: f.token("tokens", "access_token"), Refresh: f.token("tokens", "refresh_token"), ID: f.token("tokens", "id_token"),
		expiryPath: []string{codexRefreshed},
	}
	if login.Expires = claimedExpiry(login.Access.Value); login.Expires.IsZero() {
		if refreshed, err := time.Parse(time.RFC3339, f.text(codexRefreshed)); err == nil {
			login.Expires = refreshed.Add(longestUse)
		}
	}
	return f.known(login, Login{Provider: "openai", Access: f.token("OPENAI_API_KEY")})
}

// claimedExpiry returns that of a JSON web token, or the zero time.
func claimedExpiry(token string) time.Time {
	var claims struct {
		Expiry float64 `json:"exp"`
	}
	_, rest, _ := strings.Cut(token, ".")
	encoded, _, _ := strings.Cut(rest, ".")
	if data, err := base64.RawURLEncoding.DecodeString(encoded); err != nil || json.Unmarshal(data, &claims) != nil || claims.Expiry == 0 {
		return time.Time{}
	}
	return time.Unix(int64(claims.Expiry), 0)
}

func (f loginFile) opencodeLogins() (logins []Login, err error) {
	for _, provider := range f.document.keys {
		switch kind := f.text(provider, "type"); {
		case kind == "api":
			logins = append(logins, Login{Provider: provider, Access: f.token(provider, "key")})
		case kind == "oauth" && provider == "github-copilot" && f.text(provider, "enterpriseUrl") == "":
			// Both are GitHub's own token, which lasts.
			logins = append(logins, Login{Provider: provider, Access: f.token(provider, "refresh")}, Login{Provider: provider, Access: f.token(provider, "access")})
		case kind == "oauth" && slices.Contains([]string{"anthropic", "openai", "xai"}, provider):
			login := Login{Provider: provider, Access: f.token(provider, "access"), Refresh: f.token(provider, "refresh")}
			logins = append(logins, f.withExpiry(login, provider, "expires"))
		default:
			err = fmt.Errorf("it has a login of the type %q for %q", kind, provider)
		}
	}
	return logins, err
}

// Renewal is what a provider gives for a refresh token. What it leaves out stays as it was.
type Renewal struct {
	Access   string  `json:"access_token"`
	Refresh  string  `json:"refresh_token"`
	ID       string  `json:"id_token"`
	Lifetime float64 `json:"expires_in"`
}

// Renewed returns the file real with new tokens for one of its logins.
func (l Login) Renewed(real []byte, renewal Renewal, now time.Time) ([]byte, error) {
	document, err := parse(real, false)
	if err != nil {
		return nil, ErrUnparsed
	}
	for token, value := range map[*Token]string{&l.Access: renewal.Access, &l.Refresh: renewal.Refresh, &l.ID: renewal.ID} {
		if value != "" && token.path != nil {
			document.put(token.path, leafOf(value))
		}
	}
	if renewal.Lifetime == 0 {
		renewal.Lifetime = time.Hour.Seconds() // as the agents assume
	}
	if l.expiryPath[0] == codexRefreshed {
		document.put(l.expiryPath, leafOf(now.UTC()))
	} else {
		document.put(l.expiryPath, leafOf(now.UnixMilli()+int64(renewal.Lifetime*1000)))
	}
	return document.indented(real), nil
}

// Tokens lists all three, some of which may be zero.
func (l Login) Tokens() []Token { return []Token{l.Access, l.Refresh, l.ID} }
