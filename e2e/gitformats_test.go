package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

// checkRefs has git check the refs, and also write and compact them, which reads every table.
const checkRefs = "git refs verify; git reflog --all >/dev/null; cp -a .git ../checked; git -C ../checked pack-refs --all; git -C ../checked fsck --no-dangling; rm -rf ../checked"

// newTableRepository is newRepository in the reftable format.
func newTableRepository(t *testing.T, initFlags ...string) *harness.Machine {
	t.Helper()
	m := harness.New(t)
	m.UseCurrentGit()
	m.Sh("git init -q --ref-format=reftable " + strings.Join(initFlags, " ") + "; echo a >a; git add a; git commit -qm first; git branch old").Want(0)
	return m
}

func wantLog(m *harness.Machine, revisions, subjects string) {
	m.Sh("git log --format=%s " + revisions + " | xargs").Want(0).WantStdout(subjects + "\n")
}

func TestReftableOnBothSides(t *testing.T) {
	t.Parallel()
	// These are about files that a repository in this format does not have.
	looseOnly := []string{"both commit and the user packs", "packed refs", "refresh inside", "gc inside of an object that the user adds"}
	for i, c := range gitCases {
		if slices.Contains(looseOnly, c.name) {
			continue
		}
		for when, duringRun := range map[string]bool{"after the run": false, "during the run": true} {
			if duringRun && c.host == "" || os.Getenv("ESCROW_TEST_FULL") == "" && c.host != "" && duringRun != (i%2 == 0) {
				continue
			}
			t.Run(c.name+"/"+when, func(t *testing.T) {
				t.Parallel()
				m := newTableRepository(t)
				c.run(m, duringRun)
				m.Sh(checkRefs).Want(0)
			})
		}
	}
}

func TestReftableLostHistoryIsFlagged(t *testing.T) {
	t.Parallel()
	m := newTableRepository(t, "--object-format=sha256")
	m.Sh("git switch -qc fix; git commit -q --allow-empty -m mine; git switch -q main; echo 1 >a; git stash -q; echo 2 >a; git stash -q").Want(0)
	m.Inside("git gc -q; git commit -q --amend -m amended").Want(0)
	m.Inside("git branch -qD fix; git stash drop -q 1").Want(0)
	m.Escrow("status").Want(0).WantStdoutPart("1 new commit on main in place of 1 old one").WantStdoutPart("RISKY: drops 1 commit of fix and 1 stashed change")
	m.Escrow("commit").Want(3).WantStderr("drops 1 commit of fix")
	m.Escrow("commit", "--upto", "1").Want(0)
	m.Inside("git log -1 --format=%s; git stash list | wc -l").Want(0).WantStdout("amended\n1\n")
	m.Escrow("commit", "--allow-risky").Want(0)
	m.Sh("git branch --list fix; git stash list | wc -l; git show stash:a; " + checkRefs).Want(0).WantStdout("1\n2\n")

	// The undo keeps what the user has done since, although no table of the commit is left.
	m.Sh("git tag since; git pack-refs --all").Want(0)
	m.Escrow("undo").Want(0)
	m.Sh("git log -1 --format=%s fix; git tag; git show 'stash@{0}:a' 'stash@{1}:a'; " + checkRefs).Want(0).WantStdout("mine\nsince\n2\n1\n")
	m.Sh("git commit -q --allow-empty -m user").Want(0)
	m.Escrow("undo").Want(3).WantStderr("refs/heads/main: changed since the commit")
}

func TestReftableSandboxSeesTheUsersCommits(t *testing.T) {
	t.Parallel()
	m := newTableRepository(t)
	m.Inside("git tag -am v1 v1").Want(0)
	m.Sh(userCommits + "; git gc -q").Want(0)
	agent := m.Start(m.Command("escrow", "run", "--", "sh", "-ec", "git branch side; echo ready; read _ || true; "+agentCommits))
	agent.Expect("ready")
	m.Sh("git commit -q --allow-empty -m again; git pack-refs --all").Want(0)
	m.Inside("git log --format=%s | xargs").Want(0).WantStdout("again user first\n")
	agent.Wait().Want(0)
	m.Escrow("commit", "--upto", "1").Want(0)
	wantLog(m, "main", "again user first")
	m.Escrow("commit").Want(0)
	wantLog(m, "main", "agent again user first")
	m.Sh("git status -s; git describe; git reflog --format=%gs main | xargs; " + checkRefs).Want(0).
		WantStdoutPart("commit: agent commit: again commit: user commit (initial): first\n").WantStdoutPart("v1-3-")
}

