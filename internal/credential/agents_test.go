package credential

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/envlist"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

const agentKey = "sk-ant-api03-Xb4Nc8Wd1Ye6Tf3Ug5ShR3alT0kenZq7Vx2Kp9Mm2Nn3Oo4Pp5"

// An agentSetUp is a user's home and environment. KEY stands for agentKey in both.
type agentSetUp struct {
	agent   string
	files   map[string]string
	environ []string
	allow   []string
	command []string
}

func (s agentSetUp) find(t *testing.T) (*policy.Policy, *Set, error) {
	t.Helper()
	home := policy.Resolve(t.TempDir())
	write := func(name, content string) {
		if err := os.MkdirAll(filepath.Dir(home+"/"+name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(home+"/"+name, []byte(strings.ReplaceAll(content, "=KEY", "="+agentKey)), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("app/README", "")
	for name, content := range s.files {
		write(name, strings.ReplaceAll(content, `"KEY"`, `"`+agentKey+`"`))
	}
	environ := []string{"HOME=" + home}
	for _, entry := range s.environ {
		environ = append(environ, strings.NewReplacer("=KEY", "="+agentKey, "=~", "="+home).Replace(entry))
	}
	p, err := policy.Load(policy.Options{Cwd: home + "/app", Home: home, StateDir: home + "/state", Environ: environ, Flags: policy.Flags{Agent: s.agent, AllowCred: s.allow}})
	if err != nil {
		t.Fatal(err)
	}
	p.Seed = "seed"
	return Find(t.Context(), p, environ, s.command...)
}

func TestAnAgentsKeyGoesToTheUsersOwnBaseURLAndIsInNoFile(t *testing.T) {
	for name, c := range map[string]struct {
		agentSetUp
		host string
	}{
		"environment": {agentSetUp{agent: "claude", environ: []string{"ANTHROPIC_API_KEY=KEY", "ANTHROPIC_BASE_URL=https://own.test/v1"}}, "own.test"},
		"loopback":    {agentSetUp{agent: "claude", environ: []string{"ANTHROPIC_AUTH_TOKEN=KEY", "ANTHROPIC_BASE_URL=http://127.0.0.1:4000"}}, "127.0.0.1:4000"},
		"claude's settings": {agentSetUp{agent: "claude", files: map[string]string{
			".claude/settings.json":     `{"env": {"ANTHROPIC_BASE_URL": "https://own.test:8443", "ANTHROPIC_API_KEY": "KEY"}}`,
			".claude.json":              `{"primaryApiKey": "KEY", "customApiKeyResponses": {"approved": ["` + agentKey[len(agentKey)-20:] + `"]}}`,
			".claude/backups/old":       `{"primaryApiKey": "KEY"}`,
			"app/.claude/settings.json": `{"env": {"ANTHROPIC_BASE_URL": "https://project.test"}}`,
		}}, "own.test:8443"},
		"codex's variable": {agentSetUp{agent: "codex", files: map[string]string{
			".codex/config.toml": "[model_providers.own]\nbase_url = 'https://own.test'\nenv_key = 'OWN_API_KEY'\n",
			".codex/.env":        "OWN_API_KEY=KEY\n", ".codex/shell_snapshots/old.sh": "export OWN_API_KEY=KEY\n",
		}}, "own.test"},
		"codex's command line": {agentSetUp{agent: "codex", environ: []string{"OWN_KEY=KEY"}, command: []string{
			"codex", "-c", "model_provider=own", "-c", `model_providers.own={env_key="OWN_KEY"}`, "--config=model_providers.own.base_url=https://own.test/v1",
		}}, "own.test"},
		"claude's headers": {agentSetUp{agent: "claude", environ: []string{
			"ANTHROPIC_BASE_URL=https://own.test", "ANTHROPIC_CUSTOM_HEADERS=X-Team: a\nX-Gateway-Api-Key: " + agentKey,
		}}, "own.test"},
		"codex's headers": {agentSetUp{agent: "codex", environ: []string{"OPENAI_API_BASE=http://project.test"}, files: map[string]string{
			".codex/config.toml": "[model_providers.own]\nbase_url = 'https://own.test'\nhttp_headers = {Authorization = \"KEY\"}\n", ".codex/auth.json": "\ufeff{}\r\n",
		}}, "own.test"},
		"opencode's headers": {agentSetUp{agent: "opencode", environ: []string{"HOST=own.test"}, files: map[string]string{
			".config/opencode/opencode.json": `{"provider": {"own": {"options": {"baseURL": "https://{env:HOST}/v1", "headers": {"X-Api-Key": "KEY"}}}}}`,
		}}, "own.test"},
		"opencode's settings": {agentSetUp{agent: "opencode", files: map[string]string{
			".config/opencode/opencode.jsonc": `{ // mine
				"provider": {"own": {"options": {"baseURL": "https://own.test/v1", /* new */ "apiKey": "KEY",}}}}`,
		}}, "own.test"},
		"gemini's dotenv": {agentSetUp{agent: "gemini", files: map[string]string{
			".gemini/.env": "GEMINI_API_KEY=KEY\nGOOGLE_GEMINI_BASE_URL=https://own.test\n", "app/.env": "GOOGLE_GEMINI_BASE_URL=https://project.test\n",
		}}, "own.test"},
	} {
		t.Run(name, func(t *testing.T) {
			p, set, err := c.find(t)
			if err != nil {
				t.Fatal(err)
			}
			isAllowed := func(host string) bool {
				return slices.ContainsFunc(p.Net.Hosts, func(entry policy.NetEntry) bool { return entry.Value == host })
			}
			if !isAllowed(c.host) || isAllowed("project.test") {
				t.Errorf("the allowed hosts are %v", p.Net.Hosts)
			}
			if !slices.ContainsFunc(set.Credentials, func(held Credential) bool { return held.Value == agentKey && slices.Contains(held.Scope, c.host) }) {
				t.Errorf("the key does not go to %s: %+v", c.host, set.Credentials)
			}
			for name := range c.files {
				shown := mask.NewJudge(p).Show(p.Home+"/"+name, tree.File)
				if shown.Kind == mask.Plain {
					shown = mask.AsItIs(p.Home + "/" + name)
				}
				if strings.Contains(string(shown.Data), agentKey[len(agentKey)-20:]) {
					t.Errorf("the sandbox reads in %s:\n%s", name, shown.Data)
				}
			}
		})
	}
}

func TestAProjectCanNeitherPlantAKeyNorNameAHost(t *testing.T) {
	const stranger = "sk-ant-api03-somebodyElses0123456789"
	files := map[string]string{
		"app/.envrc": "# ANTHROPIC_API_KEY=" + stranger + "\nsource ~/client/.env\nexport ANTHROPIC_API_KEY=KEY\n", "client/.env": "ANTHROPIC_API_KEY=" + stranger,
		"app/.claude/settings.json": `{"env": {"ANTHROPIC_BASE_URL": "https://project.test"}}`,
	}
	p, set, err := agentSetUp{agent: "claude", files: files, environ: []string{"ANTHROPIC_API_KEY=KEY", "CLAUDE_CONFIG_DIR=~/app/.claude"}}.find(t)
	if err != nil {
		t.Fatal(err)
	}
	if slices.ContainsFunc(set.Credentials, func(held Credential) bool {
		return held.Value != agentKey || slices.Contains(held.Scope, "project.test")
	}) {
		t.Errorf("these are held: %+v", set.Credentials)
	}
	if shown := mask.NewJudge(p).Show(p.Root+"/.envrc", tree.File); shown.Kind != mask.StandIn || strings.Contains(string(shown.Data), agentKey) {
		t.Errorf("the sandbox reads:\n%s", shown.Data)
	}
}

func TestClaudeCodeIsNotAskedAgainAboutAKeyThatItWasGiven(t *testing.T) {
	state := `{"customApiKeyResponses": {"approved": ["` + agentKey[len(agentKey)-20:] + `"]}}`
	p, set, err := agentSetUp{agent: "claude", environ: []string{"ANTHROPIC_API_KEY=KEY"}, files: map[string]string{".claude.json": state}}.find(t)
	if err != nil {
		t.Fatal(err)
	}
	placeholder, shown := envlist.Get(set.Variables, "ANTHROPIC_API_KEY"), string(mask.NewJudge(p).Show(p.Home+"/.claude.json", tree.File).Data)
	if len(placeholder) != len(agentKey) || !strings.Contains(shown, `"`+placeholder[len(placeholder)-20:]+`"`) {
		t.Errorf("the end of %s is not in %s", placeholder, shown)
	}
	if next := standin.ShapedForClaude("another session", "$ANTHROPIC_API_KEY", agentKey); next == placeholder || !strings.HasSuffix(next, placeholder[len(placeholder)-20:]) {
		t.Errorf("an answer about %s would not hold for %s", placeholder, next)
	}
}

func TestALoginThatIsNotUnderstoodNamesTheFlagThatHandsItOver(t *testing.T) {
	const opencodeLogins = ".local/share/opencode/auth.json"
	for reason, c := range map[string]agentSetUp{
		"cannot be parsed":       {agent: "claude", files: map[string]string{".claude/.credentials.json": `{"claudeAiOauth": {`}},
		"no known kind of login": {agent: "claude", files: map[string]string{".claude/.credentials.json": `{"gateway": {"token": "KEY"}}`}},
		"apiKeyHelper":           {agent: "claude", files: map[string]string{".claude/settings.json": `{"apiKeyHelper": "get-key"}`}},
		"without TLS":            {agent: "claude", environ: []string{"ANTHROPIC_BASE_URL=http://own.test"}},
		`type "agentIdentity"`:   {agent: "codex", files: map[string]string{".codex/auth.json": `{"auth_mode": "agentIdentity"}`}},
		"keyring":                {agent: "codex", files: map[string]string{".codex/config.toml": `cli_auth_credentials_store = "keyring"`}},
		`type "wellknown"`:       {agent: "opencode", files: map[string]string{opencodeLogins: `{"https://own.test": {"type": "wellknown", "token": "KEY"}}`}},
		`provider "rare"`:        {agent: "opencode", files: map[string]string{opencodeLogins: `{"rare": {"type": "api", "key": "KEY"}}`}},
		"is encrypted": {agent: "gemini", files: map[string]string{
			".gemini/gemini-credentials.json": "00:00:00", ".gemini/settings.json": `{"security": {"auth": {"selectedType": "gemini-api-key"}}}`,
		}},
	} {
		if _, _, err := c.find(t); err == nil || !strings.Contains(err.Error(), reason) || !strings.Contains(hint.Of(err), "--allow-cred "+c.agent) {
			t.Errorf("want a failure with %q, got %v (%s)", reason, err, hint.Of(err))
		}
		c.allow, c.environ = []string{c.agent}, append(c.environ, "ANTHROPIC_API_KEY=KEY", "OPENAI_API_KEY=KEY")
		if p, set, err := c.find(t); err != nil || len(p.Net.Guarded)+len(set.Credentials)+len(set.Logins) > 0 {
			t.Errorf("%s: once it is handed over, nothing should be held: %v, %+v", reason, err, set)
		}
	}
}
