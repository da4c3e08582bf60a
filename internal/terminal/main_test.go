package terminal

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/testenv/screen"
)

// The test binary is also the monitor, and two commands for a shell to run.
func TestMain(m *testing.M) {
	switch filepath.Base(os.Args[0]) {
	case MonitorName:
		os.Exit(Monitor(os.Args[1:]))
	case "launch":
		os.Exit(launch(os.Args[1:]))
	case "ask":
		answer, err := Ask("sure? ")
		fmt.Printf("answer=%q err=%v\n", answer, err)
	default:
		os.Exit(m.Run())
	}
}

// launch is escrow's launcher without a sandbox.
func launch(argv []string) int {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	self, err := os.Executable()
	check(err)
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	check(err)
	relay, err := Attach(master)
	check(err)
	defer relay.Close()
	path, err := exec.LookPath(argv[0])
	if err != nil {
		path = argv[0]
	}
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	monitor, err := os.StartProcess(self, append([]string{MonitorName, path}, argv...),
		&os.ProcAttr{Files: relay.Files(), Sys: &syscall.SysProcAttr{Setsid: true}})
	check(err)
	relay.Start()
	go func() {
		for sig := range signals {
			_ = monitor.Signal(sig)
		}
	}()
	state, err := monitor.Wait()
	check(err)
	return state.ExitCode()
}

// shell starts bash in a new directory, with launch and ask on its PATH.
func shell(t *testing.T) (s *screen.Screen, dir string) {
	t.Helper()
	t.Parallel()
	testenv.Need(t, "bash")
	dir = t.TempDir()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"launch", "ask"} {
		if err := os.Symlink(self, filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	bash := exec.Command("bash")
	bash.Dir, bash.Env = dir, []string{"HOME=" + dir, "PATH=" + dir + ":" + os.Getenv("PATH")}
	return screen.Shell(t, bash), dir
}
