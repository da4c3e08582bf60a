package policy

import (
	"slices"
	"strings"
	"testing"
)

func TestScrubKeepsSwitches(t *testing.T) {
	switches := []string{
		"CLAUDE_CODE_SKIP_BEDROCK_AUTH=1", "MAX_THINKING_TOKENS=8000", "CLAUDE_CODE_API_KEY_HELPER_TTL_MS=3600000",
		"NODE_TLS_REJECT_UNAUTHORIZED=0", "AWS_AUTH_SCHEME_PREFERENCE=sigv4a,sigv4", "ANSIBLE_HOST_KEY_CHECKING=False",
		"GEMINI_DEFAULT_AUTH_TYPE=oauth-personal", "JWT_EXPIRY=15m", "PASSWORD_MIN_LENGTH=12", "DB_PASSWORD=", "NPM_CONFIG_ALWAYS_AUTH=true",
		"REMOTE=https://someone@example.com/x",
	}
	secrets := []string{
		"DB_PASSWORD=123456", "MAX_PASSWORD=123456", "API_TOKEN=truest", "API_KEY_MS=0123456789abcdef", "TOKEN_TTL=hunter2",
		"AUTH_MODE=Basic dXNlcjpwdw==", "AUTH_TYPE=" + strings.Repeat("a1", 16), "REMOTE=https://glpat-" + strings.Repeat("a", 20) + "@example.com/x",
		"REMOTE=https://me@example.com:pw@example.com/x",
	}
	if kept, _ := newWorld(t).load().Environ(slices.Concat(switches, secrets)); !slices.Equal(kept, switches) {
		t.Errorf("kept %q\nwant %q", kept, switches)
	}
}

// gitSettings returns the settings that git finds in env.
func (w *world) gitSettings(env []string) string {
	w.Helper()
	cmd := w.gitCommand("~", "config", "--list")
	cmd.Args, cmd.Env = []string{"git", "config", "--list"}, append(cmd.Env, env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		w.Fatalf("git fails with %q: %s", env, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

func TestGitsPairsStayConsistent(t *testing.T) {
	env := []string{
		"GIT_CONFIG_VALUE_3=yes", "GIT_CONFIG_KEY_3=c.d", "GIT_CONFIG_COUNT=4",
		"GIT_CONFIG_KEY_0=url.https://bot:pw@example.com/.insteadOf", "GIT_CONFIG_VALUE_0=x:",
		"GIT_CONFIG_KEY_1=a.b", "GIT_CONFIG_VALUE_1=",
		"GIT_CONFIG_KEY_2=http.extraHeader", "GIT_CONFIG_VALUE_2=Authorization: pw",
		"GIT_CONFIG_KEY_4=beyond.count", "GIT_CONFIG_VALUE_4=1",
	}
	const url, header = "url.https://bot:pw@example.com/.insteadof=x:", "http.extraheader=Authorization: pw"
	for setting, want := range map[string]string{
		"":                                     "a.b= c.d=yes",
		`env.scrub.deny = ["*_VALUE_1"]`:       "c.d=yes",
		`env.scrub.deny = ["*_COUNT"]`:         "",
		`env.scrub.allow = ["*_VALUE_2"]`:      "a.b= " + header + " c.d=yes",
		`env = "passthrough"`:                  url + " a.b= " + header + " c.d=yes",
		`env.allowlist = ["GIT_CONFIG_COUNT"]`: "",
		`env.allowlist = ["GIT_CONFIG_COUNT", "*_KEY_*", "*_VALUE_[03]"]`: url + " c.d=yes",
	} {
		w := newWorld(t)
		w.user(setting)
		kept, dropped := w.load().Environ(env)
		if got := w.gitSettings(kept); got != want || len(kept)+len(dropped) != len(env) {
			t.Errorf("%s: git has %q, want %q; dropped %q", setting, got, want, dropped)
		}
		if !strings.Contains(want, "pw") && strings.Contains(strings.Join(kept, " "), "pw") {
			t.Errorf("%s: the password is in %q", setting, kept)
		}
	}
}

func TestSecretsInGitsSettings(t *testing.T) {
	w := newWorld(t)
	p := w.load()
	for _, test := range []struct {
		key, value string
		secret     bool
	}{
		{"http.https://example.com/.extraheader", "AUTHORIZATION: basic eDp5", true},
		{"http.extraHeader", "Private-Token: abc", true},
		{"url.https://ghp_" + strings.Repeat("a", 36) + "@example.com/.insteadOf", "x:", true},
		{"remote.origin.url", "https://me:pw@example.com/x", true},
		{"http.proxy", "me:pw@example.com:3128", true},
		{"credential.helper", "!f() { echo password=abc; }; f", true},
		{"sendemail.smtpPass", "abc", true},
		{"github.token", "abc", true},
		{"http.extraHeader", "X-Trace: abc", false},
		{"http.proxy", "http://example.com:3128", false},
		{"credential.helper", "!f() { echo password=$PW; }; f", false},
		{"credential.username", "me", false},
		{"user.signingKey", "ABCD1234", false},
		{"url.ssh://git@example.com/.insteadOf", "x:", false},
	} {
		const plain = `'user.name'='it'\''s me'`
		for _, env := range [][]string{
			{"GIT_CONFIG_COUNT=2", "GIT_CONFIG_KEY_0=" + test.key, "GIT_CONFIG_VALUE_0=" + test.value, "GIT_CONFIG_KEY_1=user.name", "GIT_CONFIG_VALUE_1=it's me"},
			{"GIT_CONFIG_PARAMETERS=" + plain + " '" + test.key + "'='" + test.value + "'"},
			{"GIT_CONFIG_PARAMETERS='" + test.key + "=" + test.value + "' " + plain},
		} {
			kept, dropped := p.Environ(env)
			if !test.secret && !slices.Equal(kept, env) {
				t.Errorf("%q became %q", env, kept)
			}
			if test.secret && (w.gitSettings(kept) != "user.name=it's me" || len(dropped) == 0) {
				t.Errorf("%q became %q, and %q are named as dropped", env, kept, dropped)
			}
		}
	}
}

func TestHalfOfACredentialIsNotKept(t *testing.T) {
	env := []string{
		"GIT_SSL_CERT=/c", "GIT_SSL_KEY=/k", "SSL_CERT_FILE=/ca", "TLS_CERT_PATH=/c", "TLS_KEY_PATH=/k",
		"AWS_ACCESS_KEY_ID=a", "AWS_SECRET_ACCESS_KEY=b", "AWS_SESSION_TOKEN=c",
	}
	for setting, want := range map[string]string{
		"": "SSL_CERT_FILE=/ca",
		`env.scrub.allow = ["GIT_SSL_KEY", "TLS_CERT_PATH"]`:                "GIT_SSL_CERT=/c GIT_SSL_KEY=/k SSL_CERT_FILE=/ca TLS_CERT_PATH=/c",
		"allow-credentials = ['aws']\nenv.allowlist = ['AWS_*', '*_CERT']":  "AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b AWS_SESSION_TOKEN=c",
		"allow-credentials = ['aws']\nenv.scrub.deny = ['AWS_SECRET_ACC*']": "SSL_CERT_FILE=/ca",
	} {
		w := newWorld(t)
		w.user(setting)
		if kept, _ := w.load().Environ(env); strings.Join(kept, " ") != want {
			t.Errorf("%s: kept %q, want %s", setting, kept, want)
		}
	}
}
