package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

// The tests in the meanwhile_ files have the user and the sandbox work at the same time.

// nineLines is a text in which edits to lines 2 and 8 are far enough apart to merge.
const nineLines = "1\n2\n3\n4\n5\n6\n7\n8\n9\n"

// nineLinesWith takes pairs of a line and what replaces it.
func nineLinesWith(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(nineLines) }

// waysToSave are the two ways in which an editor writes a file. Each is a format for a sed script and a path.
var waysToSave = map[string]string{
	"in place":  `text=$(sed '%s' %[2]s); echo "$text" >%[2]s`,
	"by rename": `sed -i '%s' %s`,
}

// eachCase runs a test for each entry, in parallel and on a machine of its own.
func eachCase[T any](t *testing.T, cases map[string]T, test func(t *testing.T, m *harness.Machine, c T)) {
	t.Helper()
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, harness.New(t), c)
		})
	}
}

// A stepper runs a script in the sandbox as one step, and returns its output.
type stepper func(script string) string

// liveAndIdle runs a test once with a run for each step, and once with a shell that stays up.
func liveAndIdle(t *testing.T, setUp string, test func(t *testing.T, m *harness.Machine, step stepper)) {
	t.Helper()
	eachCase(t, map[string]bool{"idle": false, "live": true}, func(t *testing.T, m *harness.Machine, live bool) {
		m.Sh(setUp).Want(0)
		if !live {
			test(t, m, func(script string) string { return m.Inside(script).Want(0).Stdout })
			return
		}
		shell := m.Live("--steps", "shell")
		test(t, m, shell.Step)
		shell.Wait().Want(0)
	})
}

func wantText(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %q, want %q", what, got, want)
	}
}

// wantCommitted commits, and wants the host's file to hold text with nothing left pending.
func wantCommitted(t *testing.T, m *harness.Machine, name, text string) {
	t.Helper()
	m.Escrow("commit").Want(0)
	wantText(t, "the committed "+name, m.Read(name), text)
	m.WantPending()
}

// wantConflict wants a commit to stop at a file and write nothing, and the sandbox's version to stay.
func wantConflict(t *testing.T, m *harness.Machine, name, staged string) {
	t.Helper()
	wantUntouched := m.Snapshot(".")
	m.Escrow("commit").Want(3).WantStderr(fmt.Sprintf("conflict: %s:", name))
	wantUntouched()
	m.Escrow("show", name).Want(0).WantStdout(staged)
}

// wantMergedOrConflict is for a file that the user saved while its writer ran. Both edits merge
// if escrow still has the version that the writer started from, and conflict if it does not.
func wantMergedOrConflict(t *testing.T, m *harness.Machine, name, merged, staged string) {
	t.Helper()
	if m.Escrow("commit", "--dry-run").Status == 0 {
		wantCommitted(t, m, name, merged)
	} else {
		wantConflict(t, m, name, staged)
	}
}

// wantNoChange wants nothing pending, the sandbox to see the host's project, and a commit to write nothing.
func wantNoChange(t *testing.T, m *harness.Machine) {
	t.Helper()
	wantUntouched := m.Snapshot(".")
	m.WantPending()
	const describe = "find . | sort | xargs ls -ld | awk '{ print $1, $NF }'; find . -type f | sort | xargs cat"
	wantText(t, "the sandbox's view", m.Inside(describe).Want(0).Stdout, m.Sh(describe).Want(0).Stdout)
	m.WantPending()
	m.Escrow("commit").Want(0)
	wantUntouched()
}
