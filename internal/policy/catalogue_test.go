package policy

import (
	"slices"
	"strings"
	"testing"
)

func TestCatalogueDeniesEachSecretUnderItsType(t *testing.T) {
	const support = "~/Library/Application Support/"
	for kind, names := range map[string][]string{
		"browser":     {"~/.config/vivaldi/Default/Cookies", "~/.var/app/com.google.Chrome/config/x", support + "Arc/User Data/Default/Cookies"},
		"chat":        {"~/.config/Signal/config.json", "~/snap/discord/current/x"},
		"claude":      {"~/.claude.json.backup", "~/.claude.json.backup.1760000000", "~/.claude/file-history/a/b"},
		"codex":       {"~/.codex/.credentials.json"},
		"copilot":     {"~/.copilot/config.json", "~/.copilot/mcp-secrets/a"},
		"cursor":      {"~/.cursor/projects/app/mcp-auth.json", "~/.config/Cursor/User/History/1/a"},
		"editor":      {"~/.viminfo", "~/.config/Code/User/History/1/a", "~/.cache/JetBrains/GoLand2026.1/LocalHistory/changes", support + "Code/Backups/1"},
		"gemini":      {"~/.gemini/mcp-oauth-tokens.json"},
		"gitlab":      {"~/.config/glab-cli/config.yml", support + "glab-cli/config.yml"},
		"history":     {"~/.bash_history", "~/.local/share/fish/fish_history", "~/.psql_history"},
		"huggingface": {"~/.cache/huggingface/token"},
		"keychain":    {"~/.vault-token", "~/.config/op/config"},
		"mysql":       {"~/.my.cnf", "~/.mylogin.cnf"},
		"postgres":    {"~/.pgpass"},
		"rubygems":    {"~/.gem/credentials"},
		"terraform":   {"~/.terraform.d/credentials.tfrc.json"},
		"trash":       {"~/.local/share/Trash/files/notes", "~/.Trash/notes"},
		"wallet":      {"~/.foundry/keystores/deployer", "~/.config/solana/id.json"},
	} {
		w := newWorld(t)
		closed := w.load()
		w.Flags.AllowCred = []string{kind}
		open := w.load()
		for _, name := range names {
			if got := closed.Decide(OpRead, w.target(name)).Lift(); got != "--allow-cred "+kind {
				t.Errorf("%s is lifted by %q, want the type %s", name, got, kind)
			}
			if got := open.Decide(OpRead, w.target(name)); got.Decision != Allowed {
				t.Errorf("%s with the type %s allowed: %+v", name, kind, got)
			}
		}
	}
}

func TestCatalogueLeavesProgramsAndCachesReadable(t *testing.T) {
	w := newWorld(t)
	p := w.load()
	for _, name := range []string{
		"~/.terraform.d/plugins/a", "~/.terraform.d/plugin-cache/a", "~/.pulumi/bin/pulumi", "~/.pulumi/plugins/a", "~/.fly/bin/flyctl",
		"~/.cache/huggingface/hub/a", "~/.gem/ruby/3.3.0/gems/a", "~/.foundry/bin/forge", "~/.duckdb/extensions/a", "~/.conan2/p/a",
		"~/.config/composer/vendor/bin/a", "~/.hex/packages/a", "~/.ivy2/cache/a", "~/.sbt/boot/a", "~/.ollama/models/a", "~/.minikube/bin/a",
		"~/.local/share/nvim/lazy/a", "~/.vscode-server/bin/a", "~/.cursor/skills/a", "~/.amp/bin/amp", "~/.config/configstore/update.json",
		"~/.local/share/jupyter/runtime/kernel-1.json", "~/.cache/JetBrains/GoLand2026.1/tmp/a", "~/.ansible/collections/a",
	} {
		if got := p.Decide(OpRead, w.target(name)); got.Decision != Allowed {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

// A path or a variable under two types would be lifted by neither.
func TestCatalogueTypesDoNotOverlap(t *testing.T) {
	p := newWorld(t).load()
	rules := slices.DeleteFunc(slices.Clone(p.Rules), func(r Rule) bool { return !strings.HasPrefix(r.Source, sourceCatalogue) || r.Floating() })
	for _, outer := range rules {
		for _, inner := range rules {
			if outer.Source != inner.Source && outer.Matches(Target{Path: inner.Prefix()}) {
				t.Errorf("%s (%s) covers %s (%s)", outer.Text, outer.Source, inner.Text, inner.Source)
			}
		}
	}
	names := slices.Sorted(slices.Values(p.Env.Credentials))
	for i := 1; i < len(names); i++ {
		if names[i] == names[i-1] {
			t.Errorf("%s is listed twice", names[i])
		}
	}
}

func TestCatalogueFollowsVariables(t *testing.T) {
	w := newWorld(t)
	w.Environ = append(w.Environ, "XDG_CONFIG_HOME=/x/config", "XDG_DATA_HOME=/x/data", "XDG_STATE_HOME=/x/state", "XDG_CACHE_HOME=/x/cache",
		"HF_HOME=/x/hf", "PGPASSFILE=/x/pgpass", "HISTFILE=/x/history")
	w.expect(
		"read /x/config/rclone/rclone.conf denied", "read ~/.config/rclone/rclone.conf denied", "read /x/data/Trash/files/a denied",
		"read /x/state/nvim/shada/main.shada denied", "read /x/cache/JetBrains/a/LocalHistory/b denied", "read /x/config/nvim/init.lua allowed",
		"read /x/hf/token denied", "read /x/hf/hub/a allowed", "read /x/pgpass denied", "read /x/history denied",
	)
}

func TestAHistoryThatIsTurnedOffDoesNotDenyTheNullDevice(t *testing.T) {
	w := newWorld(t)
	w.link("~/.mysql_history", "/dev/null")
	w.Environ = append(w.Environ, "HISTFILE=/dev/null")
	w.expect("read /dev/null allowed")
}
