package e2e

import (
	"fmt"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

// interruptions make escrow look at a session while a command runs in it. Each is a script for the host.
var interruptions = map[string]string{
	"nothing":                   "true",
	"status":                    "escrow status",
	"diff":                      "escrow diff",
	"a dry run":                 "escrow commit --dry-run || test $? = 3",
	"a joined run":              "escrow run true",
	"a joined run that reads":   "escrow run cat f",
	"a commit of another file":  "escrow run touch other; escrow commit other",
	"a discard of another file": "escrow run touch other; escrow discard other",
	"an undo":                   "escrow run touch other; escrow discard other; escrow undo; escrow commit other",
	"reload":                    "escrow reload",
}

// A command reads f in its first half, and in its second writes back what it read with line 2 changed.
const (
	readOldText  = "old=$(cat f)"
	writeOldText = `echo "$old" | sed s/2/agent/ >f`
)

func TestASaveDuringACommandConflictsOnTheSameLine(t *testing.T) {
	t.Parallel()
	for way, save := range waysToSave {
		t.Run(way, func(t *testing.T) {
			eachCase(t, interruptions, func(t *testing.T, m *harness.Machine, interruption string) {
				m.Write("f", nineLines)
				finish := m.Pause(readOldText, writeOldText)
				m.Sh(fmt.Sprintf(save, "s/2/user/", "f")).Want(0)
				m.Sh(interruption).Want(0)
				finish()
				wantConflict(t, m, "f", nineLinesWith("2", "agent"))
				m.WantPending("modified f (both sides) (conflict)")
			})
		})
	}
}

func TestASaveDuringACommandSurvivesOnAnotherLine(t *testing.T) {
	eachCase(t, interruptions, func(t *testing.T, m *harness.Machine, interruption string) {
		m.Write("f", nineLines)
		finish := m.Pause(readOldText, writeOldText)
		m.Sh("sed -i s/8/user/ f; " + interruption).Want(0)
		finish()
		wantMergedOrConflict(t, m, "f", nineLinesWith("2", "agent", "8", "user"), nineLinesWith("2", "agent"))
	})
}

// Here the save could be merged into the pending file, but the command has read that file already.
func TestASaveOfAPendingFileDuringACommandSurvives(t *testing.T) {
	eachCase(t, interruptions, func(t *testing.T, m *harness.Machine, interruption string) {
		m.Write("f", nineLines)
		m.Inside("sed -i s/5/earlier/ f").Want(0)
		finish := m.Pause(readOldText, writeOldText)
		m.Sh("sed -i s/8/user/ f; " + interruption).Want(0)
		finish()
		wantCommitted(t, m, "f", nineLinesWith("2", "agent", "5", "earlier", "8", "user"))
	})
}

func TestAnOverlappingShellStepDoesNotMoveTheBase(t *testing.T) {
	eachCase(t, map[string]string{"that reads": "cat f", "that writes": "touch other"}, func(t *testing.T, m *harness.Machine, other string) {
		m.Write("f", nineLines)
		shell := m.Live("--steps", "shell")
		shell.Do("mkdir -p ~/.cache; mkfifo ~/.cache/gate")
		shell.Do(fmt.Sprintf("sh -ec '%s; echo >~/.cache/gate; read -r _ <~/.cache/gate; %s' & read -r _ <~/.cache/gate", readOldText, writeOldText))
		m.Sh("sed -i s/2/user/ f").Want(0)
		shell.Step(other)
		shell.Do("echo >~/.cache/gate; wait $!")
		shell.Wait().Want(0)
		wantConflict(t, m, "f", nineLinesWith("2", "agent"))
	})
}

func TestAFileThatBothSidesCreateDuringACommandConflicts(t *testing.T) {
	eachCase(t, interruptions, func(t *testing.T, m *harness.Machine, interruption string) {
		finish := m.Pause("test ! -e f", "echo agent >f")
		m.Sh("echo user >f; " + interruption).Want(0)
		finish()
		wantConflict(t, m, "f", "agent\n")
	})
}

func TestARemovalDuringACommandDoesNotTakeASaveWithIt(t *testing.T) {
	eachCase(t, interruptions, func(_ *testing.T, m *harness.Machine, interruption string) {
		m.Write("f", nineLines)
		finish := m.Pause(readOldText, "rm f")
		m.Sh("echo user >>f; " + interruption).Want(0)
		finish()
		wantUntouched := m.Snapshot(".")
		m.Escrow("commit").Want(3).WantStderr("conflict: f:")
		wantUntouched()
	})
}

func TestARenameOrRemovalOnTheHostIsNotHalfUndone(t *testing.T) {
	t.Parallel()
	for way, save := range waysToSave {
		t.Run("saved "+way, func(t *testing.T) {
			eachCase(t, map[string]string{
				"file renamed":              "mv d/f d/g",
				"file removed":              "rm d/f",
				"directory renamed":         "mv d e",
				"directory removed":         "rm -r d",
				"file renamed, then status": "mv d/f d/g; escrow status",
			}, func(_ *testing.T, m *harness.Machine, onHost string) {
				m.Write("d/f", nineLines)
				finish := m.Pause(fmt.Sprintf(save, "s/2/agent/", "d/f"), "true")
				m.Sh(onHost).Want(0)
				finish()
				wantUntouched := m.Snapshot(".")
				m.Escrow("commit").Want(3).WantStderr("conflict: d")
				wantUntouched()
				m.Escrow("show", "d/f").Want(0).WantStdout(nineLinesWith("2", "agent"))
			})
		})
	}
}

func TestADirectoryThatTheHostRemovedStaysRemoved(t *testing.T) {
	liveAndIdle(t, "mkdir d; echo 1 >d/f", func(t *testing.T, m *harness.Machine, step stepper) {
		step("rm d/f")
		m.Sh("rm -r d").Want(0)
		step("true")
		m.Escrow("discard").Want(0)
		wantText(t, "the listing inside", step("ls"), "")
		wantNoChange(t, m)
	})
}

// These commands leave the project as it was, although most make the stage take a copy of something.
var commandsThatChangeNothing = map[string]string{
	"a failed rename":          "! mv -T d full 2>/dev/null",
	"a failed removal":         "! rmdir d 2>/dev/null",
	"an open for appending":    ": >>d/f",
	"an open that is held":     "exec 3<>d/f",
	"a touch":                  "touch d/f",
	"a chmod to the same mode": "chmod 644 d/f; chmod 755 d",
	"a file moved and back":    "mv d/f d/g; mv d/g d/f",
	"a directory moved back":   "mv d e; mv e d",
	"a temporary file":         "touch d/tmp; rm d/tmp",
	"a link made and removed":  "ln d/f link; rm link",
}

func TestACommandThatChangesNothingLeavesNothingPending(t *testing.T) {
	t.Parallel()
	for name, onHost := range map[string]string{
		"an append":             "echo user >>d/f",
		"a save by rename":      "sed -i s/8/user/ d/f",
		"a removal":             "rm d/f",
		"a chmod of the parent": "chmod 700 d",
	} {
		t.Run("against "+name, func(t *testing.T) {
			eachCase(t, commandsThatChangeNothing, func(t *testing.T, m *harness.Machine, command string) {
				m.Write("d/f", nineLines)
				m.Write("full/x", "x\n")
				finish := m.Pause(command, "true")
				m.Sh(onHost).Want(0)
				finish()
				wantNoChange(t, m)
			})
		})
	}
}

func TestAChmodOfTheParentOnTheHostIsNotTheSandboxsChange(t *testing.T) {
	eachCase(t, map[string]bool{"during the command": true, "after it": false}, func(t *testing.T, m *harness.Machine, during bool) {
		m.Write("d/f", "old\n")
		finish := m.Pause("echo agent >d/f", "true")
		if !during {
			finish()
		}
		m.Sh("chmod 700 d").Want(0)
		if during {
			finish()
		}
		m.WantPending("modified d/f")
		m.Inside("ls -ld d | cut -c 1-10").Want(0).WantStdout("drwx------\n")
		wantCommitted(t, m, "d/f", "agent\n")
		m.Sh("ls -ld d | cut -c 1-10").WantStdout("drwx------\n")
	})
}

func TestAChmodOfTheParentInsideChangesNoFileInIt(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("d/f", "old\n")
	finish := m.Pause("chmod 700 d", "true")
	m.Sh("echo user >d/f; echo user >d/new").Want(0)
	finish()
	m.Escrow("commit").Want(0).WantStderr("committed 1 change\n")
	m.Sh("ls -ld d | cut -c 1-10; cat d/f d/new").WantStdout("drwx------\nuser\nuser\n")
}
