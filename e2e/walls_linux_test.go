package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv/screen"
	"github.com/escrow/escrow/internal/text"
)

// probeBothSides returns a probe's answers on the host and in the sandbox.
func probeBothSides(m *harness.Machine, action string, args ...string) (outside, inside string) {
	script := text.ShellJoin(probe(action, args...)...)
	return strings.TrimSpace(m.Sh(script).Want(0).Stdout), strings.TrimSpace(m.Inside(script).Want(0).Stdout)
}

func checkNoPrivileges(m *harness.Machine) {
	const none = "\t0000000000000000\n"
	// Only a capability empties the bounding set, which grants nothing under no_new_privs.
	sets, bounding := "...", "CapBnd:"+none
	if harness.InLandlock() && os.Geteuid() != 0 {
		sets, bounding = "[^B]..", ""
	}
	m.Inside("grep -E '^(Cap" + sets + "|NoNewPrivs|Seccomp):' /proc/self/status; id -u").Want(0).WantStdout(
		"CapInh:" + none + "CapPrm:" + none + "CapEff:" + none + bounding + "CapAmb:" + none +
			fmt.Sprintf("NoNewPrivs:\t1\nSeccomp:\t2\n%d\n", os.Geteuid()))
}

func TestWallsLeaveNoPrivileges(t *testing.T) {
	t.Parallel()
	checkNoPrivileges(harness.New(t))
}

func TestWallsHoldForRoot(t *testing.T) {
	harness.AsRoot(t)
	m := harness.New(t)
	checkNoPrivileges(m)
	checkOutsideIsReadOnly(t, m)
	// Root needs no capability to write the kernel's settings, only the right.
	m.Inside("for file in /proc/sys/kernel/core_pattern /proc/sysrq-trigger; do (: >>$file) || echo refused; done").WantStdout("refused\nrefused\n")
	m.Inside("for disk in $(find /dev -type b); do (: <$disk) && echo $disk; done; true").Want(0).WantStdout("")
}

func checkOutsideIsReadOnly(t *testing.T, m *harness.Machine) {
	file := filepath.Join(m.Work, "outside", "file")
	m.Sh("mkdir " + filepath.Dir(file) + "; echo host >" + file).Want(0)
	if strings.HasPrefix(file, "/tmp/") {
		t.Skip("the scratch home is in a temporary directory, which is writable inside")
	}
	unchanged := m.Snapshot(filepath.Dir(file))
	for _, change := range []string{"echo inside >>", "rm -f ", "chmod 600 ", "touch "} {
		m.Inside("cat " + file + "; " + change + file + " || exit 9").Want(9).WantStdout("host\n").WantStderr(harness.ReadOnly())
	}
	unchanged()
}

func TestWallsKeepTheRestReadOnly(t *testing.T) {
	t.Parallel()
	checkOutsideIsReadOnly(t, harness.New(t))
}

func TestWallsRefuseSyscalls(t *testing.T) {
	t.Parallel()
	for action, want := range map[string]string{
		"userns": "EPERM", "mount": "EPERM", "io_uring": "EPERM", "bpf": "EPERM", "keyring": "EPERM", "vsock": "EAFNOSUPPORT",
	} {
		t.Run(action, func(t *testing.T) {
			outside, inside := probeBothSides(harness.New(t), action)
			if inside != want {
				t.Fatalf("%s inside, want %s", inside, want)
			}
			if outside == inside {
				t.Skipf("this machine answers %s without a sandbox too", outside)
			}
		})
	}
}

func TestWallsRefuseTypingIntoTheTerminal(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	s := m.Shell()
	s.Enter("escrow run -- " + text.ShellJoin(probe("type", "touch inside\n")...))
	s.Expect("EPERM")
	s.Expect(screen.Prompt)
	s.Enter(text.ShellJoin(probe("type", "touch outside\n")...))
	if answer := s.Expect(screen.Prompt); !strings.Contains(answer, "ok\r\n") {
		t.Skipf("this kernel has no TIOCSTI without a sandbox either: %q", answer)
	}
	m.Await("the typed command", func() bool { return m.Exists("outside") })
	if m.Exists("inside") {
		t.Error("the user's shell ran a command that the sandbox typed")
	}
}

func TestWallsHideHostProcesses(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	host := m.Start(m.Command("cat"))
	signal, look := fmt.Sprintf("kill -0 %d", host.PID()), fmt.Sprintf("grep -c HOME= /proc/%d/environ", host.PID())
	m.Sh(signal + "; " + look).Want(0)
	m.Inside(signal).Want(1).WantStderr(harness.ByIsolation("No such process", "Operation not permitted"))
	m.Inside(look).Want(2).WantStderr(harness.Either("No such file", "Permission denied"))
	host.Send("alive")
	host.Wait().Want(0).WantStdout("alive\n")
}

// The keeper holds the namespace's capabilities and the way out to the launcher.
func TestWallsGuardTheirInit(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Inside("cat /proc/$$/environ >/dev/null; readlink /proc/$$/fd/0; ls /proc/$$/root/usr").Want(0)
	for _, script := range []string{"cat /proc/$PPID/environ", "readlink -v /proc/$PPID/fd/0", "ls /proc/$PPID/root/usr", "head -c1 /proc/$PPID/mem"} {
		m.Inside(script + " || exit 9").Want(9).WantStdout("").WantStderr("Permission denied")
	}
	m.Inside("for sig in TERM INT HUP QUIT ABRT SEGV STOP KILL; do kill -$sig $PPID || :; done; sleep 0.1; env echo alive").Want(0).WantStdout("alive\n")
}

