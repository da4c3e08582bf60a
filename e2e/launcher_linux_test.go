package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
)

func TestLauncherKeepsArgumentsAndStreams(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	args := []string{"", "two words", "--commit", "-s", "line\nbreak", "\xff\xfe", "$HOME", "*", strings.Repeat("long", 25000)}
	m.Escrow(append([]string{"run", "printf", `%s\0`}, args...)...).Want(0).WantStdout(strings.Join(args, "\x00") + "\x00")

	input := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(input)
	cmd := m.Command("escrow", "run", "-q", "--", "sh", "-c", "cat; printf 'to stderr' >&2")
	cmd.Stdin = strings.NewReader(string(input))
	if result := m.Run(cmd); result.Status != 0 || result.Stdout != string(input) || result.Stderr != "to stderr" {
		t.Errorf("status %d, %d of %d bytes, and the messages %q", result.Status, len(result.Stdout), len(input), result.Stderr)
	}
}

func TestLauncherForwardsSignals(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2} {
		m := harness.New(t)
		script := fmt.Sprintf(`trap 'sleep 0.1; echo cleaned; exit 3' %d; echo ready; while :; do sleep 0.05; done`, sig)
		p := m.Start(m.Command("escrow", "run", "--", "sh", "-c", script))
		p.Expect("ready")
		p.Signal(sig)
		p.Wait().Want(3).WantStdout("ready\ncleaned\n")
	}
}

// running reports whether any process on the host has marker as an argument.
func running(marker string) bool {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if cmdline, _ := os.ReadFile(file); strings.Contains(string(cmdline), "\x00"+marker+"\x00") {
			return true
		}
	}
	return false
}

func TestLauncherLeavesNoProcess(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "setsid")
	start := func(t *testing.T) (*harness.Machine, *harness.Process, string) {
		m := harness.New(t)
		marker := filepath.Join(m.Work, "daemon")
		daemon := `setsid sh -c 'trap "" TERM HUP; echo ready; exec >&- 2>&-; sleep 120; :' ` + marker + " & read line"
		p := m.Start(m.Command("escrow", "run", "--", "sh", "-c", daemon))
		p.Expect("ready")
		if !running(marker) {
			t.Fatal("the daemon cannot be seen")
		}
		return m, p, marker
	}
	t.Run("after an exit", func(t *testing.T) {
		_, p, marker := start(t)
		p.Send("")
		p.Wait().Want(0)
		if running(marker) {
			t.Error("the daemon outlived the run")
		}
	})
	t.Run("after SIGKILL", func(t *testing.T) {
		m, p, marker := start(t)
		p.Signal(unix.SIGKILL)
		m.Await("the daemon's end", func() bool { return !running(marker) })
	})
}

func TestLauncherOnOneCPU(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "taskset")
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	m := harness.New(t)
	m.Write("dir/file", "content\n")
	for _, limit := range []string{"GOMAXPROCS=1", fmt.Sprint("taskset -c ", cpu), fmt.Sprint("GOMAXPROCS=1 GOGC=1 taskset -c ", cpu)} {
		run := limit + " escrow run -q --steps shell -- sh -c 'mv dir new; sh -c \"cat new/file\"; mv new dir'"
		m.Sh(run).Want(0).WantStdout("content\n")
		s := m.Shell()
		s.Enter(run)
		s.Expect("content\r\n")
		s.HangUp()
		s.Wait()
		m.Await("the session's end", func() bool { return m.Escrow("discard").Status == 0 })
	}
}
