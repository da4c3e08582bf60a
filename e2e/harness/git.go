package harness

import (
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/testenv"
)

// CurrentGit returns the directory of a current git, to put first on PATH. It
// comes from ESCROW_TEST_GIT; without that the test is skipped.
func CurrentGit(t testing.TB) string {
	t.Helper()
	return testenv.CurrentGit(t)
}

// UseCurrentGit makes the Machine's commands find CurrentGit, on the host and in the sandbox.
func (m *Machine) UseCurrentGit() {
	m.t.Helper()
	dir := CurrentGit(m.t)
	// In the background, its maintenance would race with the test's next command.
	m.Write("~/.gitconfig", m.Read("~/.gitconfig")+"[maintenance]\n\tautoDetach = false\n")
	for i, variable := range m.Env {
		if path, isPath := strings.CutPrefix(variable, "PATH="); isPath {
			m.Env[i] = "PATH=" + dir + ":" + path
		}
	}
}

// WithBothGits runs a test in two parallel subtests, each on a new Machine:
// one with the system's git, and one with CurrentGit.
func WithBothGits(t *testing.T, test func(*testing.T, *Machine)) {
	t.Helper()
	t.Run("system git", func(t *testing.T) {
		t.Parallel()
		testenv.Need(t, "git")
		test(t, New(t))
	})
	t.Run("current git", func(t *testing.T) {
		t.Parallel()
		m := New(t)
		m.UseCurrentGit()
		test(t, m)
	})
}
