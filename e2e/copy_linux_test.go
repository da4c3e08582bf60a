package e2e

import (
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
)

// inCopy runs a script where neither namespaces nor a seccomp listener can be had.
func inCopy(m *harness.Machine, script string, flags ...string) harness.Result {
	return m.Run(m.LikeDocker(append(append([]string{"-listener", harness.RealEscrow(), "run"}, flags...), "--", "sh", "-ec", script)...))
}

func TestACopyTakesThePlaceOfTheProject(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("bin/tool", "#!/bin/sh\necho host\n")
	m.Write("sub/file", "")
	m.Sh("chmod +x bin/tool").Want(0)
	m.Env = append(m.Env, "VIRTUAL_ENV="+m.Project, "PATH="+m.Project+"/bin:/usr/bin:/bin")
	inCopy(m, `sed -i s/host/staged/ bin/tool; tool; test "$VIRTUAL_ENV" = "$PWD"; touch "$TMPDIR/t" ~/.cache-like`).Want(0).WantStdout("staged\n")
	m.Run(m.LikeDocker("-listener", harness.RealEscrow(), "run", "--", m.Path("bin/tool"))).WantStdout("staged\n")
	for _, script := range []string{"cat ", "echo >>", "", "ls " + m.Project + " || cat "} {
		inCopy(m, script+m.Path("bin/tool")+" || exit 9").Want(9).WantStdout("").WantStderr("Permission denied")
	}
	m.Sh("bin/tool").WantStdout("host\n")
	m.Escrow("status", "--json").WantStdoutPart(`"path": "` + m.Path("bin/tool") + `"`)

	inCopy(m, `escrow explain --json bin/tool "$HOME/.ssh/key"`).WantStdoutPart(`"target": "` + m.Path("bin/tool") + `"`).WantStdoutPart("catalogue:ssh")

	inCopy(m, "pwd > where; ln -s $PWD/sub link").Want(0)
	m.Escrow("commit", "--dry-run", "bin").Want(0).WantNoStderr("warning")
	m.Escrow("commit").Want(0).WantStderr("the path of the sandbox's copy is in where;")
}

func TestLinksLeadIntoACopyOnlyInsideIt(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("file", "host\n")
	m.InitGit()
	m.Sh("ln -s $PWD/file tracked; git add tracked; git worktree add -q old").Want(0)
	const look = "cat ours; git diff --name-only; git -C new rev-parse --abbrev-ref HEAD; git worktree list --porcelain | grep -c \"^worktree $PWD\""
	const seen = "staged\nfile\nnew\n2\n"
	inCopy(m, "echo staged >file; ln -s $PWD/file ours; git worktree remove old; git worktree add -q new; "+look).Want(0).WantStdout(seen)
	m.Escrow("discard").Want(0)
	m.Escrow("undo").Want(0)
	inCopy(m, look).Want(0).WantStdout(seen)
	if steps := stepLines(m, "--level", "strict"); strings.Contains(steps, "\n") {
		t.Errorf("staging the links again made a step:\n%s", steps)
	}
	m.Escrow("commit", "--allow-risky").Want(0).WantNoStderr("warning")
	m.Escrow("prune").Want(0)
	m.Sh(look).Want(0).WantStdout(seen)
}

func TestAVirtualEnvironmentWorksOnBothSidesOfACopy(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "python3")
	m := harness.New(t)
	m.Write("src/app.py", "print('host')\n")
	// The script and the .pth file are what an editable install leaves.
	const install = `python3 -m venv --without-pip $env; printf '#!%s\nimport app\n' $env/bin/python >$env/bin/app; chmod +x $env/bin/app
		echo $PWD/src >$(echo $env/lib/*/site-packages)/app.pth; `
	const use = "export PYTHONDONTWRITEBYTECODE=1; for env in theirs ours ~/outside; do (. $env/bin/activate; app); done"
	m.Sh("env=$PWD/theirs; " + install).Want(0)
	inCopy(m, "sed -i s/host/staged/ src/app.py; touch theirs/bin/app; for env in $PWD/ours ~/outside; do "+install+"done").Want(0)
	m.Escrow("discard").Want(0)
	m.Escrow("undo").Want(0)
	inCopy(m, use).Want(0).WantStdout("staged\nstaged\nstaged\n")
	if status := m.Escrow("status", "--json", "--level", "strict").Stdout; strings.Contains(status, m.Path("theirs")) || strings.Contains(status, `"step": 2`) {
		t.Errorf("a path in the copy passes for a change:\n%s", status)
	}
	m.Escrow("commit", "--all").Want(0).WantNoStderr("warning")
	m.Escrow("prune").Want(0)
	m.Sh(use).Want(0).WantStdout("staged\nstaged\nstaged\n")
}

func TestACopyCountsOnlyTheScratchFilesThatWereWritten(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("~/.lesshst", "ls\n")
	inCopy(m, "cat ~/.lesshst").Want(0).WantStdout("ls\n")
	m.Escrow("status").WantStdout("Nothing is pending.\n")
	inCopy(m, "echo pwd >>~/.lesshst").Want(0)
	m.Escrow("status").WantStdoutPart("1 file in ~/.lesshst")
}

