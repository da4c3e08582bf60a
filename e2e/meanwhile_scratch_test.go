package e2e

import (
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

// showScratch prints each scratch file of these tests with its contents.
const showScratch = "cd ~/.cache/tool 2>/dev/null && grep -r '' . | sort || true"

func TestScratchComesBackWithTheUndoOfItsDiscard(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]string{"beside a change": "echo 1 >f", "alone": "true"} {
		t.Run(name, func(t *testing.T) {
			liveAndIdle(t, "", func(t *testing.T, m *harness.Machine, step stepper) {
				step("mkdir -p ~/.cache/tool; echo work >~/.cache/tool/a; " + change)
				m.Escrow("discard").Want(0)
				wantText(t, "scratch after the discard", step(showScratch), "")
				m.Escrow("undo").Want(0)
				wantText(t, "scratch after the undo", step(showScratch), "./a:work\n")
			})
		})
	}
}

func TestScratchComesBackTwoDiscardsDeep(t *testing.T) {
	liveAndIdle(t, "", func(t *testing.T, m *harness.Machine, step stepper) {
		for _, name := range []string{"first", "second"} {
			step("mkdir -p ~/.cache/tool; for f in " + name + " ~/.cache/tool/" + name + "; do echo work >$f; done")
			m.Escrow("discard").Want(0)
		}
		m.Escrow("undo").Want(0)
		wantText(t, "scratch after one undo", step(showScratch), "./second:work\n")
		m.Escrow("undo").Want(0)
		wantText(t, "scratch after two", step(showScratch), "./first:work\n./second:work\n")
		m.WantPending("added first", "added second")
	})
}

func TestUndoOfADiscardKeepsLaterScratch(t *testing.T) {
	liveAndIdle(t, "", func(t *testing.T, m *harness.Machine, step stepper) {
		step("echo 1 >f; mkdir -p ~/.cache/tool; cd ~/.cache/tool; echo early >a; echo early >b")
		m.Escrow("discard").Want(0)
		step("mkdir -p ~/.cache/tool; cd ~/.cache/tool; echo late >b; echo late >c")
		m.Escrow("undo").Want(0)
		wantText(t, "scratch", step(showScratch), "./a:early\n./b:late\n./c:late\n")
	})
}

func TestScratchComesBackAfterTheSessionEndsOrStarts(t *testing.T) {
	eachCase(t, map[string]bool{"discarded live": true, "undone live": false}, func(_ *testing.T, m *harness.Machine, discardedLive bool) {
		m.Inside("echo 1 >f; mkdir -p ~/.cache/tool; echo work >~/.cache/tool/a").Want(0)
		if discardedLive {
			finish := m.Pause("true", "true")
			m.Escrow("discard").Want(0)
			finish()
		} else {
			m.Escrow("discard").Want(0)
			defer m.Pause("true", "true")()
		}
		m.Escrow("undo").Want(0)
		m.Inside(showScratch).Want(0).WantStdout("./a:work\n")
	})
}

func TestPruneNamesTheScratchThatItDrops(t *testing.T) {
	eachCase(t, map[string]string{"temporary": "${TMPDIR:-/tmp}", "cache": "~/.cache"}, func(_ *testing.T, m *harness.Machine, dir string) {
		file := dir + "/report-for-the-user.md"
		m.Inside("mkdir -p " + dir + "; echo work >" + file).Want(0)
		m.Escrow("prune").Want(0).WantStderr("scratch").WantStderr("report-for-the-user.md").WantStderr("removed 1 session")
		m.Inside("test -e " + file).Want(1)
		m.Escrow("prune").Want(0).WantStderr("removed 1 session").WantNoStderr("scratch")
	})
}
