package policy

import (
	"encoding/binary"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"
)

func TestFindRoot(t *testing.T) {
	w := newWorld(t)
	w.write("sub/escrow.toml", "")
	w.write("~/.git/HEAD", "")
	w.write("~/plain/FORMWORK.toml", "")
	w.link("~/short", "sub")
	for cwd, want := range map[string]string{"sub": ".", "~/short": ".", "~/plain/a/b": "~/plain", "~/src": "~/src", "~": "~"} {
		if got, err := FindRoot(w.path(cwd), w.Home, ""); got != w.path(want) {
			t.Errorf("from %s: %s, %v; want %s", cwd, got, err, want)
		}
	}
	w.Cwd = w.Home
	w.expect("write ~/x staged stage")
	w.Flags.Root = "."
	w.expect("write ~/x staged readwrite")
	w.Flags.Root = "missing"
	w.refuses("--root: missing is not a directory")
}

func TestOtherProjects(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"lib", ".hidden", "tools", "dotfiles"} {
		w.write("../"+name+"/.git/HEAD", "")
	}
	w.link("~/.vimrc", "../dotfiles/vimrc")
	w.Environ = append(w.Environ, "PATH="+w.path("../tools/bin"))
	w.expect("read ../lib/x denied", "read ../.hidden/x allowed", "read ../tools/x allowed", "read ../dotfiles/x allowed", "read ../plain/x allowed")
	w.Flags = Flags{Read: []string{"../lib/docs", "~/src", "**/*.md"}}
	w.expect("read ../lib/docs/x allowed", "read ../lib/x.md denied", "read ../lib/docs/.env denied")
}

func TestSharedGitDirectory(t *testing.T) {
	w := newWorld(t)
	w.git(".", "init", "-q")
	w.git(".", "commit", "-q", "--allow-empty", "-m", "first")
	w.git(".", "worktree", "add", "-q", "../tree")
	w.git(".", "clone", "-q", ".", "../origin")
	w.git(".", "submodule", "add", "-q", w.path("../origin"), "module")
	w.Cwd = w.path("../tree")
	w.expect("write .git/objects/x staged readwrite", "read main.go denied")
	w.Cwd = w.path("module")
	w.expect("write .git/modules/module/index staged readwrite", "write .git/index staged stage")
	for _, claimed := range []string{".git", ".git/worktrees/tree", ".git/modules/module"} {
		w.write("../forged/.git", "gitdir: "+w.path(claimed)+"\n")
		w.Cwd = w.path("../forged")
		w.expect("write " + claimed + "/x denied")
	}
}

func TestFilesFromRootDownAndAround(t *testing.T) {
	w := newWorld(t)
	w.write("escrow.toml", `rules = ["deny:$ROOT/inner/a", "passthrough:~/out"]`)
	w.write(".aiignore", "*.key\n")
	w.write("inner/.git/HEAD", "")
	w.write("inner/.aiignore", "!*.key\n*.tmp\n")
	w.write("inner/sub/.aiignore", "!keep.tmp\n/b\n")
	w.write("inner/sub/escrow.toml", `rules = ["deny:$CWD/c"]`)
	w.Cwd = w.path("inner/sub")
	w.expect("read inner/a denied", "write ~/out/x staged stage", "read inner/x.key denied", "read inner/sub/x.tmp denied",
		"read inner/sub/keep.tmp allowed", "read inner/sub/b denied", "read inner/b allowed", "read inner/sub/c denied")
}

func TestIgnoreFileAboveAnUnmarkedRoot(t *testing.T) {
	w := newWorld(t)
	w.write("~/.aiignore", "*.txt\n")
	w.write("~/src/.aiignore", "*.key\n/secret\n")
	w.expect("read a.key allowed")

	w.write("~/src/plain/.aiignore", "!*.key\n")
	w.Cwd = w.path("~/src/plain")
	w.expect("read ~/src/plain/a.key denied", "read ~/src/secret denied", "read ~/src/plain/secret allowed", "read ~/src/plain/a.txt allowed")
	w.Flags.Root = w.Cwd
	w.expect("read ~/src/plain/a.key denied")
}

