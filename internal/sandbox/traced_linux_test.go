package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
)

// The test binary is also escrow's first step, and the command. It needs no other program, so it runs on any kernel and machine.
func TestMain(m *testing.M) {
	switch {
	case os.Args[0] == TracedName:
		os.Exit(EnterTraced(os.Args[1:]))
	case len(os.Args) == 2 && os.Args[1] == "debugger":
		runtime.LockOSThread()
		useFiles()
		debugChild()
	case len(os.Args) == 2 && os.Args[1] == "debugged":
		useFiles()
		os.Exit(7)
	default:
		os.Exit(m.Run())
	}
}

func useFiles() {
	contents, _ := os.ReadFile("given")
	fmt.Println(string(contents), unix.Rename("refused", "other"), unix.Rename("missing", "other"))
}

// debugChild steps a child through its calls. The child's second thread is no child of this process, so the waits for it are the tracer's alone.
func debugChild() {
	self, _ := os.Executable()
	pid, err := syscall.ForkExec(self, []string{self, "debugged"}, &syscall.ProcAttr{Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Ptrace: true}})
	var status unix.WaitStatus
	wait := func(id int) int {
		for {
			if found, err := unix.Wait4(id, &status, unix.WALL, nil); !errors.Is(err, unix.EINTR) {
				return found
			}
		}
	}
	wait(pid)
	var registers unix.PtraceRegs
	err = errors.Join(err, unix.PtraceGetRegs(pid, &registers), unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACESYSGOOD))
	_, peekErr := unix.PtracePeekText(pid, uintptr(registers.PC()), make([]byte, 8))
	fmt.Println(status.StopSignal(), errors.Join(err, peekErr), unix.PtraceAttach(pid))
	for status.TrapCause() != unix.PTRACE_EVENT_CLONE && unix.PtraceSyscall(pid, 0) == nil {
		wait(pid)
	}
	message, _ := unix.PtraceGetEventMsg(pid)
	thread := int(message)
	fmt.Println(wait(thread) == thread, status.StopSignal(), unix.PtraceDetach(thread), unix.PtraceAttach(thread))
	fmt.Println(wait(thread) == thread, unix.PtraceDetach(thread), unix.PtraceDetach(pid))
	wait(pid)
	fmt.Println(status.ExitStatus())
}

// A second Reaper would take the first one's children.
var onlyReaper = sync.OnceValue(NewReaper)

// unconfined starts commands with no walls.
type unconfined struct{ proc int }

func (u unconfined) ProcFS() ProcFS { return ProcFS{Proc: u.proc} }

func (unconfined) Start(command Command) (pid int, err error) {
	err = host.OnSpareThread(func() error {
		if err = errors.Join(unix.Unshare(unix.CLONE_FS), Confine(nil, false)); err == nil {
			pid, err = Execute(command, command.Argv[0])
		}
		return err
	})
	return pid, err
}

func TestTracedCallsAreAnsweredWithAndWithoutADebugger(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	check(os.WriteFile(dir+"/answer", []byte("contents"), 0o600))
	answer, err := os.Open(dir + "/answer")
	check(err)
	defer answer.Close()
	proc, err := unix.Open("/proc", unix.O_PATH|unix.O_CLOEXEC, 0) // the Reaper keeps it
	check(err)
	self, err := os.Executable()
	check(err)
	output, input, err := os.Pipe()
	check(err)
	defer output.Close()

	handle := func(call *seccomp.Call) {
		switch paths, _ := call.Paths(); {
		case len(paths) == 0 || !call.Valid():
		case paths[0].Name == "given":
			call.ReturnFile(int(answer.Fd()))
		case paths[0].Name == "refused":
			call.Refuse(unix.EROFS)
		}
	}
	command := Command{Argv: []string{self, "debugger"}, Dir: dir, Files: []*os.File{os.Stdin, input, input}}
	command.Traps = seccomp.TrapFiles | seccomp.TrapExec
	reaper := onlyReaper()
	_, status, err := reaper.Adopt(func() (int, error) { return reaper.StartTraced(unconfined{proc}, command, handle) })
	check(errors.Join(err, input.Close()))
	said, err := io.ReadAll(output)
	check(err)

	const files = "contents read-only file system no such file or directory"
	// The child goes on beside the line about its detaching.
	for _, line := range []string{files + "\ntrace/breakpoint trap <nil> operation not permitted\ntrue stopped (signal) <nil> <nil>\n", "true <nil> <nil>\n", "\n7\n"} {
		if !strings.Contains(string(said), line) {
			t.Errorf("no %q in:\n%s", line, said)
		}
	}
	if exit := <-status; exit != (Exit{}) || strings.Count(string(said), files) != 2 {
		t.Errorf("it ended with %+v, and said:\n%s", exit, said)
	}
}
