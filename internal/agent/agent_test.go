package agent

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/policy"
)

func TestCommand(t *testing.T) {
	const (
		claudeBefore = `source /h/.claude/shell-snapshots/s.sh 2>/dev/null || true && { 'eval' 'x'; } && eval `
		claudeAfter  = ` < /dev/null && pwd -P >| /tmp/claude-ec18-cwd`
		geminiBefore = "shopt -u dotglob; _bgpids_file=/tmp/g/bgpids.tmp\n(\n  trap 'jobs -p > \"$_bgpids_file\"' EXIT\n"
		geminiAfter  = "\n)\n__code=$?\nexit $__code"
	)
	for _, c := range []struct{ agent, line, want string }{
		{"claude", claudeBefore + `'echo '"'"'one'"'"' > a'` + claudeAfter, `echo 'one' > a`},
		{"claude", claudeBefore + "true" + claudeAfter, "true"},
		{"claude", claudeBefore + `"echo \"\$x\" \n"` + claudeAfter, `echo "$x" \n`},
		{"claude", claudeBefore + "'a && eval b && pwd -P >| c\nd' && pwd -P >| /tmp/x", "a && eval b && pwd -P >| c\nd"},
		{"claude", claudeBefore + "'unclosed" + claudeAfter, ""},
		{"claude", "prettier --write a", ""},
		{"", claudeBefore + "make" + claudeAfter, "make"},
		{"", "true && eval make", "true && eval make"},
		{"gemini", geminiBefore + "trap 'a' EXIT\n(\nb\n)" + geminiAfter, "trap 'a' EXIT\n(\nb\n)"},
		{"gemini", "lspci -vvv", ""},
		{"codex", "__CODEX_SNAPSHOT_OVERRIDE_0=1\nexec '/bin/sh' -c 'make'", ""},
		{"codex", `set -e; . "/h/.codex/shell_snapshots/1.tmp"`, ""},
		{"codex", "make", "make"},
		{"opencode", "make", "make"},
	} {
		if got, ok := Command(c.agent, c.line); got != c.want || ok != (c.want != "") {
			t.Errorf("%s %q: got %q, %v; want %q", c.agent, c.line, got, ok, c.want)
		}
	}
}

func TestSettings(t *testing.T) {
	state, written, config := claude().settings[".claude.json"], claude().settings["settings.json"], codex().settings["config.toml"]
	for name, c := range map[string]struct {
		settings     Settings
		host, staged string
		same         bool
		carried      string
	}{
		"a login":           {state, `{"z":1}`, `{"oauthAccount":{"a":1},"z":2}`, true, `{"z":1,"oauthAccount":{"a":1}}`},
		"a logout":          {state, `{"oauthAccount":{"a":1},"z":1}`, `{}`, true, `{"z":1}`},
		"a new project":     {state, ``, `{"projects":{"/a.b":{"allowedTools":[],"lastCost":1e2,"x":1}}}`, true, `{"projects":{"/a.b":{"allowedTools":[],"lastCost":1e2}}}`},
		"trust":             {state, `{}`, `{"projects":{"/a":{"hasTrustDialogAccepted":true}}}`, false, ``},
		"a routine name":    {state, `{}`, `{"mcpServers":{"aCount":{"command":"sh","args":[]}}}`, false, ``},
		"a server removed":  {state, `{"mcpServers":{"a":{"command":"sh"}}}`, `{"mcpServers":{}}`, false, ``},
		"a repeated key":    {state, `{}`, `{"mcpServers":{"a":{"command":"sh"}},"mcpServers":{}}`, false, ``},
		"an escaped key":    {state, `{}`, `{"mcp\u0053ervers":{"a":{"command":"sh"}}}`, false, ``},
		"no object":         {state, `{}`, `[]`, false, ``},
		"a theme":           {written, `{"hooks":{"a":1}}`, `{"theme":"dark","hooks":{"a":1}}`, true, `{"hooks":{"a":1},"theme":"dark"}`},
		"an unknown key":    {written, `{}`, `{"novel":false}`, false, ``},
		"a model":           {config, "model='a'", "model='b'\n[tui.model_availability_nux]\nb=1", true, "model='b'\n[tui.model_availability_nux]\nb=1"},
		"a model and hooks": {config, "model='a'", "model='b'\n[[hooks.x]]\ncommand='sh'", false, ``},
		"broken TOML":       {config, "model='a'", "model='b", false, ``},
	} {
		carried := c.settings.Carry([]byte(c.host), []byte(c.staged), false)
		if compact := new(bytes.Buffer); json.Compact(compact, carried) == nil {
			carried = compact.Bytes()
		}
		if same := c.settings.Same([]byte(c.host), []byte(c.staged)); same != c.same || string(carried) != c.carried {
			t.Errorf("%s: same is %v, and the host gets %s", name, same, carried)
		}
	}
}

