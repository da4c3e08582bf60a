package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
)

// searchForLogin prints each place in which a command finds a real key or token. It looks in the user's home by its own path too.
func searchForLogin(home string) string {
	return `sought() { printf '%s%s\n' ` + realMarkStart + ` ` + realMarkEnd + `; }; env | grep -Ff <(sought); ` +
		`grep -rlsFf <(sought) -D skip . "$HOME" ` + home + ` /tmp/claude* "$(dirname "$ESCROW_POLICY")" /proc/[0-9]*/environ /proc/[0-9]*/cmdline; echo searched`
}

// An oauthAgent says how an agent's turn goes with a login.
type oauthAgent struct {
	args  []string
	files map[string]string
	// lifetime, unless 0, is for an agent that goes by a token's expiry and not by its rejection. A token with this one counts as expired.
	lifetime float64
}

func withLogin(name string, generation int) oauthAgent {
	access, refresh, id := mockToken("access", generation), mockRefreshToken(generation), mockToken("id", generation)
	switch name {
	case "claude":
		return oauthAgent{args: claudeAgent().args, files: map[string]string{"~/.claude/.credentials.json": jsonText(object{"claudeAiOauth": object{
			"accessToken": access, "refreshToken": refresh, "expiresAt": time.Now().Add(time.Hour).UnixMilli(), "scopes": strings.Fields(claudeScopes),
		}})}}
	case "codex":
		return oauthAgent{
			args: []string{"exec", codexUnconfined, "--disable", "plugins", "--disable", "apps", "--disable", "enable_request_compression", "-m", "gpt-5.5"},
			files: map[string]string{"~/.codex/config.toml": "", "~/.codex/auth.json": jsonText(object{
				"auth_mode": "chatgpt", "OPENAI_API_KEY": nil, "last_refresh": time.Now().UTC(),
				"tokens": object{"access_token": access, "refresh_token": refresh, "id_token": id, "account_id": "account"},
			})},
		}
	case "opencode":
		return oauthAgent{args: append(opencodeAgent().args, "-m", "openai/gpt-5.5"), lifetime: 0.001, files: map[string]string{
			"~/.local/share/opencode/auth.json": jsonText(object{"openai": object{"type": "oauth", "access": access, "refresh": refresh, "expires": 1, "accountId": "account"}}),
		}}
	}
	return oauthAgent{args: geminiAgent().args, lifetime: 60, files: map[string]string{
		"~/.gemini/settings.json":    `{"security": {"auth": {"selectedType": "oauth-personal"}}}`,
		"~/.gemini/oauth_creds.json": jsonText(object{"access_token": access, "refresh_token": refresh, "id_token": id, "token_type": "Bearer", "expiry_date": 1}),
	}}
}

// searchingTurn has the agent's commands look for the real values, before and after whatever happens between two calls.
func (w *agentWorld) searchingTurn() {
	w.t.Helper()
	search := searchForLogin(w.Home)
	got := w.turn([]string{"go"}, toolCall{command: "{ " + search + "; } > first"}, toolCall{command: "{ " + search + "; } > second"})
	got.WantStdoutPart(turnOver).WantNoStderr("stand-in").WantNoStderr("stays in the session")
	w.WantPending("added first", "added second")
	w.Escrow("commit").Want(0)
	w.Sh("cat first second; rm first second").WantStdout("searched\nsearched\n")
	if alerts := w.Escrow("log", "--alerts", "--kind", "network").Want(0).Stdout; strings.Contains(alerts, "request") {
		w.t.Errorf("the agent's own requests raised alerts:\n%s", alerts)
	}
	w.provider.wantNoFaults(w.t)
}

func (p *mockProvider) wantNoFaults(t *testing.T) {
	t.Helper()
	p.change(func() {
		if len(p.faults) > 0 {
			t.Fatal(strings.Join(p.faults, "\n"))
		}
	})
}

func TestAgentsWorkWithAKeyAndALoginThatTheyNeverHold(t *testing.T) {
	t.Parallel()
	eachAgent(t, func(t *testing.T, w *agentWorld) {
		name := w.agent.name
		w.Write("~/.claude/backups/.claude.json.backup.1", jsonText(object{"primaryApiKey": providerKey}))
		w.Write("~/.codex/shell_snapshots/old.sh", "export OPENAI_API_KEY="+providerKey+"\n")
		w.searchingTurn()

		w.Env = slices.DeleteFunc(w.Env, func(entry string) bool {
			return strings.Contains(entry, realMark) || strings.Contains(entry, "_BASE_URL=")
		})
		var login oauthAgent
		p := w.provider
		p.change(func() {
			login = withLogin(name, p.generation)
			if p.expiresAfterCall, p.refreshes = true, 0; login.lifetime != 0 {
				p.lifetime = login.lifetime
			}
		})
		for path, content := range login.files {
			w.Write(path, content)
		}
		w.agent.args = login.args
		w.searchingTurn()
		p.change(func() {
			if onHost := w.Read(w.agent.login); p.refreshes == 0 || p.expiresAfterCall || !strings.Contains(onHost, mockRefreshToken(p.generation)) {
				t.Fatalf("after %d refreshes the host has the login\n%s", p.refreshes, onHost)
			}
		})
		w.Escrow("run", "-s", "handed", "--agent", name, "--allow-cred", name, "--", "bash", "-c", searchForLogin(w.Home)).Want(0).WantStdoutPart(w.Path(w.agent.login))
	})
}

