package e2e

import (
	"testing"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
)

// A linking is a script for the host and one for the sandbox.
type linking struct{ onHost, inside string }

// linkings leave f and d/g as two names of one file that holds "text".
var linkings = map[string]linking{
	"a new file":     {"mkdir d", "echo text >f; ln f d/g"},
	"a host file":    {"mkdir d; echo text >f", "ln f d/g"},
	"an edited file": {"mkdir d; echo old >f", "echo text >f; ln f d/g"},
	"over a file":    {"mkdir d; echo text >f; echo old >d/g", "ln -f f d/g"},
	"then renamed":   {"echo text >f", "mkdir e; ln f e/h; mv e d; mv d/h d/g"},
}

const (
	// checkLinked fails unless f and d/g are one file.
	checkLinked = "test f -ef d/g; "
	// writeThroughLink prints what one name holds after a write to the other.
	writeThroughLink = checkLinked + "echo more >>d/g; cat f"
)

func TestNamesLinkedInsideStayOneFile(t *testing.T) {
	t.Parallel()
	for name, between := range map[string]string{
		"in a later run":           "true",
		"after the other sandbox":  "escrow run --isolation landlock -- sh -ec '" + checkLinked + "'",
		"after a discard and undo": "escrow discard; escrow undo",
		"after a rewind and undo":  "escrow rewind 0; escrow undo",
		"after a commit and undo":  "escrow commit; " + checkLinked + "escrow undo",
	} {
		t.Run(name, func(t *testing.T) {
			eachCase(t, linkings, func(_ *testing.T, m *harness.Machine, c linking) {
				m.Sh(c.onHost).Want(0)
				m.Inside(c.inside + "; " + checkLinked).Want(0)
				m.Sh(between).Want(0)
				m.Inside(writeThroughLink).Want(0).WantStdout("text\nmore\n")
				m.Escrow("commit").Want(0)
				m.Sh(checkLinked + "cat f; find . -type f -links 2 | sort").Want(0).WantStdout("text\nmore\n./d/g\n./f\n")
			})
		})
	}
}

func TestLinksAreCommittedAsLinksAndUndone(t *testing.T) {
	eachCase(t, linkings, func(t *testing.T, m *harness.Machine, c linking) {
		m.Sh(c.onHost).Want(0)
		before := m.Tree(".")
		m.Inside(c.inside).Want(0)
		m.Sh("find . -type f -links +1").WantStdout("")
		m.Escrow("commit").Want(0)
		m.Sh(checkLinked + "cat f").Want(0).WantStdout("text\n")
		m.WantPending()
		m.Escrow("undo").Want(0)
		if diff := before.Diff(m.Tree(".")); diff != "" {
			t.Fatalf("the undo left (-before +after):\n%s", diff)
		}
		m.Sh("find . -type f -links +1").WantStdout("")
	})
}

func TestLinksStayOneFileAcrossALiveCommit(t *testing.T) {
	eachCase(t, linkings, func(t *testing.T, m *harness.Machine, c linking) {
		m.Sh(c.onHost).Want(0)
		finish := m.Pause(c.inside, writeThroughLink)
		m.Escrow("commit").Want(0)
		wantText(t, "f inside", finish(), "text\nmore\n")
		wantCommitted(t, m, "f", "text\nmore\n")
		m.Sh(checkLinked).Want(0)
	})
}

func TestEqualFilesAreNotCommittedAsLinks(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Inside("echo text >a; cp a b; ln a c").Want(0)
	m.Inside("cp c tmp; mv tmp c").Want(0)
	m.Escrow("commit").Want(0)
	m.Sh("find . -type f -links 1 | sort").WantStdout("./a\n./b\n./c\n")
}

func TestACopyOntoANewLinkIsRefusedAsItIsOutside(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("f", "user\n")
	m.Inside("ln f g; cp f g || echo refused; cat f g").Want(0).WantStdout("refused\nuser\nuser\n")
	wantCommitted(t, m, "f", "user\n")
}

// git links a local repository's objects, and then checks that each link is the same file.
func TestGitClonesTheProject(t *testing.T) {
	eachCase(t, map[string]string{"loose objects": "true", "a pack": "git gc -q"}, func(_ *testing.T, m *harness.Machine, prepare string) {
		m.Write("f", "text\n")
		m.InitGit()
		m.Sh(prepare).Want(0)
		m.Inside("git clone -q . copy; cat copy/f").Want(0).WantStdout("text\n")
		m.Escrow("commit", "--allow-risky").Want(0)
		m.Sh("git fsck --strict; cd copy; git fsck --strict; git status -s; git log --format=%s").Want(0).WantStdout("first\n")
	})
}

func TestGitAddsASubmoduleFromALocalPath(t *testing.T) {
	testenv.Need(t, "git")
	eachCase(t, map[string]string{"beside the project": "../library", "in the project": "./library"}, func(_ *testing.T, m *harness.Machine, library string) {
		m.Write(".gitignore", "/library\n")
		m.InitGit()
		m.Sh("git init -q " + library + "; cd " + library + "; echo text >f; git add f; git commit -qm library").Want(0)
		m.Inside("git -c protocol.file.allow=always submodule -q add "+library+" sub; git commit -qm sub; cat sub/f", "--read", library).Want(0).WantStdout("text\n")
		m.Escrow("commit", "--allow-risky").Want(0)
		m.Sh("git fsck --strict; git status -s; git log --format=%s; cd sub; git fsck --strict; git log --format=%s").Want(0).WantStdout("sub\nfirst\nlibrary\n")
	})
}
