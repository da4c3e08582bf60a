package e2e

import (
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

// grantWrites returns the flags for a policy that lets only the project and these patterns be written.
func grantWrites(m *harness.Machine, patterns ...string) []string {
	rules := `"readwrite:$ROOT", "readwrite:` + strings.Join(patterns, `", "readwrite:`) + `"`
	m.Write("~/policy.toml", "mode = \"subtractive\"\nrules = ["+rules+"]\n")
	return []string{"--blueprint", m.Path("~/policy.toml")}
}

func TestAGrantOnAMissingPathOpensNothingElse(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	attempts := []string{
		"echo changed >~/notes", "echo changed >>~/docs/page", "echo new >~/new", "mkdir ~/newdir", "ln -s notes ~/link", "ln ~/notes ~/a/b/linked",
		"chmod 600 ~/notes", "touch -c ~/notes", "echo new >~/a/beside", "mv ~/a/b/made ~/docs/", "mv ~/notes ~/a/b/", "rm ~/docs/page",
	}
	script := "mkdir -p ~/a/b; echo 1 >~/a/b/made; echo 2 >~/single\n"
	for _, attempt := range attempts {
		script += "if (" + attempt + ") 2>>errors; then echo 'done: " + attempt + "'; fi\n"
	}
	prepare := func(m *harness.Machine) { m.Sh("mkdir ~/docs; echo mine >~/notes; echo mine >~/docs/page").Want(0) }

	open := harness.New(t)
	prepare(open)
	if done := open.Inside(script, grantWrites(open, "~")...).Want(0); strings.Count(done.Stdout, "done: ") != len(attempts) {
		t.Fatalf("with the whole home granted, not every attempt works: %v", done)
	}

	prepare(m)
	flags := grantWrites(m, "~/a/b/**", "~/single")
	wantUntouched := m.Snapshot("~")
	m.Inside(script, flags...).Want(0).WantStdout("")
	wantUntouched()
	refusals := m.Inside("cat errors", flags...).Want(0)
	if strings.Count(refusals.Stdout, "Permission denied") != len(attempts) {
		t.Fatalf("want each attempt refused for want of permission: %v", refusals)
	}
	m.Escrow("commit").Want(0)
	m.Sh("cd; cat a/b/made single notes docs/page; ls . a a/b").WantStdout("1\n2\nmine\nmine\n.:\na\napp\ndocs\nnotes\npolicy.toml\nsingle\n\na:\nb\n\na/b:\nmade\n")
}

func TestAGrantThatTheUserCouldNotCreateLendsNoRights(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("~/notes", "mine\n")
	flags := grantWrites(m, "/escrow-has-no-such-directory/tmp/**")
	m.Inside("echo changed >"+m.Path("~/notes"), flags...).Want(2).WantStderr(harness.ReadOnly())
	m.Inside("cat "+m.Path("~/notes"), flags...).Want(0).WantStdout("mine\n")
}