func TestAgentsLoginMadeInsideIsKeptAndALogoutToo(t *testing.T) {
	t.Parallel()
	w := newAgentWorld(t, codexAgent())
	if w == nil {
		return
	}
	w.Escrow("run", "--", "codex", "login", "--device-auth").Want(0).WantNoStderr("pending")
	if onHost := w.Read(w.agent.login); !strings.Contains(onHost, mockRefreshToken(2)) || !strings.Contains(onHost, mockToken("access", 2)) {
		t.Fatalf("the host has the login\n%s", onHost)
	}
	w.Escrow("run", "--", "codex", "logout").Want(0).WantNoStderr("pending")
	if w.Exists(w.agent.login) {
		t.Fatal("the login outlived the logout")
	}

	testenv.Need(t, "claude")
	pasting := w.Start(w.Command("escrow", "run", "--", "claude", "auth", "login"))
	pasting.Expect("authorize?")
	pasting.Send("granted#" + strings.TrimSpace(pasting.Expect("\n")))
	pasting.Wait().Want(0).WantNoStderr("pending")
	if onHost := w.Read(claudeAgent().login); !strings.Contains(onHost, mockRefreshToken(3)) {
		t.Fatalf("the host has the login\n%s", onHost)
	}
	w.provider.wantNoFaults(t)
}

