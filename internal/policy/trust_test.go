package policy

import (
	"errors"
	"testing"
)

func TestWideningNeedsTrust(t *testing.T) {
	for _, c := range []struct{ user, project, want string }{
		{"", `rules = ["readwrite:~/notes"]`, "readwrite:~/notes"},
		{"", `rules = ["readwrite:~/.bashrc"]`, "readwrite:~/.bashrc"},
		{"", `rules = ["passthrough:$ROOT"]`, "passthrough:$ROOT"},
		{"", `rules = ["passthrough:$ROOT/.git/hooks"]`, "passthrough:"},
		{"", `rules = ["scratch:/etc"]`, "scratch:/etc"},
		{"", `rules = ["readwrite:**/x"]`, "readwrite:**/x"},
		{"", `rules = ["read:$ROOT/../lib/docs"]`, "lib/docs"},
		{"", `rules = ["read:$ROOT/../lib/*.go"]`, "lib/*.go"},
		{"", `rules = ["socket:/run/docker.sock"]`, "socket:"},
		{"", `net = "loopback"`, "loopback"},
		{"", `net.hosts = ["a.example.com"]`, "a.example.com"},
		{"", `net.ports = [443]`, "443"},
		{"", `net.host-ports = [22]`, "22"},
		{"", `net.publish = [80]`, "80"},
		{"", `env = "passthrough"`, "whole environment"},
		{"", `env.scrub.allow = ["MY_KEY"]`, "MY_KEY"},
		{"", `env.allowlist = ["*"]`, "variable *"},
		{"", `allow-credentials = ["ssh"]`, "ssh"},
		{"", `extends = ["builtin:codex"]`, "codex"},
		{"", `mcp.x.tools = "allow-all"`, "server x"},
		{"", `audit.ignore = ["file:*"]`, "file:*"},
		{"", `discovery.auto-widen = ["/**"]`, "learn"},
		{`mode = "unveil"`, `mode = "subtractive"`, "reading all"},
		{`mode = "unveil"`, `rules = ["read:~/x"]`, "read:~/x"},
		{`rules = ["exec:/usr"]`, `exec = "unrestricted"`, "any program"},
		{`rules = ["exec:/usr"]`, `rules = ["exec:$ROOT"]`, "exec:$ROOT"},
		{`rules = ["stage:$ROOT/a/b"]`, `rules = ["readwrite:$ROOT/*/b"]`, "*/b"},
		{`rules = ["scratch:**/out"]`, `rules = ["readwrite:$ROOT/out"]`, "$ROOT/out"},
		{`env.allowlist = ["PATH"]`, `env.scrub = {}`, "allow-list"},
		{`mcp.x.tools.deny = ["rm"]`, `mcp.x.tools.deny = ["ls"]`, "server x"},
		{`audit.level = "full"`, `audit.level = "changes"`, "audit"},
	} {
		t.Run(c.project, func(t *testing.T) {
			w := newWorld(t)
			w.write("../lib/.git/HEAD", "")
			w.user(c.user)
			w.write("escrow.toml", c.project)
			w.refuses("not trusted", c.want)
			w.trust()
			w.load()
		})
	}
}

func TestNarrowingNeedsNoTrust(t *testing.T) {
	for _, project := range []string{
		`rules = ["deny:**/*.pem", "protect:$ROOT/go.mod", "read:/opt", "readwrite:$ROOT/src/*", "scratch:$ROOT/build"]`,
		`mode = "unveil"`, `net = "deny"`, `net.deny = ["a.example.com"]`, `exec.allowlist = ["/usr/bin/*"]`,
		`env.scrub.deny = ["X"]`, `env.allowlist = ["PATH", "HOME"]`, `mcp.x.tools = "deny"`, `audit.level = "full"`,
		`extends = ["builtin:default"]`,
	} {
		w := newWorld(t)
		w.write("escrow.toml", project)
		if _, err := Load(w.Options); err != nil {
			t.Errorf("%s: %v", project, err)
		}
	}
}

func TestCompleteFileCannotDropDeniesUnasked(t *testing.T) {
	w := newWorld(t)
	w.write("../lib/.git/HEAD", "")
	w.write("FORMWORK.toml", "mode = 'subtractive'\nenv.scrub = {}")
	w.refuses("reading " + w.path("../lib"))
}

func TestTrustFollowsContentAndLinks(t *testing.T) {
	w := newWorld(t)
	untrusted := func(why string) {
		t.Helper()
		_, err := Load(w.Options)
		if _, ok := errors.AsType[*UntrustedError](err); !ok {
			t.Fatalf("%s: got %v, want an UntrustedError", why, err)
		}
		w.trust()
		w.load()
	}
	w.write("escrow.toml", `extends = ["base.toml"]`)
	w.write("base.toml", `rules = ["passthrough:$ROOT/out", "deny:$ROOT/data"]`)
	w.Untrusted = true
	w.expect("write out/x staged", "read data denied")
	w.Untrusted = false
	untrusted("at first")
	w.expect("write out/x allowed")
	w.write("base.toml", `rules = ["passthrough:$ROOT/out"]`)
	untrusted("after the base changed")
	w.link("out", "~/elsewhere")
	untrusted("after the grant became a link")

	request, err := RequestTrust(w.Options)
	w.must(err)
	w.must(request.Revoke())
	w.refuses("not trusted")
	w.Flags.Blueprint = "escrow.toml"
	w.expect("write ~/elsewhere/x allowed")
}

func TestRepositoryCannotRedirectTheUsersGrants(t *testing.T) {
	w := newWorld(t)
	w.user(`rules = ["passthrough:$ROOT/out/logs", "passthrough:$ROOT/all", "passthrough:$ROOT/plain"]`)
	w.link("out", "~/elsewhere")
	w.link("all", ".")
	w.expect("write ~/elsewhere/logs/x staged", "write main.go staged", "write plain/x allowed")
}

func TestIgnoreLineCannotHideAGrant(t *testing.T) {
	w := newWorld(t)
	w.write(".aiignore", "Makefile/\n")
	w.write("escrow.toml", `rules = ["passthrough:$ROOT/Makefile"]`)
	w.refuses("not trusted")
}

func TestStarterIsTrusted(t *testing.T) {
	w := newWorld(t)
	starter, err := NewStarter(w.Options)
	w.must(err)
	w.must(starter.Write([]string{"a.example.com"}, []string{"b.example.com"}))
	w.must(starter.Trust())
	for host, want := range map[string]Decision{"a.example.com": Allowed, "b.example.com": Denied} {
		if got := w.load().Net.Decide(host, 443); got.Decision != want {
			t.Errorf("%s: %+v", host, got)
		}
	}
}

func TestUserDirIsMadeOnlyWhereItNeedsProtecting(t *testing.T) {
	w := newWorld(t)
	for _, rule := range []string{"stage:~", "passthrough:~"} {
		w.Flags.Rules = []string{rule}
		w.must(w.load().MakeUserDir(w.Environ))
		if made := exists(w.path("~/.config/escrow")); made != (rule == "passthrough:~") {
			t.Errorf("%s: made = %v", rule, made)
		}
	}
}