func TestACopyIsBroughtUpToDate(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Sh("mkdir dir gone; touch same edited moded dir/file gone/file file; head -c 3000000 /dev/urandom > large").Want(0)
	const identities, describe = "stat -c '%n %i %z' same large", "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; cat edited"
	before := inCopy(m, identities).Want(0).Stdout
	m.Sh("echo new >edited; chmod 700 moded; rm -r gone dir file; touch dir; mkdir file; ln -s same file/link; touch large").Want(0)
	inCopy(m, describe).WantStdout(m.Sh(describe).Stdout)
	if after := inCopy(m, identities).Stdout; strings.Split(after, "\n")[0] != strings.Split(before, "\n")[0] {
		t.Errorf("an unchanged file was copied again:\n%s%s", before, after)
	}
	inCopy(m, "touch same large; ln edited other; rm other").Want(0)
	m.Escrow("status", "--level", "strict").WantStdout("Nothing is pending.\n")
}

func TestACopyLosesNoEditOfTheHosts(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Sh("seq 20 | tee edited appended removed >dropped").Want(0)
	run := m.Start(m.LikeDocker("-listener", harness.RealEscrow(), "run", "--", "sh", "-ec",
		"sed s/^3$/agent/ edited >$TMPDIR/draft; echo ready; read _; tee edited <$TMPDIR/draft >dropped; echo agent | tee -a appended >added; rm removed"))
	run.Expect("ready")
	m.Sh("sed -i s/^10$/user/ edited appended removed; echo user >added; rm dropped").Want(0)
	// If both sides overwrite a file before the copy has followed the host, its base is gone, and the two can only conflict.
	m.Escrow("status").Want(0)
	run.Send("go")
	run.Wait().Want(0)
	unchanged := m.Snapshot("~")
	stopped := m.Escrow("commit").Want(3)
	for _, name := range []string{"added", "removed", "dropped"} {
		stopped.WantStderr("conflict: " + name)
	}
	unchanged()
	m.Escrow("commit", "--on-conflict", "host").Want(0)
	m.Sh("grep -E 'user|agent' *").WantStdout("added:user\nappended:user\nappended:agent\nedited:agent\nedited:user\nremoved:user\n")
}

func TestACopyLeavesOutWhatCannotBeRead(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Sh("mkdir dir; echo host | tee dir/id_rsa dir/plain later >sealed; chmod 0 sealed").Want(0)
	inCopy(m, "ls -A . dir").WantStdout(".:\ndir\nlater\n\ndir:\nplain\n")
	inCopy(m, "ls", "-d", "later").WantStdout("dir\n")
	m.Sh("ln -s dir credentials; ln -s later id_rsa").Want(0)
	inCopy(m, "cat credentials/plain id_rsa").Want(1).WantStdout("host\n").WantStderr("id_rsa: No such file")
	m.Sh("grep -rl host ~/.local/state/escrow/sessions/*/copy | xargs -n1 basename").WantStdout("plain\n")
	m.Escrow("status").WantStdout("Nothing is pending.\n")

	inCopy(m, "echo inside | tee sealed >dir/id_rsa").Want(0).WantStderr("dir/id_rsa is dropped")
	inCopy(m, "ls -A dir; rm -r dir; mkdir -p new/deep; chmod 0 new/deep new").Want(0).WantStdout("plain\n")
	m.Escrow("commit", "sealed").WantStderr("sealed")
	m.Escrow("discard", "sealed", "new").Want(0)
	m.Escrow("commit").Want(0)
	m.Sh("chmod 600 sealed; ls -A dir; cat dir/id_rsa later sealed").WantStdout("id_rsa\nhost\nhost\nhost\n")
}

func TestACopyKeepsNothingThatItShouldNot(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Sh("mkdir build; echo secret | tee build/key removed >~/.lesshst").Want(0)
	const read = "cat build/key removed ~/.lesshst"
	inCopy(m, read, "--rule", "scratch:$ROOT/build").Want(0).WantStdout("secret\nsecret\nsecret\n")
	m.Sh("rm removed; truncate -s 10 ~/.local/state/escrow/sessions/*/manifest").Want(0)
	inCopy(m, read, "--rule", "scratch:$ROOT/build", "-d", "key", "-d", "~/.lesshst").Want(1).WantStdout("")
	m.Escrow("diff").Want(0).WantStdout("")
}

func TestACopyTakesWhatAnEarlierPolicyOnlyLinkedTo(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("~/lib/file", "host\n")
	inCopy(m, "echo inside >>~/lib/file", "--deny-write").Want(2).WantStderr("Permission denied")
	inCopy(m, "echo inside >>~/lib/file").Want(0)
	m.Escrow("show", m.Path("~/lib/file")).WantStdout("host\ninside\n")
	m.Sh("cat ~/lib/file").WantStdout("host\n")
}

