package keeper

import (
	"strings"
	"testing"
)

func TestShellLabels(t *testing.T) {
	for line, want := range map[string]string{
		"bash|-c|make test":                "make test",
		"bash|-lc|make|name|arg":           "make",
		"bash|--norc|-eo|pipefail|-c|make": "make",
		"sh|-c|--|-odd":                    "-odd",
		"sh|build.sh|a b":                  "sh build.sh 'a b'",
		"bash|--rcfile|rc|-i":              "",
	} {
		argv := strings.Split(line, "|")
		label, isStep := shellLabel("", argv)
		if isStep != (want != "") || isStep && label != want || InteractiveShell(argv) == isStep {
			t.Errorf("%q: got %q, %v", argv, label, isStep)
		}
	}
}
