package e2e

import (
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

func TestTrustIsAskedOnATerminal(t *testing.T) {
	m := harness.New(t)
	m.Write("escrow.toml", `net = "allow"`)
	shell := m.Shell()
	for _, c := range []struct{ answer, status string }{{"y", "status 3"}, {"yes", "status 0"}} {
		shell.Enter("escrow compile >/dev/null; echo status $?")
		shell.Expect(`net = "allow"`)
		shell.Expect(`Type "yes": `)
		shell.Enter(c.answer)
		shell.Expect(c.status)
	}
	shell.Enter("escrow trust --show --json")
	shell.Expect(`"trusted": true`)
}