func TestReftableWhileBothSidesCompact(t *testing.T) {
	t.Parallel()
	m := newTableRepository(t)
	m.Sh("git init -q --ref-format=reftable nested; echo nested >.git/info/exclude; git -C nested commit -q --allow-empty -m first").Want(0)
	m.Sh("seq -f 'create refs/tags/t%g HEAD' 200 | git -C nested update-ref --stdin; git -C nested pack-refs --all").Want(0)
	agent := m.Start(m.Command("escrow", "run", "--", "sh", "-ec", `for n in 1 2 3; do git branch b$n; git -C nested branch b$n; echo made $n; read _; done
		git -C nested tag | wc -l; `+agentCommits))
	for _, n := range []string{"1", "2", "3"} {
		agent.Expect("made " + n)
		m.Sh("for dir in . nested; do git -C $dir commit -q --allow-empty -m " + n + "; git -C $dir pack-refs --all; done").Want(0)
		agent.Send("")
	}
	agent.Wait().Want(0).WantStdoutPart("200\n")
	m.Escrow("commit").Want(0)
	wantLog(m, "main", "agent 3 2 1 first")
	m.Sh("git -C nested show -s --format=%s b1 b2 b3 main | xargs").Want(0).WantStdout("first 1 2 3\n")
}

func TestReftableRewindIsUndone(t *testing.T) {
	t.Parallel()
	const listRefs = "git for-each-ref --format='%(refname:short)' | xargs"
	m := newTableRepository(t)
	m.Inside("git branch x").Want(0)
	m.Inside("git branch y; git pack-refs --all").Want(0)
	m.Sh("git tag v1; git pack-refs --all").Want(0)
	m.Escrow("rewind", "1").Want(0)
	m.Inside(listRefs).Want(0).WantStdout("main old x v1\n")
	m.Escrow("undo").Want(0)
	m.Inside(listRefs).Want(0).WantStdout("main old x y v1\n")
	m.Escrow("commit").Want(0)
	m.Sh(listRefs).Want(0).WantStdout("main old x y v1\n")
}

func TestReftableOutlastsAConflict(t *testing.T) {
	t.Parallel()
	m := newTableRepository(t)
	m.Sh("for n in $(seq 300); do echo create refs/tags/t$n HEAD; done | git update-ref --stdin; git pack-refs --all").Want(0)
	m.Inside("git commit -q --allow-empty -m agent").Want(0) // in a table above the host's
	m.Sh("git commit -q --allow-empty -m user; git branch escrow; git pack-refs --all").Want(0)
	m.Inside("git log --format=%s | xargs; git tag | wc -l").Want(0).WantStdout("agent first\n300\n")
	m.Escrow("commit", "--branch").Want(0).WantStderr("the session's commits are on escrow-")
	wantLog(m, "--branches=escrow-*", "agent first")
	m.Escrow("undo").Want(0)
	m.Sh("git branch --list 'escrow-*'; " + checkRefs).Want(0).WantStdout("")
}

func TestReftableInWorktreesAndSubmodules(t *testing.T) {
	t.Parallel()
	m := newTableRepository(t)
	m.Sh("git clone -q . ../lib; git -c protocol.file.allow=always submodule add -q --ref-format=reftable $HOME/lib lib; git commit -qm lib; git worktree add -q -b side ../side").Want(0)
	m.Inside("git -C lib commit -q --allow-empty -m agent", "-s", "top").Want(0)
	m.Sh("git -C lib gc -q").Want(0)
	m.Escrow("commit", "-s", "top").Want(0)
	m.Inside("git -C lib reset -q HEAD~", "-s", "top").Want(0)
	m.Escrow("commit", "-s", "top").Want(3).WantStderr("drops 1 commit of main in modules/lib")
	m.Inside("git -C lib commit -q --allow-empty -m other", "-s", "top").Want(0)
	m.Sh("git -C lib commit -q --allow-empty -m user").Want(0)
	m.Escrow("commit", "-s", "top").Want(3).WantStderr("main moved on the host too, in modules/lib")
	m.Escrow("commit", "-s", "top", "--branch").Want(0)
	m.Sh("cd lib; git fsck --no-dangling; git show -s --format=%s main escrow/top-main").Want(0).WantStdout("user\nother\n")

	m.Inside("git branch -qf old HEAD; git init -q --ref-format=reftable new; git -C new commit -q --allow-empty -m new", "-s", "top").Want(0)
	m.Sh("git -C ../side switch -q old").Want(0)
	m.Escrow("commit", "-s", "top", "--allow-risky").Want(3).WantStderr("old would change, but you have it checked out")
	m.Sh("git -C ../side switch -q side").Want(0)
	m.Escrow("commit", "-s", "top", "--allow-risky").Want(0)
	m.Inside("rm -rf new", "-s", "top").Want(0)
	m.Sh("cd new; git log --format=%s; git pack-refs --all").Want(0).WantStdout("new\n")
	m.Escrow("commit", "-s", "top", "--allow-risky").Want(0)
	if m.Exists("new") {
		t.Error("the repository was not removed")
	}

	m.Project = m.Path("~/side")
	gitCase{inside: "git switch -qc fix; " + agentCommits, host: "cd ../app; git tag v1; git gc -q",
		want: "fix|fix: agent lib first|main: lib first|old: lib first|side: lib first|v1: lib first"}.run(m, false)
}

