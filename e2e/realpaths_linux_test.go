package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/testenv/scratch"
)

// wantAsNative runs a script of testdata/realpaths inside, and then on the host, which must not have changed. Both must print the same.
func wantAsNative(t *testing.T, script string, tools ...string) {
	t.Parallel()
	harness.NeedRealPaths(t, "that is what it tests")
	testenv.Need(t, tools...)
	m := harness.New(t)
	m.Write("file", "host\n")
	m.Write("dir/deep/file", "deep\n")
	m.Write("dir/other", "other\n")
	m.Write("~/.cache/tool/cached", "cached\n")
	m.Sh("printf '#!/bin/sh\\necho host\\n' >tool; chmod +x tool; ln -s $PWD/dir absolute").Want(0)
	command := "bash -e " + scratch.Current().Path("testdata", "realpaths", script) + " 2>&1 | cat"
	wantUntouched := m.Snapshot(m.Project)
	inside := m.Inside(command)
	wantUntouched()
	native := m.Sh(command).Want(0).WantStdoutPart("the end\n")
	inside.Want(0).WantStdout(native.Stdout)
}

func TestFilesAreAtTheirRealPaths(t *testing.T) { wantAsNative(t, "files.sh", "python3", "flock") }

func TestProgramsRunAtTheirRealPaths(t *testing.T) {
	wantAsNative(t, "programs.sh", "gcc", "gdb", "python3")
}

func TestPipesSocketsAndTerminalsAreAtTheirRealPaths(t *testing.T) {
	wantAsNative(t, "special.sh", "python3", "script", "ssh-agent", "tmux")
}

func TestAWatcherHearsWhatTheSandboxDoes(t *testing.T) { wantAsNative(t, "watch.sh", "python3") }

// Landlock's rules name each neighbour of a denied path, and are fixed at the start.
func TestAProgramThatTheHostBuildsBesideASecretRuns(t *testing.T) {
	t.Parallel()
	harness.NeedRealPaths(t, "a copy has its own programs")
	m := harness.New(t)
	m.Write("id_rsa", "key\n")
	run, do := typist(m)
	do("true")
	m.Sh("cp /bin/readlink late").Want(0)
	m.Await("the program to run", func() bool { return strings.Contains(do("./late /proc/self/exe"), m.Path("late")) })
	run.Wait().Want(0)
	m.Escrow("status").WantStdout("Nothing is pending.\n")
}

func TestAProgramThatCannotBeReadRunsOrSaysWhyNot(t *testing.T) {
	t.Parallel()
	harness.NeedRealPaths(t, "a copy leaves it out")
	m := harness.New(t)
	sealed := filepath.Join(m.Work, "sealed")
	m.Sh("cp /bin/echo " + sealed + "; chmod 111 " + sealed + "; " + sealed).Want(0)
	if result := m.Inside(sealed + " ran"); harness.InLandlock() {
		result.Want(126).WantStderr("sealed: it can be run but not read")
	} else {
		result.Want(0).WantStdout("ran\n")
	}
}

func TestARenameDoesNotUncoverWhatAReloadDenied(t *testing.T) {
	t.Parallel()
	harness.NeedRealPaths(t, "a copy keeps a pending version")
	m := harness.New(t)
	m.Write("dir/key", "hunter2\n")
	shell := m.Live()
	shell.Do("mv dir moved; mv moved dir; grep -q hunter2 dir/key")
	m.Escrow("reload", "-d", "key").Want(0)
	shell.Do("! cat dir/key; mv dir moved; ! cat moved/key")
	if result := shell.Wait().Want(0).WantStderr("Permission denied"); strings.Contains(result.Stdout, "hunter2") {
		t.Errorf("the secret was read: %v", result)
	}
}