func TestCompleteFile(t *testing.T) {
	w := newWorld(t)
	w.user(`rules = ["deny:$ROOT/mine", "readwrite:~/notes"]`)
	w.write("FORMWORK.toml", "[fs]\nreads = ['/opt/**']\nwrites = ['$CWD/**']\nwrite-subtract = ['$CWD/ro']\nsubtract = ['$CWD/no']")
	w.Command = []string{"/bin/claude"}
	w.refuses("the whole environment")
	w.trust()
	w.expect("read /opt/x allowed", "read /srv/x denied", "write x staged", "write ro denied", "read no denied", "read mine denied",
		"read /etc/gitconfig allowed", "write ~/notes/x denied", "write /tmp/x denied", "read .env denied", "write ~/.claude/history.jsonl allowed passthrough")
	w.write("FORMWORK.toml", "extends = ['builtin:default']")
	w.expect("read /srv/x allowed", "write ~/notes/x staged stage")
	if got := w.load().Net.Decide("api.anthropic.com", 443); got.Decision != Allowed {
		t.Errorf("the default took away the agent's host: %+v", got)
	}
	w.write("escrow.toml", "")
	w.expect("write ~/notes/x staged readwrite")
}

func TestAgents(t *testing.T) {
	w := newWorld(t)
	for _, agent := range Agents() {
		w.Command = []string{agent}
		if p := w.load(); p.Agent != agent {
			t.Errorf("Agent = %q, want %q", p.Agent, agent)
		}
	}
	w.Command = []string{"claude"}
	w.expect("write ~/.claude/projects/a/log allowed", "write ~/.claude/projects/a/memory/m staged stage", "read ~/.codex/auth.json denied")
	w.Flags.Agent = "opencode"
	w.expect("write ~/.local/share/opentui/x staged scratch", "write ~/.local/share/opencode/tool-output/x staged scratch", "write ~/.config/opencode/plugin/x staged stage")
	w.Flags.Agent = "none"
	w.expect("read ~/.claude/.credentials.json denied")
	w.Flags.Agent = "cluade"
	w.refuses(`did you mean "claude"?`)
}

func TestMerging(t *testing.T) {
	w := newWorld(t)
	w.write("~/.config/escrow/base.toml", `net = { hosts = ["old.example.com"], deny = ["bad.example.com"], publish = [1] }
[mcp.a]
tools = "allow-all"
sampling = "allow"
[mcp.b]
prompts = { deny = ["x"] }`)
	w.user("extends = ['base.toml']\nnet = 'loopback'\nmcp.a.tools.allow = ['/get_.*/']\n[audit]\nlevel = 'full'\nignore = ['file:$ROOT/*.log']")
	w.write(LearnedFile(w.StateDir, w.root), "net.ports = [22]\nnet.hosts = ['a.example.com']\ndiscovery.auto-widen = ['~/w/**']")
	w.Flags = Flags{Net: "ports:443,80", AllowHost: []string{"b.example.com"}, HostPort: []string{"5432"}, Set: []string{"audit.alert = ['process:git push*']"}}
	p := w.load()
	got := fmt.Sprintln(p.Net.Mode, len(p.Net.Hosts), len(p.Net.Deny), p.Net.Ports, p.Net.HostPorts, p.Net.Publish)
	if want := "loopback 2 1 [80 443] [5432] []\n"; got != want {
		t.Errorf("net = %s, want %s", got, want)
	}
	if a := p.MCP["a"]; a.Sampling || !reflect.DeepEqual(a.Tools, Filter{Allow: []string{"/get_.*/"}}) || !p.MCP["b"].Prompts.All {
		t.Errorf("mcp = %+v", p.MCP)
	}
	if want := (Audit{true, []string{"file:" + w.path("*.log")}, []string{"process:git push*"}}); !reflect.DeepEqual(p.Audit, want) {
		t.Errorf("audit = %+v", p.Audit)
	}
	if !slices.Equal(p.AutoWiden, []string{w.path("~/w")}) {
		t.Errorf("auto-widen = %q", p.AutoWiden)
	}
	w.Flags.DenyNet = true
	if n := w.load().Net; n.Mode != NetLoopback || n.Hosts != nil || n.Ports != nil {
		t.Errorf("--deny-net left %+v", n)
	}
}

