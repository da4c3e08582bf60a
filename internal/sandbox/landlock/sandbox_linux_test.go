package landlock

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/sandbox/view"
)

const doomedVar = "LANDLOCK_TEST_DOOMED_KEEPER"

func TestMain(m *testing.M) {
	if dir := os.Getenv(doomedVar); dir != "" {
		fmt.Println(dieAtTheFirstExec(dir))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// dieAtTheFirstExec starts a command, prints its id, and is killed before it answers the exec.
func dieAtTheFirstExec(dir string) error {
	s, err := newServed(dir)
	if err != nil {
		return err
	}
	command := sandbox.Command{Argv: []string{"/bin/true"}, Dir: "/", Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}}
	command.Traps = seccomp.TrapExec
	command.Serve = func(listener *seccomp.Listener) {
		_ = listener.Serve(func(call *seccomp.Call) {
			fmt.Println(call.PID)
			_ = unix.Kill(os.Getpid(), unix.SIGKILL)
		})
	}
	_, err = s.Start(command)
	return err
}

func TestACommandEndsIfItsKeeperDiesBeforeTheExec(t *testing.T) {
	if here := host.Probe().For(host.Landlock); here.LandlockABI == 0 || here.NoListener {
		t.Skip("the kernel gives no Landlock or no seccomp listener")
	}
	keeper := exec.Command(os.Args[0])
	keeper.Env = []string{doomedVar + "=" + t.TempDir(), sandbox.Environment, "GOMAXPROCS=2"}
	pipe, err := keeper.StdoutPipe()
	if err == nil {
		err = keeper.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = keeper.Wait() }()
	out := bufio.NewReader(pipe)
	line, _ := out.ReadString('\n')
	pid, err := strconv.Atoi(strings.TrimSpace(line))
	if err != nil {
		t.Fatalf("the keeper said %q", line)
	}
	giveUp := time.AfterFunc(30*time.Second, func() { _ = unix.Kill(pid, unix.SIGKILL) })
	if _, _ = io.Copy(io.Discard, out); !giveUp.Stop() {
		t.Error("the command went on waiting for an answer")
	}
}

// newServed makes a sandbox that may read and run all but dir/hidden, and in which dir is staged.
func newServed(dir string) (*Sandbox, error) {
	compiled := &plan.Plan{
		Isolation: plan.Landlock, LandlockABI: host.Probe().LandlockABI,
		Mounts: []plan.Mount{{Kind: plan.Stage, Path: dir, Dir: true}}, Holes: []plan.Hole{{Path: dir + "/hidden"}},
		Grants: []plan.Grant{{Path: "/", Access: plan.Read | plan.Execute}, {Path: dir, Access: plan.Modify | plan.Create}},
	}
	if err := os.Mkdir(dir+"/upper", 0o700); err != nil {
		return nil, err
	}
	files, err := view.New(view.Config{Plan: compiled, Judge: mask.NewJudge(new(policy.Policy).Reindexed()), Upper: dir + "/upper", Own: dir + "/own", Executable: os.Args[0]})
	if err != nil {
		return nil, err
	}
	return New(Config{Plan: compiled, Executable: os.Args[0], View: files})
}

// The thread has Landlock's rules and no filter, so none of its calls is served.
func TestACallThatIsNotServedReachesNoFileOfTheHosts(t *testing.T) {
	if host.Probe().LandlockABI == 0 {
		t.Skip("the kernel has no Landlock")
	}
	dir := t.TempDir()
	calls := map[string]func() error{
		"write":  func() error { return os.WriteFile(dir+"/file", []byte("changed"), 0o600) },
		"create": func() error { return os.Mkdir(dir+"/new", 0o700) },
		"stage":  func() error { return os.Mkdir(dir+"/upper/new", 0o700) },
		"remove": func() error { return os.Remove(dir + "/other") },
		"read":   func() error { _, err := os.ReadFile(dir + "/hidden"); return err },
	}
	for _, name := range []string{"file", "other", "hidden"} {
		if err := os.WriteFile(dir+"/"+name, []byte("host"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s, err := newServed(dir)
	if err != nil {
		t.Fatal(err)
	}
	for name, call := range calls {
		confined := host.OnSpareThread(func() error {
			if err := sandbox.Confine(s.programs.rules, false); err != nil {
				t.Error(err)
			}
			return call()
		})
		if data, _ := os.ReadFile(dir + "/file"); !errors.Is(confined, unix.EACCES) || name == "write" && string(data) != "host" {
			t.Errorf("%s gives %v, and the file has %q", name, confined, data)
		}
		if err := call(); err != nil {
			t.Errorf("%s gives %v without Landlock too", name, err)
		}
	}
}