func TestConvertedRefs(t *testing.T) {
	t.Parallel()
	m := newTableRepository(t)
	m.Inside(agentCommits+"; git refs migrate --ref-format=files", "-s", "s").Want(0)
	m.Sh("git tag mine").Want(0)
	m.Escrow("commit", "-s", "s", "--allow-risky").Want(3).WantStderr("the session converted the refs")
	m.Sh("git tag -d mine").Want(0)
	m.Escrow("commit", "-s", "s", "--allow-risky").Want(0)
	m.Sh("git rev-parse --show-ref-format; git fsck --no-dangling").Want(0).WantStdout("files\n")

	m.Inside("git commit -q --allow-empty -m more", "-s", "s").Want(0)
	m.Sh("git refs migrate --ref-format=reftable").Want(0)
	m.Escrow("commit", "-s", "s").Want(3).WantStderr("you have converted the refs")
	m.Escrow("commit", "-s", "s", "--branch").Want(0)
	wantLog(m, "escrow/s", "more agent first")
}

func TestUnreadableRepositoryStopsTheCommit(t *testing.T) {
	t.Parallel()
	m := newTableRepository(t)
	m.Inside(agentCommits).Want(0)
	for damage, says := range map[string]string{
		"git config core.repositoryformatversion 2":                                                      `core.repositoryformatversion = "2"`,
		"git config extensions.future true":                                                              `"extensions.future"`,
		"git config extensions.refstorage reftable:///elsewhere":                                         "reftable:///elsewhere",
		"truncate -s -1 .git/reftable/$(head -1 .git/reftable/tables.list)":                              "is damaged",
		"truncate -s -20 .git/index; printf 'next\\0\\0\\0\\0' >>.git/index; truncate -s +20 .git/index": `unknown extension "next"`,
	} {
		m.Sh("cp -a .git ../sound; " + damage).Want(0)
		unchanged := m.Snapshot("~")
		m.Escrow("commit").Want(3).WantStderr("escrow cannot read this repository").WantStderr(says)
		m.Escrow("commit", "--allow-drift", "--allow-risky", "--on-conflict", "staged").Want(3)
		unchanged()
		m.Sh("cp -af ../sound/. .git; rm -rf ../sound").Want(0)
	}
	m.Escrow("commit").Want(0)
	wantLog(m, "main", "agent first")

	m.Inside("echo b >b; git config extensions.future true").Want(0)
	m.Escrow("commit", "--allow-risky").Want(3).WantStderr(`"extensions.future"`)
	m.Escrow("discard", ".git").Want(0)
	m.Sh("git config extensions.future true").Want(0)
	m.Escrow("commit").Want(3).WantStderr(`"extensions.future"`)
	m.Escrow("commit", "--allow-drift").Want(0)
}

func TestMaintenanceOnBothSides(t *testing.T) {
	t.Parallel()
	const maintain = `maintain() (cd $1; git commit-graph write --reachable --split; git maintenance run --task=loose-objects; git maintenance run; git gc -q
		git repack -qadb --write-midx); `
	harness.WithBothGits(t, func(_ *testing.T, m *harness.Machine) {
		m.InitGit()
		m.Sh("git clone -q . nested; git clone -q . ../lib; git -c protocol.file.allow=always submodule add -q $HOME/lib lib; echo nested >.git/info/exclude; git commit -qm lib").Want(0)
		m.Sh("for dir in . lib nested; do git -C $dir branch old; done").Want(0)
		m.Inside(maintain + "for dir in . lib nested; do (cd $dir; " + agentCommits + "); maintain $dir; done").Want(0)
		m.Sh(maintain + "for dir in . lib nested; do (cd $dir; " + userCommitsOnOld + "; git tag v1); maintain $dir; done").Want(0)
		m.Escrow("commit").Want(0)
		m.Sh(`for dir in . lib nested; do (cd $dir; git fsck --strict --no-dangling; git commit-graph verify; git multi-pack-index verify
			git show -s --format=%s main old v1 | xargs); done`).Want(0).WantStdout("agent user lib\nagent user first\nagent user first\n")

		// Packing does not hide that both sides moved a branch.
		m.Inside("cd lib; git commit -q --allow-empty -m agent2; git gc -q", "-s", "s").Want(0)
		m.Sh("cd lib; git commit -q --allow-empty -m user2").Want(0)
		m.Escrow("commit", "-s", "s").Want(3).WantStderr("main moved on the host too")
		m.Escrow("commit", "-s", "s", "--branch").Want(0)
		m.Sh("git -C lib show -s --format=%s main escrow/s-main").Want(0).WantStdout("user2\nagent2\n")
	})
}