func TestEnviron(t *testing.T) {
	env := []string{
		"PWD=/", "GIT_AUTHOR_NAME=x", "TOKENIZERS_PARALLELISM=1", "MY_API_KEY=x", "PGPASSWORD=x", "GITHUB_TOKEN=x",
		"A=ghp_" + strings.Repeat("a", 36), "DB=postgres://u:p@db.example.com/x", "URL=ssh://git@example.com:22/x", "LC_ALL=C",
	}
	for setting, want := range map[string]string{
		"":                    "PWD GIT_AUTHOR_NAME TOKENIZERS_PARALLELISM URL LC_ALL",
		`env = "passthrough"`: "PWD GIT_AUTHOR_NAME TOKENIZERS_PARALLELISM MY_API_KEY PGPASSWORD A DB URL LC_ALL",
		`env.allowlist = ["LC_*", "DB", "GITHUB_TOKEN"]`:                                            "DB LC_ALL",
		`env.scrub = { allow = ["MY_API_KEY", "GITHUB_TOKEN"], deny = ["GIT_*", "TOKEN*", "URL"] }`: "PWD MY_API_KEY LC_ALL",
		`allow-credentials = ["github"]`:                                                            "PWD GIT_AUTHOR_NAME TOKENIZERS_PARALLELISM GITHUB_TOKEN URL LC_ALL",
	} {
		w := newWorld(t)
		w.user(setting)
		kept, dropped := w.load().Environ(env)
		for i := range kept {
			kept[i], _, _ = strings.Cut(kept[i], "=")
		}
		if got := strings.Join(kept, " "); got != want || len(kept)+len(dropped) != len(env) {
			t.Errorf("%s: kept %s, want %s", setting, got, want)
		}
	}
}

func TestWhitelist(t *testing.T) {
	w := newWorld(t)
	w.Flags.Whitelist = "list"
	w.write("list", "# note\n[write]\n/srv/out/\n\n[read]\n~/private\n")
	w.expect("write /srv/out/x allowed passthrough", "read ~/private/x denied", "write /etc/x staged stage", "write /tmp/x staged stage", "write x staged readwrite")
	w.write("list", "[raed]\n/x\n")
	w.refuses("list:1", `did you mean "[read]"?`)
	w.write("list", "/x\n")
	w.refuses("list:1", "no section")
}

