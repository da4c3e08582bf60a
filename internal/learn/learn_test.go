package learn

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/policy"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// world is a home with the project ~/app. Its reads are closed unless flags say otherwise.
type world struct {
	*testing.T
	options policy.Options
}

func newWorld(t *testing.T, flags policy.Flags, files ...string) world {
	home := filepath.Join(policy.Resolve(t.TempDir()), "home")
	if flags.Mode == "" {
		flags.Mode = "unveil"
	}
	w := world{t, policy.Options{Home: home, Cwd: home + "/app", StateDir: home + "/.state", Environ: []string{"HOME=" + home}, Flags: flags}}
	w.write(append(files, "app/.git/HEAD")...)
	return w
}

// write makes files, each given as its name or as name=content.
func (w world) write(files ...string) {
	for _, file := range files {
		name, content, _ := strings.Cut(file, "=")
		path := filepath.Join(w.options.Home, name)
		check(w.T, os.MkdirAll(filepath.Dir(path), 0o755))
		check(w.T, os.WriteFile(path, []byte(content), 0o755))
	}
}

// learn takes denials written as "op target", and records the result.
func (w world) learn(denials ...string) Result {
	l, err := New(w.options)
	check(w.T, err)
	for _, denial := range denials {
		op, target, _ := strings.Cut(denial, " ")
		event := audit.Event{Kind: audit.File, Op: op, Target: w.options.Home + "/" + target, Verdict: audit.Denied, Rule: "a limit"}
		switch op {
		case "lookup", "connect", "udp":
			event.Kind, event.Target = audit.Network, target
		case audit.OpExec:
			event.Kind, event.Process, event.Target = audit.Process, event.Target, "program --flag"
		}
		l.Observe(event)
	}
	result := l.Result()
	w.store(func(s *Store) { check(w.T, s.Record(w.options, result)) })
	return result
}

func (w world) store(use func(*Store)) {
	s, err := Open(w.options.StateDir, w.options.Cwd)
	check(w.T, err)
	defer s.Close()
	use(s)
}

func (w world) accept(words ...string) (err error) {
	w.store(func(s *Store) {
		var chosen []Proposal
		if chosen, err = s.Select(w.options, words); err == nil {
			err = s.Accept(w.options, chosen)
		}
	})
	return err
}

func (w world) want(got []Proposal, want string) {
	w.Helper()
	var texts []string
	for _, p := range got {
		texts = append(texts, p.Text(w.options.Home))
	}
	if got := strings.Join(texts, " "); got != want {
		w.Errorf("got %q, want %q", got, want)
	}
}

func (w world) policy() *policy.Policy {
	p, err := policy.Load(w.options)
	check(w.T, err)
	return p
}

func (w world) reads(name string) bool {
	return w.policy().Decide(policy.OpRead, policy.Target{Path: w.options.Home + "/" + name}).Decision == policy.Allowed
}

func TestAMaskedReadIsNoRefusal(t *testing.T) {
	w := newWorld(t, policy.Flags{Mode: "subtractive"}, ".npmrc=registry=https://registry.test/")
	l, err := New(w.options)
	check(t, err)
	l.Observe(audit.Event{Kind: audit.File, Op: audit.OpOpen, Target: w.options.Home + "/.npmrc", Verdict: audit.Masked, Rule: "deny:~/.npmrc"})
	if result := l.Result(); len(result.Proposals)+len(result.Withheld) > 0 {
		t.Errorf("got %+v", result)
	}
}

