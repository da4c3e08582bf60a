package gitmerge_test

import (
	"os"
	"testing"

	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/testenv/fixture"
)

func TestRefsFollowTheHostByValue(t *testing.T) {
	t.Setenv("PATH", testenv.CurrentGit(t)+":"+os.Getenv("PATH"))
	const commit = "git commit -q --allow-empty -m "
	for name, test := range map[string]struct{ format, step, host, want string }{
		"a ref that was only packed":   {"files", "git gc -q", commit + "user", "user first"},
		"a ref that both sides moved":  {"files", commit + "agent; git gc -q", commit + "user", "agent first"},
		"a packed ref that both moved": {"files", "git gc -q; " + commit + "agent; git gc -q", commit + "user", "agent first"},
		"two refs in tables":           {"reftable", "git branch -f other HEAD; git tag v1", commit + "user; git pack-refs", "user first"},
		"one ref in tables":            {"reftable", commit + "agent", commit + "user; git pack-refs", "agent first"},
	} {
		t.Run(name, func(t *testing.T) {
			p := fixture.New(t, "git init -q --template= -b topic/main --ref-format="+test.format+"; "+commit+"first")
			p.Step(test.step)
			p.OnHost(test.host)
			p.FollowHost()
			p.Want("the history inside", p.Inside("git fsck --no-dangling --no-progress; git log --format=%s | xargs"), test.want+"\n")
		})
	}
}
