package landlock

import (
	"bufio"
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
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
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
	s, err := New(Config{Plan: &plan.Plan{LandlockABI: host.Probe().LandlockABI}, Own: dir, Executable: os.Args[0]})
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
