package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/tree"
)

// atFixedPath returns a Machine whose home is /mnt/home, because stored state names absolute paths.
func atFixedPath(t *testing.T) *harness.Machine {
	t.Helper()
	testenv.Need(t, "git", "tar")
	m := harness.New(t)
	m.Sh(`mkdir ../../bin && cp "$(command -v escrow)" ../../bin`).Want(0)
	if harness.InLandlock() { // that was a wrapper, which looks for the program here
		m.Sh("mkdir ../../real && cp " + text.ShellJoin(harness.RealEscrow()) + " ../../real").Want(0)
	}
	if err := syscall.Mount(m.Work, "/mnt", "", syscall.MS_BIND, ""); err != nil {
		t.Skipf("cannot mount on /mnt: %v", err)
	}
	t.Cleanup(func() { _ = syscall.Unmount("/mnt", syscall.MNT_DETACH) })
	m.Home, m.Project = "/mnt/home", "/mnt/home/app"
	m.Env = append(m.Env, "HOME="+m.Home, "PATH=/mnt/bin:/usr/bin:/bin")
	return m
}

// Each archive is a home that an earlier format version left. None may ever be changed or removed.
func TestStateOfEveryReleaseOpensWhole(t *testing.T) {
	t.Parallel()
	archives, _ := filepath.Glob("testdata/released/*.tar.gz")
	if len(archives) == 0 {
		t.Fatal("there are no archives")
	}
	for _, archive := range archives {
		t.Run(filepath.Base(archive), func(t *testing.T) {
			if !harness.Isolate(t) {
				return
			}
			m := atFixedPath(t)
			unpack(m, archive)
			wantWhole(t, m)
		})
	}
}

// unpack replaces the home with an archive's.
func unpack(m *harness.Machine, archive string) {
	archive, _ = filepath.Abs(archive)
	m.Sh("cd /; chmod -R u+rwx /mnt/home; rm -r /mnt/home; tar --xattrs -C /mnt -xpzf " + text.ShellJoin(archive)).Want(0)
}

// wantWhole uses all that TestWriteReleasedState has left.
func wantWhole(t *testing.T, m *harness.Machine) {
	t.Helper()
	if m.Exists("large") {
		wantFullSessionWhole(m)
	}
	wantStepLines(t, m, "2 edit: modified text, deleted unwanted", "3 move: added link, added moved, renamed file, deleted old")
	m.Escrow("show", "--step", "2", "text").WantStdout("one\n2\nthree\n4\n5\n6\n7\n")
	m.Escrow("log", "--step", "3").Want(0).WantStdoutPart("mv old moved")
	// The project's policy is still trusted, and the scratch file still there.
	m.Inside("cat moved/file; readlink link", "-q").Want(0).WantStdout("kept\ntext\n")
	if !harness.InCopy() {
		m.Inside("cat ~/.cache/scratch", "-q").WantStdout("cached\n")
	}
	m.Escrow("undo").Want(0)
	m.Sh("test ! -e first").Want(0)

	m.Write("text", "one\n2\n3\n4\n5\n6\nseven\n")
	m.Escrow("commit").Want(0)
	m.Sh("ls -I large; cat first text link moved/file").WantStdout("escrow.toml\nfirst\nlink\nmoved\ntext\n" +
		"committed\n" + strings.Repeat("one\n2\nthree\n4\n5\n6\nseven\n", 2) + "kept\n")
	m.Escrow("commit", "-s", "copied").Want(0)
	m.Sh("cat copied").WantStdout("behind landlock\n")
}

// wantFullSessionWhole is for what the first archive lacks.
func wantFullSessionWhole(m *harness.Machine) {
	m.Escrow("learn", "--list").Want(0).WantStdoutPart("proposed")
	m.Inside("cat ../accepted/file", "-s", "learning").Want(0).WantStdout("accepted\n")
	m.Escrow("log", "-s", "learning", "--denied").Want(0).WantStdoutPart("proposed/file")
	m.Escrow("gc").Want(0)

	m.Sh("escrow show -s full large | uniq -c | tr -s ' '").WantStdout(" 300000 large\n 1 committed\n 1 pending\n")
	m.Escrow("undo", "-s", "full").Want(0).WantStderr("rewind")
	m.Escrow("undo", "-s", "full").Want(0).WantStderr("discard")
	if !harness.InCopy() {
		m.Inside("cat ~/.cache/dropped", "-s", "full").Want(0).WantStdout("dropped\n")
	}
	m.Escrow("undo", "-s", "full").Want(0).WantStderr("commit")
	m.Sh("uniq -c large | tr -s ' '").WantStdout(" 300000 large\n")
	m.Inside("cat rewound discarded; tail -2 large", "-s", "full").Want(0).WantStdout("rewound\ndiscarded\ncommitted\npending\n")
}

const fullFormat1 = "testdata/released/format-1-full.tar.gz"