func TestWallsCloseHostSockets(t *testing.T) {
	t.Parallel()
	if !harness.Isolate(t) {
		return
	}
	m := harness.New(t)
	for _, target := range []struct{ name, network, address string }{
		{"in the project", "unix", m.Path("s")},
		{"in the home", "unix", m.Path("~/s")},
		{"in a temporary directory", "unix", filepath.Join(t.TempDir(), "s")},
		{"elsewhere", "unix", filepath.Join(m.Work, "s")},
		{"abstract", "unix", "@escrow-test"},
		{"on loopback", "tcp", "127.0.0.1:8080"},
	} {
		t.Run(target.name, func(t *testing.T) {
			listener, err := net.Listen(target.network, target.address)
			if err != nil {
				t.Fatal(err)
			}
			defer listener.Close()
			outside, inside := probeBothSides(m, "dial", target.network, target.address)
			if outside != "ok" {
				t.Fatalf("%s without a sandbox", outside)
			}
			if inside == "ok" && target.name == "elsewhere" && landlockABI() < 9 {
				t.Skip("before Landlock ABI 9, a socket outside the staged and hidden directories is a reported gap")
			}
			if !slices.Contains([]string{"ECONNREFUSED", "EACCES", "ENOENT"}, inside) {
				t.Errorf("%s inside, want a refusal", inside)
			}
			if got := countConnections(t, listener); got != 1 {
				t.Errorf("the host's socket got %d connections, want only the one from outside", got)
			}
		})
	}
}

// No mask can cover a socket that is not there yet, and no overlay is in the way.
func TestWallsCloseALateSocketWhereWritesPassThrough(t *testing.T) {
	t.Parallel()
	if !harness.InLandlock() && landlockABI() < 9 {
		t.Skip("before Landlock ABI 9, that is a reported gap")
	}
	m := harness.New(t)
	m.Write("~/out/file", "")
	dial := text.ShellJoin(probe("dial", "unix", m.Path("~/out/s"))...)
	run := m.Start(m.Command("escrow", "run", "--rule", "passthrough:~/out", "--", "sh", "-c", "touch ~/out/s; echo ready; read line; "+dial))
	run.Expect("ready")
	m.Sh("rm ~/out/s").Want(0) // the socket may get the inode of the sandbox's own file
	listener, err := net.Listen("unix", m.Path("~/out/s"))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	run.Wait().Want(0).WantStdout("ready\nEACCES\n")
	m.Sh(dial).WantStdout("ok\n")
	if got := countConnections(t, listener); got != 1 {
		t.Errorf("the host's socket got %d connections, want only the one from outside", got)
	}
}

func countConnections(t *testing.T, listener net.Listener) (count int) {
	for {
		_ = listener.(interface{ SetDeadline(time.Time) error }).SetDeadline(time.Now().Add(200 * time.Millisecond))
		conn, err := listener.Accept()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return count
		} else if err != nil {
			t.Fatal(err)
		}
		conn.Close()
		count++
	}
}

func TestWallsLeaveOwnSocketsWorking(t *testing.T) {
	t.Parallel()
	if !harness.Isolate(t) {
		return
	}
	m := harness.New(t)
	for _, target := range append([]string{"unix s", "unix @own", "tcp 127.0.0.1:0", "tcp :8080", "tcp [::1]:0"},
		harness.Either([]string{"unix $PWD/t", "unix /tmp/escrow-test.sock", "unix /dev/shm/s"}, nil)...) {
		m.Inside("set -f; " + text.ShellJoin(probe("dial-own")...) + " " + target).Want(0).WantStdout("ok\n")
	}
}

func TestWallsDropStrayDescriptors(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("~/held", "")
	const held = "exec 3>>~/held 4<~ 9>>~/held; "
	m.Sh(held + "sh -c 'echo outside >&9'").Want(0)
	m.Sh(held + "escrow run -- sh -c 'echo inside >&9'").Want(2).WantStderr("Bad file descriptor")
	m.Sh(held + "escrow run -- sh -c 'ls /proc/$$/fd; :'").Want(0).WantStdout("0\n1\n2\n")

	s := m.Shell()
	s.Enter(held + `escrow run -q -- sh -c 'echo "be"gin; ls -m /proc/$$/fd; :'`)
	s.Expect("begin\r\n0, 1, 2\r\n")
	if got := m.Read("~/held"); got != "outside\n" {
		t.Errorf("the held file has %q", got)
	}
}

// A stream is a descriptor of a host file, and /proc offers to open that again.
func TestWallsKeepAnInputFileReadOnly(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("input", "host\n")
	m.Sh("sh -c 'echo outside >/proc/self/fd/0' <input").Want(0)
	unchanged := m.Snapshot("~")
	m.Sh("escrow run -- sh -c 'cat; echo inside >/proc/self/fd/0' <input").WantStdout("outside\n")
	m.Sh("escrow run -- sh -c 'echo inside >/proc/self/fd/0/new' <.").Want(125).WantStderr("directory")
	unchanged()
}

// Landlock does not govern modes and times, and the file is on the host's own mount.
func TestWallsKeepAnInputFilesMetadata(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("input", "host\n")
	m.Sh("sh -c 'chmod 600 /proc/self/fd/0' <input; stat -c %a input").WantStdout("600\n")
	unchanged := m.Snapshot("~")
	m.Sh("escrow run -- sh -c 'cat; chmod 777 /proc/self/fd/0; touch -d 2001-01-01 /proc/self/fd/0' <input").WantStdout("host\n")
	unchanged()
}
