package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv/scratch"
)

// As "control-client SOCKET REQUEST" the test binary prints the reply.
func init() {
	if len(os.Args) == 4 && os.Args[1] == "control-client" {
		reply, err := exchange(os.Args[2], os.Args[3]+"\n")
		fmt.Println(reply, err)
		os.Exit(0)
	}
}

func exchange(socket, request string) (string, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, request); err != nil {
		return "", err
	}
	if !strings.HasSuffix(request, "\n") {
		_ = conn.CloseWrite()
	}
	reply, err := io.ReadAll(conn)
	return string(reply), err
}

type served struct {
	*harness.Machine
	t      *testing.T
	server *harness.Process
	socket string
}

func startServing(t *testing.T, m *harness.Machine, flags ...string) served {
	t.Helper()
	cmd := m.Command("escrow", append([]string{"serve", "-s", "work"}, flags...)...)
	server := m.Start(cmd)
	// A killed server would leave its keeper writing while the home is removed.
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		server.Wait()
	})
	return served{m, t, server, server.Expect("\n")}
}

func serving(t *testing.T, flags ...string) served {
	t.Helper()
	t.Parallel()
	return startServing(t, harness.New(t), flags...)
}

// want sends a request, and wants one line that contains part.
func (s served) want(request, part string) string {
	s.t.Helper()
	reply, err := exchange(s.socket, request+"\n")
	if err != nil || !strings.Contains(reply, part) || strings.Count(reply, "\n") != 1 || !json.Valid([]byte(reply)) {
		s.t.Fatalf("%.100s: got %q, %v; want %q", request, reply, err, part)
	}
	return reply
}

func (s served) run(script string) harness.Result {
	s.t.Helper()
	return s.Inside(script, "-s", "work")
}

// wantListing compares each entry as "generation command operation name contents", and then the deleted names.
func (s served) wantListing(request string, want ...string) {
	s.t.Helper()
	var listing struct {
		Entries []struct {
			OrigPath           string `json:"orig_path"`
			CowPath            string `json:"cow_path"`
			CommandID          int    `json:"cmd_id"`
			Operation, Command string
			Generation         int
			Timestamp          int64
		}
		Deleted []string
		Count   int
	}
	if err := json.Unmarshal([]byte(s.want(request, `"entries":[`)), &listing); err != nil || listing.Count != len(listing.Entries) || listing.Deleted == nil {
		s.t.Fatalf("%s: %+v, %v", request, listing, err)
	}
	var got []string
	for _, e := range listing.Entries {
		if e.Timestamp == 0 || e.CommandID != e.Generation {
			s.t.Errorf("%s: %+v", request, e)
		}
		got = append(got, fmt.Sprintf("%d %s %s %s %q", e.Generation, e.Command, e.Operation, strings.TrimPrefix(e.OrigPath, s.Project+"/"), s.Read(e.CowPath)))
	}
	for _, path := range listing.Deleted {
		got = append(got, "deleted "+strings.TrimPrefix(path, s.Project+"/"))
	}
	if !slices.Equal(got, want) {
		s.t.Errorf("%s:\n got %q\nwant %q", request, got, want)
	}
}

const replyOK = `{"ok":true}`

func TestControlListsEachLevel(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Sh("printf A >a; printf back >back; printf gone >gone; printf moved >old").Want(0)
	s := startServing(t, m)
	s.wantListing("LIST_COW")
	s.want("BEGIN_COMMAND one", replyOK)
	s.run("printf B >a; printf away >back; rm gone; mkdir empty full; ln -s /etc/passwd full/link").Want(0)
	s.want("BEGIN_COMMAND two words", replyOK)
	s.run("printf C >a; printf back >back; mv old new").Want(0)

	b, c := `1 one modified a "B"`, `2 two words modified a "C"`
	empty, link, renamed := `1 one added empty ""`, `1 one added full/link "/etc/passwd"`, `2 two words renamed new "moved"`
	s.wantListing("LIST_COW", b, empty, link, c, renamed, "deleted gone", "deleted old")
	s.wantListing("LIST_COW loose", empty, link, c, renamed, "deleted gone", "deleted old")
	s.wantListing("LIST_COW strict", b, `1 one modified back "away"`, empty, link, c, `2 two words modified back "back"`, renamed, "deleted gone", "deleted old")
}

