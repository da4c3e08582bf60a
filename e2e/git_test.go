package e2e

import (
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

const (
	agentCommits = "echo agent >agent; git add agent; git commit -qm agent"
	userCommits  = "echo user >user; git add user; git commit -qm user"
	// refreshIndex makes git rewrite the index with nothing but new times in it.
	refreshIndex = "touch -d 2020-01-0$(($$ % 9 + 1)) a; git update-index -q --really-refresh; git status -s >/dev/null"
	// userCommitsOnOld moves another branch and leaves the checkout alone.
	userCommitsOnOld = "git update-ref refs/heads/old $(git commit-tree -p old -m user 'old^{tree}')"
	userPulls        = "git clone -q . ../upstream; (cd ../upstream; " + userCommits + "); git pull -q ../upstream main"
	// describeRepository prints the checkout, each ref's subjects, and what is not committed.
	describeRepository = `git fsck --strict --no-dangling; git branch --show-current
		for ref in $(git for-each-ref --format='%(refname:short)'); do echo $ref: $(git log --first-parent --format=%s $ref | cut -d' ' -f1); done; git status -s`
)

type gitCase struct {
	name, before, inside, host string
	stops                      string // what a plain commit says as it refuses
	flags                      string // that get it through
	want                       string // of describeRepository, with | for newlines
}

var gitCases = []gitCase{
	{name: "commit", inside: agentCommits, want: "main|main: agent first|old: first"},
	{name: "packed refs", before: "git gc -q", inside: agentCommits + "; git branch -qD old", want: "main|main: agent first"},
	{name: "refresh on the host", inside: agentCommits, host: refreshIndex, want: "main|main: agent first|old: first"},
	{name: "refresh inside", inside: refreshIndex, host: userCommits, want: "main|main: user first|old: first"},
	{name: "both add", inside: "echo agent >agent; git add agent", host: "echo user >user; git add user", want: "main|main: first|old: first|A  agent|A  user"},
	{name: "user adds", inside: agentCommits, host: "echo user >user; git add user", want: "main|main: agent first|old: first|A  user"},
	{name: "user commits beside files", inside: "echo agent >agent; git add agent", host: userCommits, want: "main|main: user first|old: first|A  agent"},
	{name: "user moves another branch", inside: agentCommits, host: userCommitsOnOld, want: "main|main: agent first|old: user first"},
	{name: "user looks at another branch", inside: agentCommits, host: "git switch -q old; git switch -q main", want: "main|main: agent first|old: first"},
	{name: "gc inside", inside: agentCommits + "; git gc -q --prune=now", want: "main|main: agent first|old: first"},
	{name: "gc on the host", inside: agentCommits, host: "git gc -q --prune=now", want: "main|main: agent first|old: first"},
	{name: "gc on both sides", inside: agentCommits + "; git gc -q --prune=now", host: userCommitsOnOld + "; git branch new old; git gc -q --prune=now", want: "main|main: agent first|new: user first|old: user first"},
	{name: "gc inside while the user commits", inside: "git gc -q --prune=now", host: userCommits, want: "main|main: user first|old: first"},
	{name: "gc inside of an object that the user adds", before: "echo user | git hash-object -w --stdin; touch -d 2020-01-01 .git/objects/*/*", inside: "git gc -q --prune=now", host: "echo user >user; git add user", want: "main|main: first|old: first|A  user"},
	{name: "packed branch deleted while the user packs", before: "git gc -q; git branch loose", inside: "git branch -qD old", host: "git gc -q", want: "main|loose: first|main: first"},
	{name: "gc inside and a commit on both sides", inside: agentCommits + "; git gc -q", host: "git gc -q; " + userCommits, stops: "main moved on the host", flags: "--on-conflict staged", want: "main|escrow/s: agent first|main: user first|old: first|?? agent"},
	{name: "both commit", inside: agentCommits, host: userCommits, stops: "main moved on the host", flags: "--branch", want: "main|escrow/s: agent first|main: user first|old: first"},
	{name: "both commit and the user packs", before: "git config core.logAllRefUpdates false; rm -r .git/logs; git gc -q", inside: agentCommits, host: userCommits + "; git gc -q", stops: "you have moved main", flags: "--allow-drift", want: "main|escrow/s: agent first|main: user first|old: first|?? agent"},
	{name: "branch inside while the user commits", inside: "git checkout -qb fix; " + agentCommits, host: userCommits, stops: "on the host too", flags: "--branch", want: "main|escrow/s: agent first|main: user first|old: first"},
	{name: "pull", inside: agentCommits, host: userPulls, stops: "you have pulled main", flags: "--branch", want: "main|escrow/s: agent first|main: user first|old: first"},
	{name: "pull beside files", inside: "echo agent >agent", host: userPulls, stops: "you have pulled main", flags: "--allow-drift", want: "main|main: user first|old: first|?? agent"},
	{name: "switch", inside: agentCommits, host: "git switch -q old", stops: "switched from main to old", flags: "--allow-drift", want: "old|escrow/s: agent first|main: first|old: first|?? agent"},
	{name: "tags and the stash land too", inside: agentCommits + "; git tag v1; echo more >>a; git stash -q", host: userCommits, stops: "main moved", flags: "--branch", want: "main|escrow/s: agent first|escrow/s-stash: WIP agent first|main: user first|old: first|v1: agent first"},
	{name: "the branch name is taken", before: "git branch escrow/s", inside: agentCommits, host: userCommits, stops: "main moved", flags: "--branch", want: "main|escrow/s: first|escrow/s-2: agent first|main: user first|old: first"},
}

func newRepository(t *testing.T) *harness.Machine {
	t.Helper()
	m := harness.New(t)
	m.Write("a", "a\n")
	m.InitGit()
	m.Sh("git branch old").Want(0)
	return m
}

func (c gitCase) run(m *harness.Machine, duringRun bool) {
	m.Sh(c.before).Want(0)
	if duringRun {
		agent := m.Start(m.Command("escrow", "run", "-s", "s", "--", "sh", "-ec", c.inside+"; echo ready; read _ || true"))
		agent.Expect("ready")
		m.Sh(c.host).Want(0)
		agent.Wait().Want(0)
	} else {
		m.Inside(c.inside, "-s", "s").Want(0)
		m.Sh(c.host).Want(0)
	}
	if c.stops != "" {
		unchanged := m.Snapshot("~")
		m.Escrow("commit", "-s", "s").Want(3).WantStderr(c.stops)
		unchanged()
	}
	m.Escrow(append([]string{"commit", "-s", "s"}, strings.Fields(c.flags)...)...).Want(0)
	m.Sh(describeRepository).Want(0).WantStdout(strings.ReplaceAll(c.want, "|", "\n") + "\n")
}

func TestGitOnBothSides(t *testing.T) {
	t.Parallel()
	for _, c := range gitCases {
		for when, duringRun := range map[string]bool{"after the run": false, "during the run": true} {
			if duringRun && c.host == "" {
				continue
			}
			t.Run(c.name+"/"+when, func(t *testing.T) {
				t.Parallel()
				c.run(newRepository(t), duringRun)
			})
		}
	}
}

func TestGitInLinkedWorktree(t *testing.T) {
	t.Parallel()
	for _, c := range []gitCase{
		{name: "commit", inside: agentCommits, host: refreshIndex + "; cd ../app; " + userCommits + "; git gc -q", want: "side|main: user first|old: first|side: agent first"},
		{name: "both add", inside: "echo agent >agent; git add agent", host: "echo user >user; git add user", want: "side|main: first|old: first|side: first|A  agent|A  user"},
		{name: "both commit", inside: agentCommits, host: userCommits, stops: "side moved on the host", flags: "--branch", want: "side|escrow/s: agent first|main: first|old: first|side: user first"},
		{name: "switch", inside: agentCommits, host: "git switch -q old", stops: "switched from side to old", flags: "--branch", want: "old|escrow/s: agent first|main: first|old: first|side: first"},
	} {
		for when, duringRun := range map[string]bool{"after the run": false, "during the run": true} {
			t.Run(c.name+"/"+when, func(t *testing.T) {
				t.Parallel()
				m := newRepository(t)
				m.Sh("git worktree add -q -b side ../side").Want(0)
				m.Project = m.Path("~/side")
				c.run(m, duringRun)
			})
		}
	}
}

func TestRiskyChanges(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ before, inside, path string }{
		{"", "echo x >.git/hooks/pre-commit", ".git/hooks/pre-commit"},
		{"git config core.hooksPath tools", "mkdir tools; echo x >tools/pre-push", "tools/pre-push"},
		{"echo x >check; ln -s ../../check .git/hooks/pre-commit", "echo y >check", "check"},
		{"", "git config core.fsmonitor ./x", ".git/config"},
		{"git config include.path ../shared", "echo '[alias]' >shared", "shared"},
		{"mkdir -p .git/modules/lib", "git config -f .git/modules/lib/config core.pager x", ".git/modules/lib/config"},
		{"git worktree add -q ../side", "git config -f .git/worktrees/side/config.worktree core.editor x", ".git/worktrees/side/config.worktree"},
		{"", "echo /elsewhere >.git/objects/info/alternates", ".git/objects/info/alternates"},
		{"mkdir sub", "echo gitdir: ../x >sub/.git", "sub/.git"},
		{"", "git init -q nested", "nested/.git"},
		{"", "git init -q --bare bare", "bare/HEAD"},
		{"", "echo x >>~/.bashrc", "~/.bashrc"},
		{"", "echo x >.envrc", ".envrc"},
		{"", "mkdir .vscode; echo {} >.vscode/tasks.json", ".vscode/tasks.json"},
		{"", "ln -s elsewhere .vscode", ".vscode"},
		{"", "mkdir -p .github/workflows; echo x >.github/workflows/ci.yml", ".github/workflows/ci.yml"},
		{"", "mkdir .claude; echo {} >.claude/settings.json", ".claude/settings.json"},
		{"", "echo {} >.mcp.json", ".mcp.json"},
		{"", "mkdir -p ~/.config/autostart; echo x >~/.config/autostart/x.desktop", "~/.config/autostart/x.desktop"},
		{"mkdir ~/tools", "echo x >~/tools/ls", "~/tools/ls"},
		{"", "echo x >.cursorignore", ".cursorignore"},
		{"", "echo '# x' >escrow.toml", "escrow.toml"},
		{"", "chmod u+s a", "a"},
		{"", "echo x >.env", ".env"},
	} {
		t.Run(c.path, func(t *testing.T) {
			t.Parallel()
			m := newRepository(t)
			for i, variable := range m.Env {
				if strings.HasPrefix(variable, "PATH=") {
					m.Env[i] += ":" + m.Path("~/tools")
				}
			}
			m.Sh(c.before).Want(0)
			key := "./" + strings.TrimPrefix(m.Path(c.path), m.Home+"/")
			before := m.Tree("~")[key]
			m.Inside(c.inside + "; echo plain >plain").Want(0)
			if status := m.Escrow("status").Want(0); !strings.Contains(status.Stdout, "RISKY: ") {
				t.Errorf("no flag in %v", status)
			}
			unchanged := m.Snapshot("~")
			m.Escrow("commit", "--all").Want(3).WantStderr("risky: ")
			unchanged()
			m.Escrow("commit", "--all", "--skip-risky").Want(0).WantStderr("still pending")
			if m.Read("plain") != "plain\n" || m.Tree("~")[key] != before {
				t.Error("--skip-risky wrote it")
			}
			m.Escrow("commit", "--all", "--allow-risky").Want(0)
			if m.Tree("~")[key] == before {
				t.Error("--allow-risky did not write it")
			}
		})
	}
}
