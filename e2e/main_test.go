// Package e2e tests the escrow binary from outside, on the real kernel.
package e2e

import (
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestScripts(t *testing.T) { harness.RunScripts(t, "testdata") }
