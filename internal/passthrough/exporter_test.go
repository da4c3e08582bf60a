package passthrough_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/testenv/fixture"
)

func TestWhatPassesThrough(t *testing.T) {
	const database = "printf 'SQLite format 3\\0' >out/db; echo log >out/db-wal"
	for name, test := range map[string]struct{ host, step, want, notice string }{
		"an edit":                    {step: "echo new >out/f", want: "out/ out/f=new"},
		"a removal":                  {step: "rm out/f", want: "out/"},
		"a new directory":            {step: "mkdir out/d; echo x >out/d/x", want: "out/ out/d/ out/d/x=x out/f=old"},
		"an edit on both sides":      {host: "echo host >out/f", step: "echo new >out/f", want: "out/ out/f=host out/f.sandbox=new", notice: "changed on the host too"},
		"a removal of an edited one": {host: "echo host >out/f", step: "rm out/f", want: "out/ out/f=host"},
		"no symbolic link":           {step: "ln -s /etc out/l", want: "out/ out/f=old", notice: "only files and directories"},
		"a database with its log":    {step: database, want: "out/ out/db=SQLite format 3\x00 out/db-wal=log out/f=old"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := fixture.New(t, "mkdir out; echo old >out/f", "passthrough:$ROOT/out")
			p.OnHost(test.host)
			p.Step(test.step)
			p.Want("the host", regexp.MustCompile(`-[\d-]+\.\d+`).ReplaceAllString(p.HostFiles(), ""), test.want)
			p.Want("the ledger", p.Tracks(), "")
			if notices := strings.Join(p.Notices, "\n"); !strings.Contains(notices, test.notice) || test.notice == "" && notices != "" {
				t.Errorf("the notices are %q, want %q", notices, test.notice)
			}
		})
	}
}