func TestProposals(t *testing.T) {
	open := policy.Flags{Mode: "subtractive"}
	for name, test := range map[string]struct {
		flags          policy.Flags
		files, denials string
		want, withheld string
	}{
		"a lone file":        {files: "d/a d/b", denials: "open d/a,open d/a", want: "read:~/d/a"},
		"siblings":           {files: "d/a d/b", denials: "open d/a,open d/b", want: "read:~/d"},
		"cousins":            {files: "d/x/a d/y/b", denials: "open d/x/a,open d/y/b", want: "read:~/d/x/a read:~/d/y/b"},
		"many cousins":       {files: "d/w/a d/x/a d/y/a d/z/a", denials: "open d/w/a,open d/x/a,open d/y/a,open d/z/a", want: "read:~/d"},
		"missing or allowed": {files: "app/a", denials: "open d/a,open app/a,delete d/a"},
		"never the home":     {files: "a b", denials: "open a,open b,open .", want: "read:~/a read:~/b", withheld: "too broad"},
		"never ~/.config":    {files: ".config/a .config/b", denials: "open .config/a,open .config/b", want: "read:~/.config/a read:~/.config/b"},
		"a credential":       {files: ".aws/config", denials: "open .aws/config", withheld: "type aws"},
		"a lifted one":       {flags: policy.Flags{AllowCred: []string{"aws,dotenv"}}, files: ".aws/config d/.env", denials: "open .aws/config,open d/.env", withheld: "type dotenv"},
		"beside one":         {files: "d/a d/b d/deep/er/.env", denials: "open d/a,open d/b,open d", want: "read:~/d/a read:~/d/b", withheld: "holds"},
		"escrow's state":     {files: ".state/a", denials: "open .state/a", withheld: "builtin:state"},
		"a deny":             {flags: policy.Flags{Rules: []string{"deny:**/*.pem"}}, files: "d/a d/b d/c.pem", denials: "open d/a,open d/b,open d/c.pem", want: "read:~/d/a read:~/d/b", withheld: "*.pem"},
		"an ignored file":    {files: "app/.cursorignore=*.csv app/a.csv", denials: "open app/a.csv", withheld: ".cursorignore"},
		"a name to trim":     {files: "d/\u00a0 d/a\x1b", denials: "open d/\u00a0,open d/a\x1b", want: "", withheld: "cannot spell"},
		"writes":             {files: "d/a e/a f/a", denials: "write d/a,open d/a,create e/tmp123,open e/a,mkdir f/new", want: "stage:~/d/a stage:~/e stage:~/f/new"},
		"a protected file":   {flags: policy.Flags{Rules: []string{"protect:~/d/a"}}, files: "d/a", denials: "write d/a,create d/b", want: "stage:~/d/b", withheld: "protect:"},
		"modify":             {flags: policy.Flags{Rules: []string{"modify:~/d"}}, files: "d/a", denials: "create d/b", withheld: "modify:"},
		"--deny-write":       {flags: policy.Flags{DenyWrite: true}, files: "d/a", denials: "write d/a", withheld: "--deny-write"},
		"programs":           {flags: policy.Flags{Rules: []string{"exec:/bin/sh"}}, files: "d/a d/b", denials: "exec d/a,exec d/b,open d/a", want: "readexec:~/d/a readexec:~/d/b"},
		"an unread program":  {files: "d/a", denials: "exec d/a", want: "read:~/d/a"},
		"another project":    {flags: open, files: "lib/.git/HEAD lib/src/a", denials: "stat lib/src/a", want: "read:~/lib"},
		"and its secret":     {flags: open, files: "lib/.git/HEAD lib/src/a lib/.env", denials: "open lib/src/a,open lib/.env", want: "read:~/lib/src", withheld: "type dotenv"},
		"and its ignores":    {flags: open, files: "lib/.git/HEAD lib/.aiignore=*.csv lib/a lib/b.csv", denials: "open lib/a,open lib/b.csv", want: "read:~/lib/a", withheld: ".aiignore"},
		"hosts": {
			denials: "lookup a.x.test,lookup b.x.test,connect a.x.test:443,connect a.x.test:8443,connect 127.0.0.1:5432,lookup bad name",
			want:    "host:a.x.test host:a.x.test:8443 host:b.x.test host-port:5432",
		},
		"a denied host":     {flags: policy.Flags{Set: []string{`net.deny = ["*.x.test"]`}}, denials: "lookup a.x.test", withheld: "net.deny"},
		"a private address": {denials: "connect 10.1.2.3:80,lookup metadata.x.test", withheld: "private"},
		"--deny-net":        {flags: policy.Flags{DenyNet: true}, denials: "lookup a.x.test", withheld: "--deny-net"},
		"no grant helps":    {flags: policy.Flags{AllowHost: []string{"a.x.test"}}, denials: "connect a.x.test:443,udp b.x.test:53", withheld: "a limit"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, test.flags, strings.FieldsFunc(test.files, func(r rune) bool { return r == ' ' })...)
			result := w.learn(strings.Split(test.denials, ",")...)
			w.want(result.Proposals, test.want)
			var reasons string
			for _, withheld := range result.Withheld {
				reasons += withheld.Reason + "; "
			}
			if !strings.Contains(reasons, test.withheld) || test.withheld == "" && reasons != "" {
				t.Errorf("withheld for %q, want %q", reasons, test.withheld)
			}
		})
	}
}

func TestTheTargetOfALinkedSecretIsWithheld(t *testing.T) {
	w := newWorld(t, policy.Flags{}, "d/settings", "d/a", "d/b")
	check(t, os.Symlink("../d/settings", w.options.Cwd+"/.env"))
	w.want(w.learn("open d/settings", "open d/a", "open d/b").Proposals, "read:~/d/a read:~/d/b")
}