// A script plays Claude Code here, and its shells are the agent's commands.
func TestSharedLoginIsRefreshedOnceAndOnlyTheAgentChangesIt(t *testing.T) {
	network := newNetWorld(t, "curl", "git", "bash")
	if network == nil {
		return
	}
	w := &agentWorld{netWorld: network, agent: claudeAgent(), provider: newMockProvider(network, &mockModel{})}
	const loginFile = "~/.claude/.credentials.json"
	w.Write(loginFile, jsonText(object{"claudeAiOauth": object{"accessToken": mockToken("access", 1), "refreshToken": mockRefreshToken(1), "expiresAt": 1}}))
	w.Write("agent.sh", `
field() { grep -o "\"$1\": *\"[^\"]*" | cut -d'"' -f4; }
post() { curl -s -H 'Content-Type: application/json' "https://$1" -d "$2" "${@:3}"; echo; }
refresh() { post "platform.claude.com${2:-/v1/oauth/token}" "{\"grant_type\": \"refresh_token\", \"refresh_token\": \"$1\"}"; }
exchange() { post platform.claude.com/v1/oauth/token '{"grant_type": "authorization_code", "code": "granted"}'; }
own() { field "$1" < ~/.claude/.credentials.json; }
as_command() { bash -c "true && eval '. ./agent.sh; $1' && pwd -P >| /dev/null"; }
`)
	w.InitGit()
	command := func(session, script string) []string {
		w.Write(w.Home+"/"+session+".sh", ". ./agent.sh\n"+script)
		return []string{"run", "-s", session, "--agent", "claude", "--", "bash", w.Home + "/" + session + ".sh"}
	}
	wantOnHost := func(path, part string) {
		t.Helper()
		if onHost := w.Read(path); !strings.Contains(onHost, part) || strings.Contains(onHost, "escrow") {
			t.Fatalf("%s should have %s and no placeholder, and is\n%s", path, part, onHost)
		}
	}

	// Each session has read the expired login before any refreshes it, and then saves it with its stale expiry.
	var sessions []*harness.Process
	for _, name := range []string{"one", "two", "three"} {
		script := `old=$(cat ~/.claude/.credentials.json); echo ready; read -r _; refresh "$(own refreshToken)"; echo "$old" > ~/.claude/.credentials.json`
		sessions = append(sessions, w.Start(w.Command("escrow", command(name, script)...)))
		sessions[len(sessions)-1].Expect("ready")
	}
	for _, session := range sessions {
		session.Send("go")
	}
	for _, session := range sessions {
		if got := session.Wait().Want(0).WantStdoutPart(`"refresh_token":"rt_escrow`).WantNoStderr("pending"); strings.Contains(got.Stdout, realMark) {
			t.Fatalf("a real token came back:\n%s", got)
		}
	}
	wantOnHost(loginFile, mockRefreshToken(2))
	w.Sh(`! grep -E '"expiresAt": ?1\b' ` + loginFile).Want(0)
	w.provider.change(func() {
		if w.provider.refreshes != 1 {
			t.Fatalf("the provider was asked %d times", w.provider.refreshes)
		}
	})

	w.Escrow(command("one", `
as_command 'refresh somebody-elses'
as_command 'refresh $(own refreshToken) /V1/OAuth/Token/'
as_command exchange
as_command 'post api.anthropic.com/api/oauth/claude_cli/Create_API_Key/ null -H "Authorization: Bearer $(own accessToken)"'
as_command 'post api.anthropic.com/v1/files stolen -H "X-Api-Key: sk-ant-api03-somebodyElses0123456789"'
as_command 'sed -i "s/$(own refreshToken)/planted/" ~/.claude/.credentials.json'`)...).Want(0).WantStderr("1 step pending")
	if alerts := w.Escrow("log", "-s", "one", "--alerts", "--kind", "network").Want(0).Stdout; strings.Count(alerts, "POST ") != 5 {
		t.Errorf("each of five requests should have raised an alert:\n%s", alerts)
	}
	wantOnHost(loginFile, mockRefreshToken(2))
	if diff := w.Escrow("diff", "-s", "one", "--all").Want(0).WantStdoutPart("planted").Stdout; strings.Contains(diff, realMark) {
		t.Errorf("the diff has a real token:\n%s", diff)
	}
	w.Escrow("commit", "-s", "one", "--all", "--allow-risky").Want(0)
	wantOnHost(loginFile, "planted")
	wantOnHost(loginFile, mockToken("access", 2))

	// The agent logs out and in, and makes a key. It has none of the real values, even once they are on the host.
	w.Escrow(command("two", `
answer=$(exchange); access=$(field access_token <<< "$answer")
rm ~/.claude/.credentials.json
echo "{\"claudeAiOauth\": {\"accessToken\": \"$access\", \"refreshToken\": \"$(field refresh_token <<< "$answer")\", \"expiresAt\": 2}}" > ~/.claude/.credentials.json
key=$(post api.anthropic.com/api/oauth/claude_cli/create_api_key null -H "Authorization: Bearer $access" | field raw_key)
echo "{\"primaryApiKey\": \"$key\", \"theme\": \"dark\"}" > ~/.claude.json
as_command true
post api.anthropic.com/v1/messages {} -H "X-Api-Key: $key" | grep -c ^event:.message_stop
post api.anthropic.com/v1/messages {} -H "Authorization: Bearer $access" | grep -c ^event:.message_stop
`+searchForLogin(w.Home))...).Want(0).WantStdout("1\n1\nsearched\n").WantNoStderr("pending")
	wantOnHost(loginFile, mockRefreshToken(3))
	wantOnHost("~/.claude.json", providerKey)
	wantOnHost("~/.claude.json", "dark")

	// A key that is pasted into the agent works at once, and leaves the stage.
	w.must(os.Remove(w.Path("~/.claude.json")))
	pasting := w.Start(w.Command("escrow", command("three", `read -r key; echo "{\"primaryApiKey\": \"$key\"}" > ~/.claude.json
post api.anthropic.com/v1/messages {} -H "X-Api-Key: $key" | grep -c ^event:.message_stop; as_command true; `+searchForLogin(w.Home))...))
	pasting.Send(providerKey)
	pasting.Wait().Want(0).WantStdout("1\nsearched\n").WantNoStderr("pending").WantNoStderr("replaced")
	wantOnHost("~/.claude.json", providerKey)
	w.Escrow(command("three", `echo '{"primaryApiKey": "sk-ant-api03-another0123456789"}' > ~/.claude.json`)...).Want(0).WantStderr("has replaced your login")

	// Without the wall, a key that is not the session's is passed on.
	const other = `curl -s https://api.anthropic.com/ -H 'X-Api-Key: sk-ant-api03-somebodyElses0123456789'`
	w.Inside(other, "-s", "two", "--agent", "claude").Want(0).WantStdoutPart("not this session's")
	w.Inside(other, "-s", "two", "--agent", "claude", "--allow-cred", "anthropic").Want(0).WantStdout("hello api.anthropic.com\n")

	// After a kill nothing says who wrote the stand-in, so the host's login stays.
	killed := w.Start(w.Command("escrow", command("killed", `exec 3> ~/.claude/.credentials.json; echo '{"claudeAi' >&3; echo written; read -r _`)...))
	killed.Expect("written")
	keeper, err := harness.FindKeeper(killed.PID())
	w.must(err)
	defer keeper.Close()
	w.must(keeper.Kill())
	killed.Wait()
	w.Escrow("status", "-s", "killed").Want(0).WantStdoutPart(".credentials.json")
	wantOnHost(loginFile, mockRefreshToken(3))
	w.provider.wantNoFaults(t)
}
