package gitrepo

import (
	"io/fs"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestParseConfigAgreesWithGit(t *testing.T) {
	f, r := newHome(t), rand.New(rand.NewPCG(1, 1))
	pieces := []string{
		"\n", "\n", "\r\n", "\nKey = ", "\nk2=", "\nk = v ", "\n[Core]", "\n[a.B]", "\n[r \"S\\\"x.y\"]", "[ \"x\"]", "[a \"b\" ]", "[]", "[", "]",
		" ", "\"", "\"q #\"", "\"\"", "\\\n", "\\\r\n", "\\n", "\\\\", "\\", "#", ";", "=", "v", "-", "\v", "\xff",
	}
	valid := 0
	for range 500 {
		config := []string{"[s]k=", "\ufeff[s]\n", "k="}[r.IntN(3)]
		for range r.IntN(9) {
			config += pieces[r.IntN(len(pieces))]
		}
		f.write("config", config)
		listing, gitErr := f.command("exec git config -f config -lz").Output()
		settings, err := parseConfig([]byte(config))
		if (err == nil) != (gitErr == nil) {
			t.Fatalf("%q: got %v, git gave %v", config, err, gitErr)
		}
		if err != nil {
			continue
		}
		valid++
		records := strings.Split(string(listing), "\x00")
		if len(records)-1 != len(settings) {
			t.Fatalf("%q: got %q, git gave %q", config, settings, records)
		}
		for i, s := range settings {
			if records[i] != s.key+"\n"+s.value && records[i]+"\ntrue" != s.key+"\n"+s.value {
				t.Fatalf("%q: got %q, git gave %q", config, s, records[i])
			}
		}
	}
	if valid < 100 || valid > 400 {
		t.Errorf("%d of 500 cases were valid", valid)
	}
}

func TestEverydayGitRaisesNoFlag(t *testing.T) {
	f := newRepo(t)
	f.sh("git clone -q --bare . ../up.git; mkdir -p ../new/.git")
	f = f.in("../new")
	for _, script := range []string{
		"git init -q; commit one", "git remote add origin ../up.git; git fetch -q", "git checkout -qb fix; git push -qu origin fix",
		"git remote add a git@example.com:me/app.git; git remote add b https://me:p%40ss@example.com/app; git remote add c 'ssh://git@[::1]:22/app'",
		"git config user.name U; git remote rename a d; git remote remove b", "git submodule add -q ~/up.git deps/lib; commit two",
		"git gc -q", "git submodule --quiet deinit -f deps/lib", "rm -r .git; mkdir .git", "git clone -q ../up.git ../clone; mv ../clone/.git/* .git",
	} {
		before := f.snapshot(".git")
		f.sh(script)
		for rel, after := range f.snapshot(".git") {
			if reason := Risk(rel, 0, func() ([]byte, []byte) { return []byte(before[rel]), []byte(after) }); reason != "" {
				t.Errorf("%s: %s: %s", script, rel, reason)
			}
		}
	}
}

func TestConfigRisk(t *testing.T) {
	const origin = "[remote \"origin\"]\nurl = "
	for _, c := range []struct{ before, after, want string }{
		{"[core]\npager=less\n", "[user]\nname=x\n[CORE] Pager = \"less\" # same\n", ""},
		{"", "[core] fsmonitor = x", "sets core.fsmonitor"},
		{"", "[user]\nname = x # \\\n[alias]\nst = !x", "sets alias.st"},
		{"", "[user \"x\"]\nname = x", "sets user.x.name"},
		{"", "[filter \"\x1b\"]\nclean = x", `sets filter.\x1b.clean`},
		{"[core]\npager=less", "[core]\npager=x", "sets core.pager"},
		{"[core]\nhooksPath=/dev/null", "", "removes core.hookspath"},
		{"[include]\npath=a\n[core]\npager=less", "[core]\npager=less\n[include]\npath=a", "sets core.pager"},
		{"", "[core]\nworktree = /etc", "sets core.worktree"},
		{"", "[submodule \"a\"]\nupdate = !x", "sets submodule.a.update"},
		{"", "[branch \"a\"]\nremote = ext::x", "sets branch.a.remote"},
		{"", origin + "ext::sh -c x", "sets remote.origin.url"},
		{"", origin + "helper://x", "sets remote.origin.url"},
		{"", origin + "-oProxyCommand=x:y", "sets remote.origin.url"},
		{"", origin + "ssh://%2doProxyCommand=x/y", "sets remote.origin.url"},
		{origin + "https://a.example/x", origin + "https://b.example/x", "changes remote.origin.url"},
		{origin + "a\nurl = b", origin + "b", "changes remote.origin.url"},
		{origin + "a", origin + "a\nurl = b", "changes remote.origin.url"},
		{origin + "a", "", ""},
		{"", "[remote \"host:path\"]\nurl = b", "sets remote.host:path.url"},
		{"", origin + "a\nfetch = +refs/heads/*:refs/remotes/origin/*\nfetch = +refs/tags/v1:refs/tags/v1", ""},
		{"", origin + "a\nfetch = +refs/heads/*:refs/heads/*", "sets remote.origin.fetch"},
		{"", origin + "a\nfetch = refs/heads/x:refs/remotes/origin/main", "sets remote.origin.fetch"},
		{"", origin + "a\npush = refs/heads/x", "sets remote.origin.push"},
		{"", origin + "a\npushurl = b", "sets remote.origin.pushurl"},
		{"", "[url \"b\"]\npushInsteadOf = a", "sets url.b.pushinsteadof"},
		{"[remote]\npushDefault = x", "[remote]\npushDefault = x\n[remote \"x\"]\nurl = b", "changes remote.pushdefault"},
		{"[branch \"a\"]\nremote = origin", "[branch \"a\"]\nremote = origin\nremote = host:x", "changes branch.a.remote"},
		{"[branch \"a\"]\nremote = x\nmerge = refs/heads/a", "[branch \"a\"]\nremote = x\nmerge = refs/heads/b", "changes branch.a.merge"},
		{"[branch \"a\"]\nremote = x\nmerge = refs/heads/b", "[branch \"a\"]\nremote = x\nmerge = refs/heads/a", ""},
		{"[submodule \"a\"]\nurl = a", "[submodule \"a\"]\nurl = b", "changes submodule.a.url"},
		{"", "[push]\ndefault = matching", "sets push.default"},
		{"[core]\nbare = false", "[core]\nbare", "sets core.bare"},
		{"[core]\nbare = 1\nbare = no", "[core]\nbare = 1", "changes core.bare"},
		{"", "[extensions]\nrefStorage = files:///elsewhere", "sets extensions.refstorage"},
		{"", "[core", "that cannot be parsed"},
		{"", "[core \"pager\x00\"]\nname=x", "that cannot be parsed"},
	} {
		if got := ConfigRisk([]byte(c.before), []byte(c.after)); strings.TrimPrefix(got, "git config ") != c.want {
			t.Errorf("%q to %q: got %q, want %q", c.before, c.after, got, c.want)
		}
	}
}

func TestRisk(t *testing.T) {
	for _, c := range []struct {
		rel, after string
		mode       fs.FileMode
		risky      bool
	}{
		{"", "", fs.ModeDir, false},
		{"", "gitdir: x", 0, true},
		{"hooks", "", fs.ModeSymlink, true},
		{"hooks/pre-commit", "", 0, true},
		{"rebase-merge/git-rebase-todo", "pick 1 x\n# x, exec\n", 0, false},
		{"rebase-merge/git-rebase-todo", "pick 1 x\n  x make\n", 0, true},
		{"sequencer/opts", "[options]\nStrategy=x", 0, true},
		{"config", "[core]\nworktree=../..", 0, true},
		{"modules/a/config", "[core]\nworktree=../../../a", 0, false},
		{"modules/a/config", "[core]\nworktree=../../../../a", 0, true},
		{"modules/a/config", "[core]\nworktree=../../hooks", 0, true},
	} {
		if got := Risk(c.rel, c.mode, func() ([]byte, []byte) { return nil, []byte(c.after) }); (got != "") != c.risky {
			t.Errorf("%s holding %q: got %q", c.rel, c.after, got)
		}
	}
}

func TestClassify(t *testing.T) {
	id := strings.Repeat("a", 40)
	for want, paths := range map[Part][]string{
		Object:     {"objects/aa/" + id[2:], "objects/pack/pack-" + id + ".idx", "lfs/objects/aa/aa/" + id + id[:24]},
		Index:      {"index"},
		Ref:        {"HEAD", "refs/heads/a/b", "refs/remotes/origin/HEAD"},
		PackedRefs: {"packed-refs"},
		Reflog:     {"logs/HEAD", "logs/refs/heads/main"},
		Transient:  {"index.lock", "refs/heads/main.lock", "FETCH_HEAD", "objects/aa/tmp_obj_x"},
		Config:     {"config", "CONFIG", "config.worktree"},
		Hook:       {"hooks/pre-commit", "Hooks/x.lock", "hooks/config"},
		Redirect:   {"commondir", "gitdir", "objects/info/alternates", "remotes/origin"},
		Script:     {"rebase-merge/git-rebase-todo"},
		Other:      {"hooks/pre-commit.sample", "description", "MERGE_HEAD", "objects/aa/short", "objects/pack/pack-" + id + ".keep"},
	} {
		for _, path := range paths {
			for _, prefix := range []string{"", "worktrees/w/", "modules/deps/lib/", "modules/a/modules/b/"} {
				if got := Classify(prefix + path); got != want {
					t.Errorf("%s: got %d, want %d", prefix+path, got, want)
				}
			}
		}
	}
	if Classify("modules/a/refs/hooks/pre-commit") != Hook || Classify("modules/hooks/HEAD") != Ref || Classify("refs/heads/config") != Ref {
		t.Error("a name was taken for a part of the layout")
	}
	if got := RefName("modules/a/b/refs/heads/main"); got != "refs/heads/main" {
		t.Errorf("RefName: %q", got)
	}
	for path, want := range map[string][2]string{"/a/.git": {"/a/.git", ""}, "/a/.git/x/.git/y": {"/a/.git", "x/.git/y"}, "/a/.github/b.git": {}} {
		if dir, rel, ok := Split(path); [2]string{dir, rel} != want || ok != (dir != "") {
			t.Errorf("Split(%s) = %q, %q, %v", path, dir, rel, ok)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add("[remote \"o\"]\n\turl = \"a\\\n\" ; c\n[core]bare\n")
	f.Fuzz(func(t *testing.T, config string) {
		Classify(config)
		if ConfigRisk(nil, []byte(config)) != "" {
			return
		}
		if ConfigRisk([]byte(config), []byte(config+"\n\n[core]\npager=x\n")) == "" {
			t.Fatal("a harmless file hid the key after it")
		}
	})
}