func TestSandboxThatPackedItsRefsSeesTheUsersCommits(t *testing.T) {
	// With this many objects, `git gc` removes the very directories that the user's next commit needs.
	const setUp = "for i in $(seq 1000); do echo $i >$i; done; git init -qb topic/one; git add .; git commit -qm first"
	liveAndIdle(t, setUp, func(t *testing.T, m *harness.Machine, step stepper) {
		step("git gc -q")
		m.Sh(userCommits).Want(0)
		wantText(t, "the history inside", step(agentCommits+"; git fsck --no-dangling; git status -s; git log --format=%s"), "agent\nuser\nfirst\n")
		m.Escrow("commit").Want(0)
		m.Sh("git fsck --no-dangling; git log --format=%s").Want(0).WantStdout("agent\nuser\nfirst\n")
	})
}

func TestSplitIndex(t *testing.T) {
	t.Parallel()
	harness.WithBothGits(t, func(_ *testing.T, m *harness.Machine) {
		m.Write("a", "a\n")
		m.InitGit()
		m.Sh("git config core.splitIndex true; git config splitIndex.sharedIndexExpire now; git update-index --split-index").Want(0)
		m.Inside("echo agent >agent; git add agent").Want(0)
		m.Sh(refreshIndex + "; git update-index --split-index").Want(0)
		m.Inside("git status -s").Want(0).WantStdout("A  agent\n")
		m.Sh("echo user >user; git add user; git update-index --split-index").Want(0)
		m.Inside("git commit -qm agent; git status -s").Want(0).WantStdout("")
		m.Sh("echo more >more; git add more").Want(0)
		m.Escrow("commit").Want(0)
		m.Sh("git diff-files --name-only; " + describeRepository).Want(0).WantStdout("main\nmain: agent first\nA  more\n")

		m.Sh("git update-index --split-index").Want(0)
		m.Inside("touch a; git update-index --really-refresh --split-index").Want(0)
		m.Inside("git status -s").Want(0).WantStdout("A  more\n")
		m.Escrow("status").Want(0).WantStdoutPart("Nothing is pending")
		m.Sh("git update-index --split-index").Want(0)
		m.Inside("git status -s").Want(0).WantStdout("A  more\n")
		m.Escrow("undo").Want(0)
		m.Sh(describeRepository).Want(0).WantStdout("main\nmain: first\nA  more\nA  user\n")
	})
}

func TestSparseIndex(t *testing.T) {
	t.Parallel()
	harness.WithBothGits(t, func(_ *testing.T, m *harness.Machine) {
		m.Sh("mkdir in out later; for dir in in out later; do echo $dir >$dir/file; done").Want(0)
		m.InitGit()
		m.Sh("git sparse-checkout set --cone --sparse-index in").Want(0)
		m.Inside(agentCommits).Want(0)
		m.Sh("echo user >in/user; git add in/user; git sparse-checkout add later").Want(0)
		m.Escrow("commit").Want(0)
		m.Sh("git ls-files --sparse | xargs; " + describeRepository).Want(0).WantStdout("agent in/file in/user later/file out/\nmain\nmain: agent first\nA  in/user\n")
	})
}