func TestBadPolicies(t *testing.T) {
	for content, want := range map[string][]string{
		"\nrulez = []":                                               {"escrow.toml:2", `did you mean "rules"?`},
		"rules = [\n'read:/a',\n'deyn:/b',\n]":                       {"escrow.toml:3", `did you mean "deny"?`},
		"rules = ['deny:secrets']":                                   {":1", `"$ROOT/secrets"`},
		"rules = ['deny:$ROT/x']":                                    {`did you mean "$ROOT"?`},
		"rules = ['deny:**/*.{pem,key}']":                            {"{a,b} is not expanded"},
		"rules = ['deny:$ROOT/{a/b,c}']":                             {"{a,b} is not expanded"},
		"rules = ['deny:/home/$USER/notes']":                         {"$USER is not expanded"},
		"rules = ['protect:$ROOT/a, $ROOT/b']":                       {"$ROOT is not expanded"},
		"mcp.x.tools.deny = ['delete_*']":                            {"no wildcard", `"/delete_.*/"`},
		"rules = ['deny:/a/[b']":                                     {"not closed"},
		"rules = ['deny:/a/*/../b']":                                 {"cannot follow a wildcard"},
		"rules = ['deny:']":                                          {"empty"},
		"rules = ['/a']":                                             {"no verb"},
		"rules = 'deny:/a'":                                          {"list of strings"},
		"rules = []\n\nrules = []":                                   {":3", "already set on line 1"},
		"[fs]\nrules = ['deny:/a']":                                  {":2", "move it above"},
		"\n\nrules = [“deny:/a”]":                                    {":3", "curly quotes"},
		"\n# caf\xe9":                                                {":2", "not UTF-8"},
		"mode = 'unviel'":                                            {`did you mean "unveil"?`},
		"mode = 'subtractive'\nfs.read-mode = 'closed'":              {"disagree"},
		"net.ports = [70000]":                                        {"not a port"},
		"net.hosts = ['a b']":                                        {"escrow.toml:1"},
		"allow-credentials = ['awz']":                                {`did you mean "aws"?`},
		"[mcp.x]\ntools.deny = ['/(/']":                              {":2", "bad regex"},
		"audit.alert = ['fiel:x']":                                   {`did you mean "file"?`},
		"extends = ['builtin:defualt']":                              {`did you mean "builtin:default"?`},
		"extends = ['nowhere.toml']":                                 {":1", "does not exist"},
		"extends = ['./escrow.toml']":                                {"cycle"},
		"[[rules]]":                                                  {"arrays of tables"},
		"a = " + strings.Repeat("[", 500_000):                        {"escrow.toml:1"},
		strings.Repeat("#", maxFileSize+1):                           {"limit of 1 MiB"},
		"rules = [" + strings.Repeat("'deny:/a',", maxRules+1) + "]": {"limit of 10000"},
	} {
		w := newWorld(t)
		w.write("escrow.toml", content)
		w.refuses(want...)
	}
}

func TestInputsThatAreNotFiles(t *testing.T) {
	w := newWorld(t)
	w.must(syscall.Mkfifo(w.path(".aiignore"), 0o600))
	w.refuses("not a regular file")
	w.must(os.Remove(w.path(".aiignore")))
	w.link(".aiignore", "~/.netrc")
	w.refuses("cannot read")
	w.write("~/.netrc", "password\n")
	w.refuses("which the sandbox may not read")
	w.Flags = Flags{NoAutoIgnore: true, IgnoreFiles: []string{"absent"}}
	w.refuses("cannot read " + w.path("absent"))
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	wide := func(order binary.AppendByteOrder) func(string) string {
		return func(s string) string {
			var data []byte
			for _, unit := range utf16.Encode([]rune(byteOrderMark + s)) {
				data = order.AppendUint16(data, unit)
			}
			return string(data)
		}
	}
	for name, save := range map[string]func(string) string{
		"BOM":      func(s string) string { return byteOrderMark + s },
		"CRLF":     strings.NewReplacer("\n", "\r\n").Replace,
		"CR":       strings.NewReplacer("\n", "\r").Replace,
		"padded":   strings.NewReplacer("\n", " \t \n  ").Replace,
		"unended":  strings.TrimSpace,
		"UTF-16LE": wide(binary.LittleEndian),
		"UTF-16BE": wide(binary.BigEndian),
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.write("escrow.toml", save("rules = [\n'deny:$ROOT/clé',\n]\n"))
			w.write(".aiignore", save("first\nrésumé/\nlast\n"))
			w.write("list", save("[read]\n~/privé\n"))
			w.Flags.Whitelist = "list"
			w.expect("read clé denied", "read first denied", "read résumé/x denied", "read last denied", "read ~/privé denied", "read other allowed")
		})
	}
	w := newWorld(t)
	w.write(".aiignore", "first\ncl\xe9\n")
	w.refuses(".aiignore:2", "not UTF-8")
	w.write(".aiignore", wide(binary.LittleEndian)("odd")+"x")
	w.refuses(".aiignore:1", "damaged")
	w.write(".aiignore", "cl?\n")
	w.expect("read cl\xe9 denied")
	w.write(".aiignore", "a\x00\n\x00")
	w.refuses(".aiignore:1", "UTF-16")
}