func TestOnlyWhatIsAcceptedWidens(t *testing.T) {
	const odd = `d/{a,b}[c]*"'\`
	w := newWorld(t, policy.Flags{}, odd, "e/a", "f/a")
	w.want(w.learn("open "+odd, "open e/a", "open f/a", "lookup x.test", "connect [::1]:81").Proposals,
		"read:~/"+odd+" read:~/e/a read:~/f/a host:x.test host-port:81")
	for _, word := range []string{"9", "1,9", "", "~/g", "e/a", "stage:~/e", "~/e/a/b"} {
		if err := w.accept("1", word); err == nil || w.reads(odd) {
			t.Errorf("%q: %v", word, err)
		}
	}
	check(t, w.accept("1,5", "read:~/e/**", "*.test"))
	net := w.policy().Net
	if !w.reads(odd) || w.reads(`d/{a,b}cx"'\`) || !w.reads("e/a") || w.reads("e/b") || w.reads("f/a") || len(net.Hosts) != 1 || len(net.HostPorts) != 1 {
		t.Errorf("the layer is wrong: %v", net)
	}
	w.store(func(s *Store) {
		if len(s.Proposals) != 1 || s.Proposals[0].Number != 3 {
			t.Errorf("left open: %v", s.Proposals)
		}
		_, err := s.Forget(w.options, []string{"../d"})
		check(t, err)
	})
	if w.reads(odd) || !w.reads("e/a") {
		t.Error("the wrong grant was forgotten")
	}
}

func TestALearnedProgramTurnsNoAllowListOn(t *testing.T) {
	w := newWorld(t, policy.Flags{Rules: []string{"exec:/bin/sh"}}, "d/a")
	w.learn("exec d/a")
	check(t, w.accept("1"))
	w.want(w.learn("exec d/a").Proposals, "")
	if w.options.Flags.Rules = nil; w.policy().ExecAllowlist {
		t.Error("the allow-list is on")
	}
}

func TestEarlierGrantsCountAsSiblings(t *testing.T) {
	w := newWorld(t, policy.Flags{}, "d/a", "d/b", "e/a")
	w.learn("open d/a", "open e/a")
	check(t, w.accept("1,2"))
	w.want(w.learn("open d/b").Proposals, "read:~/d")
}

func TestAcceptLooksAgain(t *testing.T) {
	w := newWorld(t, policy.Flags{}, "d/a", "d/b", "e/a", "f/a")
	w.learn("open d/a", "open d/b", "open e/a")
	w.write("d/.env")
	check(t, os.RemoveAll(w.options.Home+"/e"))
	check(t, os.Symlink("f", w.options.Home+"/e"))
	for word, reason := range map[string]string{"1": "type dotenv", "2": "a link"} {
		if err := w.accept(word); err == nil || !strings.Contains(err.Error(), reason) || w.reads("d/a") || w.reads("f/a") {
			t.Errorf("proposal %s: %v", word, err)
		}
	}
}

func TestAutoWiden(t *testing.T) {
	flags := policy.Flags{Set: []string{`discovery.auto-widen = ["~/d/in", "~/e/*.txt"]`}}
	w := newWorld(t, flags, "d/in/a", "d/in/b", "d/in/id_rsa", "d/out", "e/a.txt", "e/b.txt")
	result := w.learn("open d/in/a", "open d/in/b", "open d/in/id_rsa", "open d/out", "open e/a.txt", "open e/b.txt")
	w.want(result.Automatic, "read:~/d/in/a read:~/d/in/b read:~/e/a.txt read:~/e/b.txt")
	w.want(result.Proposals, "read:~/d/out")
	if !w.reads("d/in/a") || w.reads("d/out") || w.reads("e/c") {
		t.Error("the layer is wrong")
	}
}

func TestARepositoryCannotAutoWiden(t *testing.T) {
	w := newWorld(t, policy.Flags{}, "d/a", `app/escrow.toml=discovery.auto-widen = ["~/d"]`)
	w.want(w.learn("open d/a").Proposals, "read:~/d/a")
}

func TestAnEditedLayerIsNotOverwritten(t *testing.T) {
	w := newWorld(t, policy.Flags{}, "d/a")
	w.learn("open d/a")
	layer := policy.LearnedFile(w.options.StateDir, w.options.Cwd)
	for _, content := range []string{"# escrow learned 2\n", layerHeader + `mode = "unveil"`, layerHeader + `rules = ["deny:/x"]`} {
		check(t, os.WriteFile(layer, []byte(content), 0o600))
		if _, err := Open(w.options.StateDir, w.options.Cwd); err == nil {
			t.Errorf("%q was taken", content)
		}
	}
}
