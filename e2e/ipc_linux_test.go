package e2e

import (
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/testenv/scratch"
)

func TestIPCIsTheSessionsOwn(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "gcc", "fakeroot", "ipcs")
	if !harness.Isolate(t) {
		return
	}
	m := harness.New(t)
	source, programs := scratch.Current().Path("testdata", "ipc.c"), []string{"./ipc"}
	m.Sh("gcc -o ipc " + source).Want(0)
	if runtime.GOARCH == "amd64" && m.Sh("gcc -m32 -o ipc32 "+source+" && ./ipc32 own").Status == 0 {
		programs = append(programs, "./ipc32")
	}
	queues := m.Work + "/queues"
	if err := os.Mkdir(queues, 0o755); err != nil {
		t.Fatal(err)
	} else if err := unix.Mount("none", queues, "mqueue", 0, ""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(queues, unix.MNT_DETACH) })
	onHost := func() string { return m.Sh("cat /proc/sysvipc/*; ls " + queues).Want(0).Stdout }

	own := "fakeroot id -u; " + strings.Join(programs, " own; ") + " own"
	want := m.Sh(own).Want(0).WantStdoutPart("from the child").WantStdoutPart("semop(id, &down, 1): EINTR").Stdout
	hosts := m.Sh("./ipc make").Want(0).Stdout
	before := onHost()
	wantHostsAlone := func(when string) {
		t.Helper()
		if now := onHost(); now != before {
			t.Fatalf("%s the host has\n%s\nand not\n%s", when, now, before)
		}
	}
	wantClosed := func(output string) {
		t.Helper()
		if strings.Count(output, ": EINVAL\n") != 10 || strings.Count(output, ": ENOENT\n") != 5 {
			t.Fatalf("want no object by any id, key or name:\n%s", output)
		}
	}

	first := m.Live()
	if got := first.Do(own); got != want {
		t.Fatalf("on the host (-) and inside (+):\n%s", cmp.Diff(want, got))
	}
	for _, program := range programs {
		wantClosed(first.Do(program + " use " + hosts))
	}
	wantHostsAlone("after a session has tried its objects,")

	// The host's key and name are free in each session, and the runs of one session share them.
	firsts := first.Do("./ipc make")
	if listed := first.Do("ipcs | awk '/^0x/ { print $1, $4 }'"); listed != strings.Repeat("0x00001234 666\n", 3) {
		t.Fatalf("the session has made %s, and ipcs lists\n%s", firsts, listed)
	}
	wantClosed(m.Inside("./ipc use "+firsts, "-s", "second").Want(0).Stdout)
	m.Inside("./ipc make", "-s", "second").Want(0)
	if used := m.Inside("./ipc use " + firsts).Want(0).Stdout; strings.Count(used, ": ok\n") != 15 {
		t.Fatalf("in the same session:\n%s", used)
	}
	first.Do("./ipc make")
	first.Wait().Want(0)
	wantHostsAlone("after the sessions")

	killed := m.Live()
	killed.Do("./ipc make")
	killed.KillKeeper()
	m.Inside("true", "-s", "second").Want(0)
	wantHostsAlone("after a keeper was killed")
	if used := m.Sh("./ipc use " + hosts).Stdout; strings.Count(used, ": ok\n") != 15 {
		t.Fatalf("without a sandbox:\n%s", used)
	}
}