func TestMigrationKilledAtEveryWrite(t *testing.T) {
	t.Parallel()
	if !harness.Isolate(t) {
		return
	}
	m := atFixedPath(t)
	const describe = `for s in $(ls ~/.local/state/escrow/sessions); do escrow diff --all -s $s; escrow log --json -s $s; done 2>&1 | cksum
		escrow learn --list; escrow gc --json | grep expired; cd ~/.local/state/escrow; find . ! -path './store/*' ! -name '*.old' | sort`
	unpack(m, fullFormat1)
	want := m.Sh(describe).Want(0).Stdout
	n := 1
	for ; ; n++ {
		unpack(m, fullFormat1)
		if !killedAt(t, m, n, (*tracedCall).mutates, "log") {
			break
		}
		if diff := cmp.Diff(want, m.Sh(describe).Want(0).Stdout); diff != "" {
			t.Fatalf("after a kill at write %d: %s", n, diff)
		}
		if n%32 == 0 { // it takes too long for each
			wantWhole(t, m)
		}
	}
	if n < 40 {
		t.Errorf("the migration made only %d writes", n)
	}
}

func TestMigrationWaitsForAnOlderEscrow(t *testing.T) {
	t.Parallel()
	if !harness.Isolate(t) {
		return
	}
	m := atFixedPath(t)
	unpack(m, fullFormat1)
	// A keeper of format 1 holds this lock for as long as its sandbox exists.
	live, err := tree.Lock(m.Path("~/.local/state/escrow/sessions/full/live"))
	if err != nil {
		t.Fatal(err)
	}
	wantUnchanged := m.Snapshot("~/.local/state/escrow/sessions")
	m.Escrow("status").Want(1).WantStderr("an older escrow is running session full")
	m.Inside("true").Want(125).WantStderr("an older escrow is running session full")
	m.Sh("cd ~/.local/state/escrow; cat format; ls").WantStdout("escrow state 1\ncommit.lock\nformat\nlearned\nsessions\ntrust\n")
	wantUnchanged()
	_ = live.Close()
	wantWhole(t, m)
}

func TestMigrationOnAFullDisk(t *testing.T) {
	t.Parallel()
	if !harness.Isolate(t) {
		return
	}
	m := atFixedPath(t)
	unpack(m, fullFormat1)
	m.Sh("mv ~/.local/state ~/state").Want(0)
	m.MountTmpfs("~/.local/state", 16<<20)
	if m.Sh("cp -a --preserve=xattr ~/state/escrow ~/.local/state").Status != 0 {
		t.Skip("tmpfs has no user attributes before Linux 6.6")
	}
	m.Sh("cat /dev/zero >~/.local/state/filler").Want(1)
	m.Escrow("status").Want(1).WantStderr("no space left").WantStderr("nothing is lost")
	for m.Escrow("status").Status != 0 {
		m.Sh("test -s ~/.local/state/filler && truncate -s -64K ~/.local/state/filler").Want(0)
	}
	m.Sh("rm ~/.local/state/filler").Want(0)
	wantWhole(t, m)
}

// A new format version adds its archive with
//
//	ESCROW_TEST_ARCHIVE=/tmp/format-N.tar.gz go test ./e2e -run WriteReleasedState
func TestWriteReleasedState(t *testing.T) {
	archive := os.Getenv("ESCROW_TEST_ARCHIVE")
	if archive == "" {
		t.Skip("ESCROW_TEST_ARCHIVE does not name an archive to write")
	}
	if !harness.Isolate(t) {
		return
	}
	m := atFixedPath(t)
	m.Write("text", "one\n2\n3\n4\n5\n6\n7\n")
	m.Write("unwanted", "old\n")
	m.Write("old/file", "kept\n")
	m.Write("escrow.toml", "rules = ['readwrite:~/notes']\n")
	m.Sh("git init -q --template= && git add -A && git commit -qm first && escrow trust").Want(0)
	m.Inside("echo committed > first; mkdir ~/.cache; echo cached > ~/.cache/scratch").Want(0)
	m.Escrow("commit").Want(0)
	m.Inside("escrow step edit; sed -i s/3/three/ text; rm unwanted; escrow step move; mv old moved; ln -s text link").Want(0)
	m.Inside("echo behind landlock > copied", "-s", "copied", "--isolation", "landlock").Want(0)
	// Another session has a large file, each kind of operation, and grants that were learned.
	m.Sh("yes large | head -300000 >large").Want(0)
	inFull := func(script string) { m.Inside(script, "-s", "full").Want(0) }
	inFull("echo committed >>large")
	m.Escrow("commit", "-s", "full").Want(0)
	inFull("echo discarded >discarded; mkdir -p ~/.cache; echo dropped >~/.cache/dropped")
	m.Escrow("discard", "-s", "full").Want(0)
	inFull("echo pending >>large")
	inFull("echo rewound >rewound")
	m.Escrow("rewind", "3", "-s", "full").Want(0)
	m.Sh("for name in accepted proposed; do git init -q --template= ../$name; echo $name >../$name/file; done").Want(0)
	m.Escrow("learn", "-s", "learning", "--", "cat", "../accepted/file", "../proposed/file").Want(1)
	m.Escrow("learn", "--accept", "1").Want(0)
	m.Escrow("gc", "--set-keep-undo", "65535d").Want(0) // or the archive's undo would expire
	// A copy names what this machine has in its root, and is made again from the history.
	m.Sh("cd ~/.local/state/escrow/sessions/copied; rm -r copy inside manifest; mkdir copy").Want(0)
	m.Run(m.Command("tar", "--xattrs", "--owner=0", "--group=0", "--numeric-owner", "--exclude=mounts", "-C", "/mnt", "-czf", archive, "home")).Want(0)
}
