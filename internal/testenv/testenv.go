// Package testenv lets a test say what it needs from the machine.
package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// StrictVar names the variable that, set to 1, turns a missing tool from a
// skip into a failure. CI sets it so that no test goes quietly unrun.
const StrictVar = "ESCROW_TEST_STRICT"

// Need skips the test unless every tool is on PATH.
func Need(t testing.TB, tools ...string) {
	t.Helper()
	for _, tool := range tools {
		if _, err := exec.LookPath(tool); err != nil {
			Missing(t, tool+" is not installed")
		}
	}
}

// Missing skips the test for lack of something that CI installs, or fails it
// under StrictVar.
func Missing(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv(StrictVar) == "1" {
		t.Fatalf("%s (and %s=1)", reason, StrictVar)
	}
	t.Skip(reason)
}
