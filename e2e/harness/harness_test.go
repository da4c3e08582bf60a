package harness

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
)

func TestMain(m *testing.M) { Main(m) }

func TestScriptCommands(t *testing.T) { RunScripts(t, "testdata") }

func TestUserIsOrdinary(t *testing.T) {
	if got := New(t).Sh("id -u").Want(0).Stdout; got == "0\n" {
		t.Error("commands run as root")
	}
}

func TestRootCaller(t *testing.T) {
	AsRoot(t)
	New(t).Sh("id -u").WantStdout("0\n")
}

func TestIsolate(t *testing.T) {
	if !Isolate(t) {
		return
	}
	m := New(t)
	m.MountTmpfs("~/small", 8192)
	m.Sh("head -c 100000 /dev/zero >~/small/file").Want(1).WantStderr("No space left")
	m.Sh("grep CapEff /proc/self/status").WantStdout("CapEff:\t0000000000000000\n")
	listener, err := net.Listen("tcp", "127.0.0.1:80")
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()
}

type recorder struct{ failure string }

func (r *recorder) Fatalf(format string, args ...any) { r.failure = fmt.Sprintf(format, args...) }

func TestSnapshotNoticesEachKindOfChange(t *testing.T) {
	for script, want := range map[string]string{
		"mkdir -p ~/.local/state/escrow/x": "",
		"mkdir -p ~/.local/state/other":    "other",
		"touch -d 2001-01-01 file":         "file",
		"chmod 700 .":                      "app",
		"cp -p file new; mv new file":      "file",
		"rm file":                          "file",
		"cp -p file ~/.t; echo b >file; touch -r ~/.t file; rm ~/.t": "file",
	} {
		m := New(t)
		m.Write("file", "a\n")
		m.check(os.Chmod(m.Project, 0o755))
		var got recorder
		check := snapshot(&got, m.Home, m.Home)
		m.Sh(script).Want(0)
		if check(); (got.failure == "") != (want == "") || !strings.Contains(got.failure, want) {
			t.Errorf("%s: %q, want a change of %q", script, got.failure, want)
		}
	}
}
