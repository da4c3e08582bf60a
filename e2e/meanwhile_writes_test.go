package e2e

import (
	"fmt"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
)

func TestADescriptorKeepsItsWritesAcrossASave(t *testing.T) {
	t.Parallel()
	for way, save := range waysToSave {
		t.Run(way, func(t *testing.T) {
			eachCase(t, interruptions, func(t *testing.T, m *harness.Machine, interruption string) {
				m.Write("f", nineLines)
				finish := m.Pause("exec 3>>f", "echo agent >&3")
				m.Escrow("status").Want(0)
				m.Sh(fmt.Sprintf(save, "s/2/user/", "f") + "; " + interruption).Want(0)
				finish()
				wantMergedOrConflict(t, m, "f", nineLinesWith("2", "user")+"agent\n", nineLines+"agent\n")
			})
		})
	}
}

// A server's log stays open while steps come and go.
func TestADescriptorOfAPendingFileKeepsItsWritesAcrossASave(t *testing.T) {
	eachCase(t, waysToSave, func(t *testing.T, m *harness.Machine, save string) {
		m.Write("f", nineLines)
		shell := m.Live("--steps", "shell")
		shell.Do("exec 3>>f; echo first >&3")
		shell.Step("true")
		m.Sh(fmt.Sprintf(save, "s/2/user/", "f")).Want(0)
		shell.Step("true")
		shell.Do("echo second >&3")
		shell.Wait().Want(0)
		wantCommitted(t, m, "f", nineLinesWith("2", "user")+"first\nsecond\n")
	})
}

// liveReviews are scripts for the host that act on a first write to a file that is still open.
// None may replace the file under its writer, so a second write brings the first one back even after a discard.
var liveReviews = map[string]string{
	"commit":           "escrow commit",
	"commit by name":   "escrow commit f",
	"commit and a run": "escrow commit; escrow run cat f",
	"commit and undo":  "escrow commit; escrow undo",
	"discard":          "escrow discard",
	"discard by name":  "escrow discard f",
	"discard and undo": "escrow discard; escrow undo",
	"rewind":           "escrow rewind 0",
	"rewind and undo":  "escrow rewind 0; escrow undo",
}

func TestADescriptorKeepsItsWritesAcrossAReview(t *testing.T) {
	eachCase(t, liveReviews, func(t *testing.T, m *harness.Machine, review string) {
		m.Write("f", "old\n")
		finish := m.Pause("exec 3>>f; echo first >&3", "echo second >&3; cat f")
		m.Sh(review).Want(0)
		wantText(t, "f inside", finish(), "old\nfirst\nsecond\n")
		wantCommitted(t, m, "f", "old\nfirst\nsecond\n")
	})
}

func TestADiscardOfAnOpenFileTakesEffectOnceItIsClosed(t *testing.T) {
	eachCase(t, map[string]string{"discard": "escrow discard", "rewind": "escrow rewind 0"}, func(t *testing.T, m *harness.Machine, review string) {
		m.Write("f", "old\n")
		shell := m.Live("--steps", "shell")
		shell.Do("exec 3>>f 4>new; echo first >&3; echo first >&4")
		m.Sh(review).Want(0)
		m.WantPending()
		shell.Do("exec 3>&- 4>&-")
		wantText(t, "the project inside", shell.Step("ls; cat f"), "f\nold\n")
		shell.Wait().Want(0)
		wantNoChange(t, m)
	})
}

func TestADescriptorOfANewFileKeepsItsWritesAcrossCommits(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	shell := m.Live()
	shell.Do("mkdir d; exec 3>d/log")
	var want string
	for _, line := range []string{"first", "second", "third"} {
		shell.Do("echo " + line + " >&3")
		want += line + "\n"
		wantCommitted(t, m, "d/log", want)
	}
	shell.Wait().Want(0)
	wantNoChange(t, m)
}

func TestADescriptorKeepsItsWritesAcrossACommitAndASave(t *testing.T) {
	eachCase(t, waysToSave, func(t *testing.T, m *harness.Machine, save string) {
		m.Write("f", nineLines)
		finish := m.Pause("exec 3>>f; echo first >&3", "echo second >&3")
		m.Escrow("commit").Want(0)
		m.Sh(fmt.Sprintf(save, "s/2/user/", "f") + "; escrow run true").Want(0)
		finish()
		wantCommitted(t, m, "f", nineLinesWith("2", "user")+"first\nsecond\n")
	})
}

// startMapper maps f, writes A over its first line, and at a line of input writes B over its last.
// It closes its descriptors of f, so only the mapping shows that the file is in use.
func startMapper(t *testing.T, m *harness.Machine) (finish func()) {
	t.Helper()
	testenv.Need(t, "python3")
	const program = `import mmap, os, sys
mapping = mmap.mmap(os.open("f", os.O_RDWR), 0)
os.closerange(3, 100)
mapping[0] = ord("A")
print("mapped", flush=True)
sys.stdin.readline()
mapping[-2] = ord("B")
os._exit(0)`
	m.Write("f", nineLines)
	mapper := m.Start(m.Command("escrow", "run", "-q", "--", "python3", "-c", program))
	mapper.Expect("mapped\n")
	return func() { mapper.Wait().Want(0) }
}