func TestPrunedObjects(t *testing.T) {
	t.Parallel()
	const (
		leaveBlob = "echo work >n; git add n; git reset -q"
		clone     = "git commit -q --allow-empty -m second; git config uploadpack.allowFilter true; git clone -q $flags file://$PWD sub"
	)
	for _, c := range []struct{ name, before, dir, inside, says string }{
		{"stash", "", ".", "git add n; git stash -q", "commits need object"},
		{"older stash", "", ".", "git add n; git stash -q; echo b >a; git stash -q", "commits need object"},
		{"index", "", ".", "git add n", "index needs object"},
		{"submodule", "git clone -q . ../lib; git -c protocol.file.allow=always submodule add -q $HOME/lib sub", "sub", "git add n; git stash -q", "commits need object"},
		{"shallow clone", "flags=--depth=1; " + clone, "sub", "git add n; git commit -qm n", "commits need object"},
		{"partial clone", "flags=--filter=blob:none; " + clone, "sub", "git add n; git commit -qm n", "commits need object"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			m, in := newRepository(t), "cd "+c.dir+"; "
			m.Sh(c.before + "\n" + in + leaveBlob).Want(0)
			m.Inside(in + c.inside).Want(0)
			m.Escrow("commit", "--dry-run").Want(0)
			m.Sh(in + "git prune").Want(0)
			m.Escrow("commit").Want(3).WantStderr(c.says)
			m.Sh(in + "git hash-object -w n").Want(0)
			m.Escrow("commit").Want(0)
			m.Sh(in + "git fsck --no-dangling").Want(0)
		})
	}
}

func TestObjectsThatAreElsewhereAreNotMissing(t *testing.T) {
	t.Parallel()
	m := newRepository(t)
	m.Sh(`git rm -q a; git commit -qm gone; git config uploadpack.allowFilter true; git clone -q --filter=blob:none file://$PWD partial
		git clone -q --shared . lender; git clone -q --shared lender borrower`).Want(0)
	// The blob is with the partial clone's remote, and two alternates away from the borrower.
	m.Inside(`for dir in partial borrower; do (cd $dir; git update-index --add --cacheinfo 100644,$(git rev-parse HEAD~:a),b
		git update-ref HEAD $(git commit-tree -p HEAD -m back $(git write-tree --missing-ok))); done`).Want(0)
	m.Escrow("commit").Want(0)
	m.Sh("git -C partial show HEAD:b; git -C borrower show HEAD:b").Want(0).WantStdout("a\na\n")
}

func TestProjectThatBorrowsObjects(t *testing.T) {
	t.Parallel()
	m := newRepository(t)
	m.Sh("git clone -q --shared . ../borrower; cd ../borrower; echo ../../../app/.git/objects >.git/objects/info/alternates").Want(0)
	m.Project = m.Path("~/borrower")
	m.Inside("cat $HOME/app/a").Want(1) // of the repository beside it, only the objects can be read
	m.Inside(agentCommits + "; git gc -q; git clone -q --shared . copy; git -C copy log --format=%s").Want(0).WantStdout("agent\nfirst\n")
	m.Escrow("commit", "--allow-risky").Want(0)
	m.Escrow("prune").Want(0)
	m.Sh("cat .git/objects/info/alternates; git fsck --no-dangling; git -C copy fsck --no-dangling").Want(0).WantStdout("../../../app/.git/objects\n")
}

func TestIndexIsFresh(t *testing.T) {
	t.Parallel()
	// Plumbing believes the index, and does not refresh it.
	const changed = "git diff-index --name-only HEAD; git -C sub diff-index --name-only HEAD"
	harness.WithBothGits(t, func(_ *testing.T, m *harness.Machine) {
		m.Sh("git config --global filter.upper.clean 'tr a-z A-Z'; printf '*.bat eol=crlf\\n*.up filter=upper\\n' >.gitattributes; echo k >kept.up; for name in edited dirty kept; do echo one >$name; done; ln -s kept link; touch -d 2020-01-01 kept").Want(0)
		m.InitGit()
		m.Sh("git clone -q . ../lib; git -c protocol.file.allow=always submodule add -q $HOME/lib sub; git commit -qm sub").Want(0)
		m.Inside(`echo two >sub/edited; git -C sub commit -qam two
			mkdir new; echo n >new/clean.up; echo d >new/dirty.up; printf 'x\r\n' >new/run.bat; echo two >edited; echo two >dirty; ln -sf edited link; git add -A; git commit -qm two; echo 2wo >dirty; echo e >new/dirty.up`).Want(0)
		m.Escrow("commit").Want(0)
		m.Sh(changed).Want(0).WantStdout("dirty\nnew/dirty.up\n")
		m.Sh("echo 2wo >edited; " + changed + "; echo two >edited").Want(0).WantStdout("dirty\nedited\nnew/dirty.up\n")
		m.Escrow("undo").Want(0)
		m.Sh(changed).Want(0).WantStdout("")
		m.Escrow("commit").Want(0)

		// A file that is put back needs no change to the index.
		m.Inside("echo two >dirty").Want(0)
		m.Escrow("commit").Want(0)
		m.Sh(changed + "; git status -s").Want(0).WantStdout("new/dirty.up\n M new/dirty.up\n")
	})
}