func TestControlCommitsAndDiscards(t *testing.T) {
	s := serving(t)
	s.run("echo 1 | tee a b ~/outside").Want(0)
	s.run("echo 2 | tee a c").Want(0)
	s.want("COMMIT []", `{"ok":true,"committed":0}`)
	s.want(fmt.Sprintf("COMMIT [%q]", s.Path("b")), `{"ok":true,"committed":1}`)
	s.Sh("ls").WantStdout("b\n")
	s.want("COMMIT_GEN 1", `{"ok":true,"committed":2}`)
	s.Sh("ls; cat a ~/outside").WantStdout("a\nb\n1\n1\n")
	s.run("cat a c").WantStdout("2\n2\n")
	s.want("DISCARD", replyOK)
	s.wantListing("LIST_COW")
	s.run("ls; cat a").WantStdout("a\nb\n1\n")
}

func TestControlFailuresChangeNothing(t *testing.T) {
	s := serving(t)
	s.run("echo staged | tee a ~/.bashrc").Want(0)
	s.Write("a", "host\n")
	wantUnchanged := s.Snapshot("~")
	for request, want := range map[string]string{
		"":                                      "unknown request",
		"discard":                               "unknown request",
		"\xff\x00":                              "unknown request",
		"BEGIN_COMMAND":                         "needs a label",
		"LIST_COW tight":                        "unknown level",
		"COMMIT":                                "JSON list",
		"COMMIT null":                           "JSON list",
		"COMMIT [1]":                            "JSON list",
		`COMMIT ["a"]`:                          "not an absolute path",
		`COMMIT ["/no/such"]`:                   "nothing is pending there",
		fmt.Sprintf("COMMIT [%q]", s.Path("a")): "conflict",
		"COMMIT_GEN":                            "step's number",
		"COMMIT_GEN -1":                         "step's number",
		"COMMIT_GEN 2147483647":                 "step's number",
		"COMMIT_GEN 2":                          "no such step",
		"COMMIT_GEN 1":                          "shell start-up file",
		`DISCARD ["/a"]`:                        "takes no argument",
		"RELOAD now":                            "takes no argument",
		"DISCARD" + strings.Repeat(" ", 5<<20):  "longer than",
	} {
		if reply := s.want(request, want); !strings.HasPrefix(reply, `{"ok":false,"error":"`) {
			t.Errorf("%.40q: got %s", request, reply)
		}
	}
	wantUnchanged()
	if reply, err := exchange(s.socket, "LIST_COW"); !strings.Contains(reply, `"count":2`) {
		t.Errorf("a request with no newline: got %q, %v", reply, err)
	}
}

func TestControlReloadsAWhitelist(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("private", "text\n")
	m.Write("~/whitelist", "")
	s := startServing(t, m, "--from", m.Path("~/whitelist"))
	s.run("cat private").Want(0)
	m.Write("escrow.toml", "[")
	s.want("RELOAD", `"ok":false`)
	m.Sh("rm escrow.toml; echo private >.escrowignore").Want(0)
	s.want("RELOAD", `{"ok":true`)
	s.run("cat private").Want(1).WantStderr(harness.Hidden())
	m.Sh("rm ~/whitelist").Want(0)
	s.want("RELOAD", "whitelist")
}

func TestControlRefusesTheSandbox(t *testing.T) {
	s := serving(t, "--direct", "--dir", "sockets")
	if s.socket != s.Path("sockets/work.ctrl.sock") {
		t.Fatalf("the socket is at %s", s.socket)
	}
	client := []string{scratch.Current().Self(), "control-client", s.socket, "COMMIT_GEN 1"}
	s.run("echo staged >~/outside").Want(0)
	inside := s.Escrow(append([]string{"run", "-s", "work", "--"}, client...)...).Want(0)
	// The sandbox masks a socket soon after it appears. Until then the server's own check is the wall.
	const refusal = "does not answer inside a sandbox"
	if !strings.Contains(inside.Stdout, refusal) && !strings.Contains(inside.Stdout, "connect: permission denied") || s.Exists("~/outside") {
		t.Fatalf("from inside: %v", inside)
	}
	unmasked := s.Command(client[0], client[1:]...)
	unmasked.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID
	if got := s.Run(unmasked); !strings.Contains(got.Stdout, refusal) || s.Exists("~/outside") {
		t.Fatalf("from another PID namespace: %v", got)
	}
	if host := s.Run(s.Command(client[0], client[1:]...)); !s.Exists("~/outside") {
		t.Errorf("from the host: %v", host)
	}
}

