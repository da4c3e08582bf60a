package cli

import (
	"strings"
	"testing"
)

func TestALineThatStartsWithAFlagIsARun(t *testing.T) {
	for line, want := range map[string]string{
		"-d .env make":        "run -d .env make",
		"-s work make":        "run -s work make",
		"-s work status":      "-s work status",
		"--session=work gc":   "--session=work gc",
		"-s work -- status":   "run -s work -- status",
		"--help":              "--help",
		"status --level high": "status --level high",
	} {
		if got := strings.Join(implyRun(Root(), strings.Fields(line)), " "); got != want {
			t.Errorf("%q is taken for %q, want %q", line, got, want)
		}
	}
}
