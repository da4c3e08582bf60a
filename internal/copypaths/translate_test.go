package copypaths

import (
	"testing"

	"github.com/escrow/escrow/internal/ledger"
)

func TestForCopy(t *testing.T) {
	translator := Translator{Prefix: "/copy", Root: "/app", Ledger: &ledger.History{}}
	for _, test := range []struct{ path, onHost, want string }{
		{"/app/link", "/app/file", "/copy/app/file"},
		{"/app/link", "/application/file", "/application/file"},
		{"/app/link", "../file", "../file"},
		{"/app/tree/.git", "gitdir: /elsewhere/.git/worktrees/tree\n", "gitdir: /copy/elsewhere/.git/worktrees/tree\n"},
		{"/app/env/pyvenv.cfg", "home = /usr/app\ncommand = python -m venv '/app/env' /apple\n", "home = /usr/app\ncommand = python -m venv '/copy/app/env' /apple\n"},
	} {
		if got := string(translator.ForCopy(test.path, []byte(test.onHost))); got != test.want {
			t.Errorf("%q becomes %q, want %q", test.onHost, got, test.want)
		}
	}
}

func TestAWorktreeFindsItsRepositoryWithinTheCopy(t *testing.T) {
	if got := string(Normalize("/work/tree/.git", []byte("gitdir: /work/app/.git/worktrees/tree\n"))); got != "gitdir: ../app/.git/worktrees/tree\n" {
		t.Errorf("got %q", got)
	}
}
