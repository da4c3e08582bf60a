package e2e

import (
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

// The first run on a Mac needs every probe to agree, so real walls must be able to pass.
func TestSelfTestPassesBehindRealWalls(t *testing.T) {
	t.Parallel()
	if !harness.Isolate(t) {
		return
	}
	m := harness.New(t)
	if result := m.Escrow("witness", "--self-test").Want(0); !strings.Contains(result.Stdout, "14 agreed, 0 drifted, 0 inconclusive") {
		t.Error(result)
	}
	m.Escrow("witness", "--self-test", "--direct").Want(2)
}
