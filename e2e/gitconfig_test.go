package e2e

import (
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

func TestRedirectingTheUsersBranchesIsRisky(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.InitGit()
	m.Sh(`git branch -M main; git remote add origin https://mine.invalid/r; git remote add fork https://fork.invalid/r; git config extensions.worktreeConfig true
		git config branch.main.remote origin; git branch unpublished; git branch old; git config branch.old.remote fork
		git config --global remote.backup.url https://backup.invalid/r`).Want(0)
	for script, reason := range map[string]string{
		"git config branch.main.remote https://other.invalid/r":            "changes branch.main.remote",
		"git config branch.unpublished.remote fork":                        "changes branch.unpublished.remote",
		"git config --worktree branch.main.remote fork":                    "changes branch.main.remote",
		"git config remote.backup.url https://other.invalid/r":             "changes remote.backup.url",
		"git config --remove-section branch.old":                           "changes branch.old.remote",
		"git config core.bare true":                                        "sets core.bare",
		"git remote rename origin was; git remote add origin other.host:r": "changes remote.origin.url",
	} {
		wantUntouched := m.Snapshot(m.Project)
		m.Inside(script).Want(0)
		m.Escrow("commit").Want(3).WantStderr(reason)
		wantUntouched()
		m.Escrow("discard").Want(0)
	}
	m.Inside(`git remote add third https://third.invalid/r; git branch -qd old; git checkout -qb new; git config branch.new.remote third
		git config branch.unpublished.remote origin; git config branch.unpublished.merge refs/heads/unpublished; git remote rename fork spoon`).Want(0)
	m.Escrow("commit").Want(0)
	m.Sh("git config branch.new.remote").WantStdout("third\n")
}

func TestWhatGitsConfigurationRunsIsRisky(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.UseCurrentGit()
	m.InitGit()
	m.Sh(`mkdir src; printf '#!/bin/sh\n' >lint; chmod +x lint
		git config hook.lint.command './lint src'; git config hook.lint.event pre-commit
		git config core.hooksPath ':(optional)githooks'; git config include.path ':(optional)../shared.config'; git config --add include.path local.config`).Want(0)
	m.Inside(`echo 'echo named >>ran' >>lint; echo text >src/file; mkdir githooks
		printf '#!/bin/sh\necho optional >>ran\n' >githooks/pre-commit; chmod +x githooks/pre-commit
		printf '[hook "more"]\nevent = pre-commit\ncommand = echo included >>ran\n' | tee shared.config >.git/local.config`).Want(0)
	m.Escrow("commit").Want(3).WantStderr("lint: run by a hook").WantStderr("githooks/pre-commit: git hook").
		WantStderr("shared.config: included in git's configuration").WantStderr(".git/local.config: included").WantNoStderr("src")
	m.Escrow("commit", "--skip-risky").Want(0)
	m.Sh("git hook run pre-commit; test ! -e ran; cat src/file").Want(0).WantStdout("text\n")
	m.Escrow("commit", "--allow-risky").Want(0)
	m.Sh("git hook run pre-commit; sort ran").WantStdout("included\nnamed\noptional\n")
}

func TestASeparateGitDirectoryIsPartOfTheProject(t *testing.T) {
	t.Parallel()
	harness.WithBothGits(t, func(_ *testing.T, m *harness.Machine) {
		m.Sh("git init -q --separate-git-dir=../store; echo 1 >a; git add a; git commit -qm one").Want(0)
		m.Inside("git status -s").Want(0)
		m.Escrow("status").WantStdoutPart("Nothing is pending")
		m.Inside("echo 2 >b; git add b; git commit -qm two").Want(0)
		m.Sh("touch a; git status -s").Want(0)
		m.Escrow("status").WantStdoutPart("1 new commit")
		m.Escrow("commit").Want(0)
		m.Sh("git log -1 --format=%s; git status -s; git fsck").Want(0).WantStdout("two\n")
		m.Escrow("undo").Want(0)
		m.Sh("git log -1 --format=%s; git status -s").Want(0).WantStdout("one\n")
		m.Inside("echo true >../store/hooks/pre-commit").Want(0)
		m.Escrow("commit").Want(3).WantStderr("git hook")
	})
}

func TestAGitFileCannotClaimAnotherCheckoutsRepository(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Sh("git init -q ~/.other; git init -q --bare ~/bare; git init -q --separate-git-dir ~/store ~/.unused").Want(0)
	for dir, rule := range map[string]string{"~/store": "readwrite:", "~/.other/.git": "stage:", "~/bare": "stage:"} {
		m.Write(".git", "gitdir: "+m.Path(dir)+"\n")
		if explained := m.Escrow("explain", m.Path(dir+"/description")).Want(0); !strings.Contains(explained.Stdout, rule) {
			t.Errorf("want the rule %s for %s: %v", rule, dir, explained)
		}
	}
}

func TestAPushToThisMachineIsCommittedWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	const push = "echo 2 >>a; git commit -qam two; git push -q"
	// The copy holds only what a rule names.
	flags := []string{"--rule", "stage:~/remote.git"}
	start := func(t *testing.T, script string) (m *harness.Machine, want func(own, pushed string)) {
		t.Parallel()
		m = harness.New(t)
		m.Write("a", "1\n")
		m.InitGit()
		m.Sh("git branch -M main; git init -q --bare ~/remote.git; git remote add origin ../remote.git; git push -qu origin main").Want(0)
		m.Inside(script, flags...).Want(0)
		return m, func(own, pushed string) {
			t.Helper()
			m.Sh("git fsck --no-dangling; git -C ~/remote.git fsck --no-dangling; for ref in main origin/main; do git log -1 --format=%s $ref; done; git -C ~/remote.git log -1 --format=%s main").
				Want(0).WantStdout(own + "\n" + pushed + "\n" + pushed + "\n")
		}
	}
	t.Run("the project first", func(t *testing.T) {
		m, want := start(t, push)
		m.Escrow("commit").Want(0).WantStderr("the push to it is still pending")
		want("two", "first")
		m.Escrow("commit", "--all").Want(0)
		want("two", "two")
		m.Escrow("undo").Want(0)
		want("two", "first")
	})
	t.Run("by path", func(t *testing.T) {
		m, want := start(t, push)
		m.Escrow("commit", ".git/refs/remotes").Want(0)
		want("two", "first")
		m.Escrow("undo").Want(0)
		m.Escrow("commit", "../remote.git/refs").Want(0)
		want("two", "two")
	})
	t.Run("discarded", func(t *testing.T) {
		m, want := start(t, push)
		m.Escrow("discard", ".git").Want(0)
		m.Escrow("commit", "--all").Want(0)
		want("first", "first")
		m.Escrow("undo").Want(0)
		m.Escrow("undo").Want(0)
		m.Escrow("discard", "../remote.git").Want(0)
		m.Escrow("commit", "--all").Want(0)
		want("two", "first")
	})
	t.Run("packed", func(t *testing.T) {
		m, want := start(t, push+"; git pack-refs --all")
		m.Escrow("commit").Want(0).WantStderr("along with all of .git")
		want("first", "first")
		m.Escrow("commit", "--all").Want(0)
		want("two", "two")
	})
	t.Run("to scratch", func(t *testing.T) {
		harness.NeedRealPaths(t, "the copy holds none of the host's scratch files")
		m, want := start(t, "true")
		m.Inside(push, "--rule", "scratch:~/remote.git").Want(0)
		m.Escrow("commit", "--all").Want(0).WantStderr("the push to it is still pending")
		want("two", "first")
		m.Escrow("commit", "../remote.git").Want(0)
		want("two", "two")
	})
	t.Run("risky", func(t *testing.T) {
		m, want := start(t, "git checkout -q --orphan new; git commit -qm new; git push -qf origin new:main")
		m.Escrow("commit", "--all").Want(3).WantStderr("remote.git")
		m.Escrow("commit", "--all", "--skip-risky").Want(0)
		want("first", "first")
	})
	t.Run("against a push of the user's", func(t *testing.T) {
		m, _ := start(t, push)
		m.Sh("git push -q ~/remote.git $(git commit-tree -p main -m mine main^{tree}):main").Want(0)
		m.Escrow("commit", "--all").Want(3)
		m.Escrow("commit", "--all", "--on-conflict", "host").Want(0).WantStderr("the push to it was dropped")
		m.Sh("git log -1 --format=%s origin/main; git -C ~/remote.git log -1 --format=%s main").WantStdout("first\nmine\n")
	})
}