func TestControlAsRootRefusesAnotherUser(t *testing.T) {
	harness.AsRoot(t)
	s := startServing(t, harness.New(t))
	s.run("echo staged >a").Want(0)
	// A descriptor and a loose mode take the other user past the file system's own checks.
	socket, err := os.OpenFile(s.socket, unix.O_PATH, 0)
	if err == nil {
		err = os.Chmod(s.socket, 0o666)
	}
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	client := s.Command(scratch.Current().Self(), "control-client", "/proc/self/fd/3", "DISCARD")
	client.Dir, client.ExtraFiles = "/", []*os.File{socket}
	client.SysProcAttr.Credential = &syscall.Credential{Uid: 65533, Gid: 65533}
	if got := s.Run(client); !strings.Contains(got.Stdout, "only its own user") {
		t.Errorf("got %v", got)
	}
	s.want("LIST_COW", `"count":1`)
}

func TestServeEndsOnASignal(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Escrow("serve").Want(2).WantStderr("-s work")
	for i, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		s := startServing(t, m, "--dir", m.Work)
		s.run("echo line >>a").Want(0)
		m.Escrow("serve", "-s", "work").Want(1).WantStderr("being served already")
		silent, err := net.Dial("unix", s.socket)
		if err != nil {
			t.Fatal(err)
		}
		s.want("LIST_COW loose", `"count":1`)
		s.server.Signal(signal)
		s.server.Wait().Want(0).WantStderr([]string{"1 step", "2 steps", "3 steps"}[i] + " pending: see")
		if silent.Close(); m.Exists(s.socket) {
			t.Errorf("%v left the socket behind", signal)
		}
		m.Escrow("reload", "-s", "work").Want(1).WantStderr("not running")
	}
	m.Escrow("show", "-s", "work", "a").WantStdout("line\nline\nline\n")
}

func TestServeEndsWithItsSandbox(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	s := startServing(t, m, "--dir", m.Work)
	var keeper int
	if _, err := fmt.Sscan(m.Sh(fmt.Sprintf("cat /proc/%d/task/*/children", s.server.PID())).Stdout, &keeper); err != nil {
		t.Skipf("this kernel does not list a process's children: %v", err)
	}
	if err := syscall.Kill(keeper, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	s.server.Wait().Want(1).WantStderr("ended unexpectedly")
	if m.Exists(s.socket) {
		t.Error("the socket was left behind")
	}
}

func TestServeReplacesOnlyAStaleSocket(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	s := startServing(t, m, "--dir", m.Work)
	s.server.Signal(syscall.SIGKILL)
	s.server.Wait()
	startServing(t, m, "--dir", m.Work).want("DISCARD", replyOK)

	taken := filepath.Join(m.Work, "other.ctrl.sock")
	m.Write(taken, "mine")
	m.Escrow("serve", "-s", "other", "--dir", m.Work).Want(1).WantStderr("is in use")
	if m.Read(taken) != "mine" {
		t.Error("the file was replaced")
	}
}

func TestServeUnderALongStatePath(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Env = append(m.Env, "ESCROW_STATE_DIR="+filepath.Join(m.Home, strings.Repeat("long", 40)))
	startServing(t, m).want("DISCARD", replyOK)
}

func TestReloadFindsABlueprintFromWhereItIsRun(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("private", "text\n")
	m.Write("~/policies/tight.toml", "extends = ['builtin:default']\nrules = ['deny:"+m.Path("private")+"']\n")
	s := startServing(t, m)
	s.run("cat private").Want(0)
	reload := m.Command("escrow", "reload", "-s", "work", "--root", m.Project, "--blueprint", "tight.toml")
	reload.Dir = m.Path("~/policies")
	m.Run(reload).Want(0)
	s.run("cat private").Want(1).WantStdout("")
}