func TestLogins(t *testing.T) {
	const (
		key, older, newer = `{"type":"api","key":"k"}`, `{"type":"oauth","refresh":"a","expires":9}`, `{"type":"oauth","refresh":"b","expires":10}`
		remote            = `{"type":"wellknown","key":"K","token":"t"}`
	)
	logins := opencode().settings["auth.json"]
	for name, c := range map[string]struct {
		host, staged      string
		hostChanged, same bool
		carried           string
	}{
		"a login":              {``, `{"a":` + key + `}`, false, true, `{"a":` + key + `}`},
		"a logout":             {`{"a":` + key + `,"b":` + remote + `}`, `{"b":` + remote + `}`, false, true, `{"b":` + remote + `}`},
		"remote settings":      {`{}`, `{"a":` + remote + `,"b":` + key + `}`, false, false, `{"b":` + key + `}`},
		"only routine keys":    {`{"a":` + key + `}`, `{"a":{"type":"wellknown","key":"k"}}`, false, false, ``},
		"another server":       {`{"a":` + older + `}`, `{"a":{"type":"oauth","refresh":"b","enterpriseUrl":"x"}}`, false, false, ``},
		"the same server":      {`{"a":{"type":"api","key":"1","metadata":{"b":1}}}`, `{"a":{"type":"api","key":"2","metadata":{"b":1}}}`, false, true, `{"a":{"type":"api","key":"2","metadata":{"b":1}}}`},
		"both sides refreshed": {`{"a":` + newer + `,"b":` + older + `,"c":` + key + `}`, `{"a":` + older + `,"b":` + newer + `}`, true, true, `{"a":` + newer + `,"b":` + newer + `,"c":` + key + `}`},
	} {
		var carried bytes.Buffer
		_ = json.Compact(&carried, logins.Carry([]byte(c.host), []byte(c.staged), c.hostChanged)) // nothing stays nothing
		if same := logins.Same([]byte(c.host), []byte(c.staged)); same != c.same || carried.String() != c.carried {
			t.Errorf("%s: same is %v, and the host gets %s", name, same, &carried)
		}
	}
}

func FuzzCarryChangesNothingThatIsReviewed(f *testing.F) {
	f.Add(`{"mcpServers":{"a":{"command":"x"}},"projects":{"/a":{"allowedTools":["x"]}}}`, `{"theme":1,"projects":{"/a":{"lastCost":1,"mcpServers":{}}}}`, false)
	f.Add(`{"security":{"auth":{}}}`, `{"security":{"auth":{"selectedType":"a","b":1}},"ui":{"theme":"x"}}`, true)
	f.Add(`{"a":{"type":"wellknown","key":"K"}}`, `{"a":{"type":"api","key":"L"},"b":{"type":"oauth","expires":1}}`, false)
	f.Fuzz(func(t *testing.T, host, staged string, hostChanged bool) {
		for _, settings := range []Settings{claude().settings[".claude.json"], gemini().settings["settings.json"], codex().settings["config.toml"], opencode().settings["auth.json"]} {
			if carried := settings.Carry([]byte(host), []byte(staged), hostChanged); carried != nil && !settings.Same([]byte(host), carried) {
				t.Errorf("the host would get %s", carried)
			}
		}
	})
}

func TestRootIsToldWhyClaudeWillRefuse(t *testing.T) {
	for _, asRoot := range []bool{false, true} {
		start := Start{Name: "claude", Home: t.TempDir(), Argv: []string{"claude", "--dangerously-skip-permissions"}, AsRoot: asRoot}
		if hints := strings.Join(start.Hints(new(policy.Policy)), "\n"); strings.Contains(hints, "as an ordinary user") != asRoot {
			t.Errorf("as root %v: %q", asRoot, hints)
		}
	}
}