func TestAMappingKeepsItsWritesAcrossAReview(t *testing.T) {
	eachCase(t, liveReviews, func(t *testing.T, m *harness.Machine, review string) {
		finish := startMapper(t, m)
		m.Sh(review).Want(0)
		finish()
		wantCommitted(t, m, "f", nineLinesWith("1", "A", "9", "B"))
	})
}

func TestAMappingKeepsItsWritesAcrossASave(t *testing.T) {
	eachCase(t, waysToSave, func(t *testing.T, m *harness.Machine, save string) {
		finish := startMapper(t, m)
		m.Escrow("status").Want(0)
		m.Sh(fmt.Sprintf(save, "s/5/user/", "f") + "; escrow run true").Want(0)
		finish()
		wantCommitted(t, m, "f", nineLinesWith("1", "A", "5", "user", "9", "B"))
	})
}

func TestAFileMovedBackToANameThatTheHostRemovedIsKept(t *testing.T) {
	liveAndIdle(t, "echo work >f", func(t *testing.T, m *harness.Machine, step stepper) {
		step("mv f g")
		m.Sh("rm f").Want(0)
		m.WantPending("added g")
		step("mv g f")
		wantText(t, "the project inside", step("ls; cat f"), "f\nwork\n")
		m.WantPending("added f")
		wantCommitted(t, m, "f", "work\n")
	})
}

func TestAPendingFileMovedAwayAndBackKeepsBothEdits(t *testing.T) {
	liveAndIdle(t, "seq 9 >f", func(t *testing.T, m *harness.Machine, step stepper) {
		step("sed -i s/2/agent/ f")
		step("mv f g")
		step("mv g f")
		m.Sh("sed -i s/8/user/ f").Want(0)
		wantCommitted(t, m, "f", nineLinesWith("2", "agent", "8", "user"))
		m.Sh("ls").WantStdout("f\n")
	})
}

func TestStagedFilesStayListedWhenTheHostRemovesTheirDirectory(t *testing.T) {
	eachCase(t, map[string]string{
		"removed":              "rm -r d",
		"removed, then status": "rm -r d; escrow status",
		"removed, then a run":  "rm -r d; escrow run true",
		"renamed":              "mv d ../elsewhere",
		"replaced":             "rm -r d; mkdir d",
	}, func(t *testing.T, m *harness.Machine, onHost string) {
		m.Write("d/old", "old\n")
		shell := m.Live()
		shell.Do("test ! -e signal")
		// Once a save has reached the shell, escrow is following the host.
		m.Write("signal", "saved\n")
		awaitLine(m, shell, "signal", "saved")
		shell.Do("echo work >d/new")
		m.Sh(onHost).Want(0)
		wantText(t, "the staged file", shell.Do("cat d/new"), "work\n")
		m.Await("the listing to follow the host", func() bool { return shell.Do("echo d/*") == "d/new\n" })
		shell.Do("cp -r d copy")
		shell.Wait().Want(0)
		m.Inside("ls d").Want(0).WantStdout("new\n")
		m.Escrow("commit", "--on-conflict", "staged").Want(0)
		m.Sh("ls d; cat d/new copy/new").WantStdout("new\nwork\nwork\n")
	})
}

func TestUndoOfADiscardKeepsALaterChange(t *testing.T) {
	liveAndIdle(t, "echo one >f", func(t *testing.T, m *harness.Machine, step stepper) {
		step("echo agent >f")
		m.Escrow("discard").Want(0)
		m.Write("f", "two\n")
		// This is what the discarded step started from, but it is a change to what the host has now.
		step("echo one >f")
		m.Escrow("undo").Want(0)
		wantText(t, "f inside", step("cat f"), "one\n")
		wantCommitted(t, m, "f", "one\n")
	})
}

func TestUndoOfADiscardKeepsTheUsersLaterEdit(t *testing.T) {
	liveAndIdle(t, "seq 9 >f", func(t *testing.T, m *harness.Machine, step stepper) {
		step("sed -i s/2/agent/ f")
		m.Escrow("discard").Want(0)
		m.Sh("sed -i s/8/user/ f").Want(0)
		m.Escrow("undo").Want(0)
		both := nineLinesWith("2", "agent", "8", "user")
		wantText(t, "f inside", step("cat f"), both)
		wantCommitted(t, m, "f", both)
	})
}

func TestCommitUndoAndDiscardLeaveTheHostsView(t *testing.T) {
	liveAndIdle(t, "mkdir d; echo old >d/old", func(t *testing.T, m *harness.Machine, step stepper) {
		step("rm -r d")
		m.Write("d/user", "user\n")
		m.Sh("escrow commit; escrow undo; escrow discard").Want(0)
		wantText(t, "the listing inside", step("ls d"), "old\nuser\n")
		wantNoChange(t, m)
	})
}