func TestACopyLinksToWhatIsLargeInTheHome(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Sh("cd; mkdir small large; echo host >small/file; cd large; seq 300 | xargs touch; echo host >file").Want(0)
	inCopy(m, "cd; echo inside >>small/file; cat large/file; echo inside >>large/file").Want(2).WantStdout("host\n").WantStderr("Permission denied")
	inCopy(m, "cd; mv large elsewhere").Want(0).WantStderr("elsewhere is only a link to " + m.Path("~/large"))
	m.Escrow("commit", "--all").Want(0)
	m.Sh("cd; cat small/file large/file").WantStdout("host\ninside\nhost\n")
	inCopy(m, "echo inside >>~/large/file", "--write", m.Path("~/large"), "--commit").Want(0)
	m.Sh("cat ~/large/file").WantStdout("host\ninside\n")
}

func TestACopyTakesOnlyItsOwnConversations(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("~/.claude/projects/-other-project/chat.jsonl", "other\n")
	const enter = `cd ~/.claude/projects; own=./$(printf %s "$OLDPWD" | tr -c a-zA-Z0-9 -); `
	inCopy(m, enter+"cat ./*/chat.jsonl || true; mkdir $own; seq 900000 >$own/chat.jsonl", "--agent", "claude").Want(0).WantStdout("")
	// A new session of the same name has the same path, and goes on with a conversation of any size.
	m.Escrow("prune").Want(0)
	inCopy(m, enter+"echo resumed >>$own/chat.jsonl", "--agent", "claude").Want(0)
	m.Sh("tail -qn2 ~/.claude/projects/*copy*/chat.jsonl").WantStdout("900000\nresumed\n")
}

func TestASessionChangesItsIsolation(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Sh("mkdir dir; touch dir/file gone; echo 0 >count").Want(0)
	const look = "find . | sort; cat count ~/.outside ~/.cache/scratch"
	in := func(isolation, script string) harness.Result {
		return m.Run(m.Command(harness.RealEscrow(), "run", "--isolation", isolation, "--", "sh", "-ec", script)).Want(0)
	}
	seen := in("namespaces", "rm gone; mv dir moved; mkdir ~/.cache; echo 1 | tee -a count ~/.outside >~/.cache/scratch; "+look).Stdout
	in("landlock", look).WantStdout(seen)
	seen = in("landlock", "rm -r moved; touch dir; echo 2 | tee -a count ~/.outside >>~/.cache/scratch; "+look).Stdout
	in("namespaces", look).WantStdout(seen)
	m.Escrow("rewind", "1").Want(0)
	in("landlock", "ls . moved; cat count").WantStdout(".:\ncount\nmoved\n\nmoved:\nfile\n0\n1\n")
	m.Escrow("commit", "--all").Want(0)
	m.Sh("ls; cat ~/.outside").WantStdout("count\nmoved\n1\n")
}

func TestACopyBuildsWithTheHostsModules(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "go", "python3")
	m := harness.New(t)
	const module = "~/served/example.test/lib/@v/v1.0.0"
	m.Write(module+".mod", "module example.test/lib\n")
	m.Write(module+".info", `{"Version": "v1.0.0"}`)
	m.Write("~/example.test/lib@v1.0.0/lib.go", "package lib\n")
	m.Write("go.mod", "module app\n\ngo 1.21\n\nrequire example.test/lib v1.0.0\n")
	m.Write("main.go", "package main\n\nimport _ \"example.test/lib\"\n")
	m.Env = append(m.Env, "GOFLAGS=-modcacherw", "GONOSUMDB=*", "GOPROXY=off", "GOMODCACHE="+m.Path("~/go/pkg/mod"))
	m.Sh(`(cd; python3 -c 'import sys, zipfile; zipfile.ZipFile(sys.argv[1], "w").write(sys.argv[2])' ` + module + `.zip example.test/lib@v1.0.0/lib.go)`).Want(0)
	const list = "go list -deps -f '{{.Name}}' example.test/lib"
	inCopy(m, list).Want(1)
	m.Sh("GOPROXY=file://$HOME/served go mod tidy; GOPROXY=file://$HOME/served go mod download").Want(0)
	unchanged := m.Snapshot("~")
	inCopy(m, list+"; go mod download").Want(0).WantStdout("lib\n")
	unchanged()
}

func TestACopyRefusesAReloadThatItCannotEnforce(t *testing.T) {
	harness.NeedCopy(t, "its server is started as every escrow is")
	t.Parallel()
	m := harness.New(t)
	m.Write("~/notes", "text\n")
	m.Write("private", "text\n")
	s := startServing(t, m, "--isolation", "landlock")
	m.Escrow("reload", "-s", "work", "--subtract", m.Path("~/notes")).Want(1).WantStderr("keeps its old policy")
	m.Escrow("reload", "-s", "work", "-d", "private").Want(0)
	s.run("cat ~/notes private").Want(1).WantStdout("text\n").WantStderr("private: No such file")
	m.Escrow("status", "-s", "work").WantStdoutPart("othing is pending")
}
