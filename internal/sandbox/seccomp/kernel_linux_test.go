package seccomp

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/testenv"
)

// The main thread cannot exit, so no filter may land on it.
func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) {
	// A thread keeps its P, and holds up a collection, from vfork until exec,
	// and here it is this process that answers that exec.
	runtime.GOMAXPROCS(4)
	debug.SetGCPercent(-1)
	os.Exit(m.Run())
}

// onThread runs work on a thread with no_new_privs that exits afterwards.
func onThread(tb testing.TB, work func() error) {
	tb.Helper()
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			done <- err
			return
		}
		done <- work()
	}()
	if err := <-done; err != nil {
		tb.Fatal(err)
	}
}

// filtered runs cmd behind the filter, and waits for Serve to end by itself.
func filtered(tb testing.TB, cmd *exec.Cmd, traps Traps, handle func(*Call)) (output []byte) {
	tb.Helper()
	served := make(chan error, 1)
	onThread(tb, func() error {
		listener, err := Install(traps)
		if err != nil {
			return err
		}
		if listener == nil {
			served <- nil
		} else {
			go func() { served <- listener.Serve(handle) }()
		}
		output, err = cmd.Output()
		return err
	})
	if err := <-served; err != nil {
		tb.Fatal(err)
	}
	return output
}

// buildProbe compiles the probe, unless a machine with no compiler was handed both conventions' as probe and probe-m32.
func buildProbe(tb testing.TB, flags ...string) string {
	tb.Helper()
	if dir := os.Getenv("ESCROW_TEST_PROBES"); dir != "" {
		return filepath.Join(dir, "probe"+strings.Join(flags, ""))
	}
	testenv.Need(tb, "gcc")
	probe := filepath.Join(tb.TempDir(), "probe")
	if output, err := exec.Command("gcc", append(flags, "-o", probe, "testdata/probe.c")...).CombinedOutput(); err != nil {
		testenv.Missing(tb, fmt.Sprintf("gcc %v cannot build the probe: %s", flags, output))
	}
	if err := exec.Command(probe, "0").Run(); err != nil {
		tb.Skipf("this kernel does not run programs built with %v: %v", flags, err)
	}
	return probe
}

func eachConvention(t *testing.T, test func(t *testing.T, probe string)) {
	t.Run("native", func(t *testing.T) { test(t, buildProbe(t)) })
	if runtime.GOARCH == "amd64" || os.Getenv("ESCROW_TEST_PROBES") != "" {
		t.Run("32-bit", func(t *testing.T) { test(t, buildProbe(t, "-m32")) })
	}
}

func TestKernelRefuses(t *testing.T) {
	errnos := func(output []byte) map[string]unix.Errno {
		found := map[string]unix.Errno{}
		for line := range strings.Lines(string(output)) {
			name, number, _ := strings.Cut(strings.TrimSpace(line), " ")
			errno, _ := strconv.Atoi(number)
			found[name] = unix.Errno(errno)
		}
		return found
	}
	want := map[string]unix.Errno{
		"mount": unix.EPERM, "chroot": unix.EPERM, "open_tree": unix.EPERM, "clone": unix.EPERM, "clone3": unix.ENOSYS,
		"unshare": unix.EPERM, "setns": unix.EPERM, "io_uring": unix.EPERM, "keyctl": unix.EPERM, "tiocsti": unix.EPERM,
		"perf": unix.EPERM, "userfaultfd": unix.EPERM, "tioclinux": unix.EPERM,
		"vsock": unix.EAFNOSUPPORT, "socketcall": unix.ENOSYS, "socket": 0, "socketpair": 0, "personality": 0,
	}
	eachConvention(t, func(t *testing.T, probe string) {
		output, err := exec.Command(probe, "walls").Output()
		if err != nil {
			t.Fatal(err)
		}
		outside, inside := errnos(output), errnos(filtered(t, exec.Command(probe, "walls"), 0, nil))
		if len(inside) < len(want)-1 {
			t.Fatalf("the probe reported only %v", inside)
		}
		mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
		for name, got := range inside {
			if got != want[name] {
				t.Errorf("%s: errno %d, want %d", name, got, want[name])
			}
			// A container's own filter may already give the same answer.
			if got != 0 && outside[name] == got && mode == 0 {
				t.Errorf("%s: errno %d without the filter too", name, got)
			}
		}
	})
}

func describeCall(call *Call) string {
	switch call.Trap {
	case TrapConnect:
		address, ok := call.Address()
		return fmt.Sprint("connect ", address, ok)
	case TrapPtrace:
		return fmt.Sprintf("ptrace %#x", call.TracedPID())
	default:
	}
	paths, err := call.Paths()
	if errno, failed := errors.AsType[unix.Errno](err); failed {
		return unix.ErrnoName(errno)
	}
	switch call.Trap {
	case TrapRename:
		return fmt.Sprint("rename ", paths, call.RenameFlags())
	case TrapExec:
		argv, err := call.Argv()
		if size := len(strings.Join(argv, " ")); size > 1000 {
			return fmt.Sprint("exec ", paths, size)
		}
		return fmt.Sprintf("exec %v %q %v", paths, argv, err)
	default:
		return fmt.Sprint("write ", paths)
	}
}

func TestKernelTraps(t *testing.T) {
	eachConvention(t, func(t *testing.T, probe string) {
		cmd := exec.Command(probe, "traps")
		cmd.Dir, cmd.Stdin, cmd.Stderr = t.TempDir(), os.Stdin, os.Stderr
		var got []string
		pids := map[int]bool{}
		filtered(t, cmd, allTraps&^(TrapFiles|TrapLookups|TrapChanges), func(call *Call) {
			got = append(got, describeCall(call))
			pids[call.PID] = call.Valid()
		})
		want := []string{
			fmt.Sprintf(`exec [{-100 %s false}] [%q "traps"] <nil>`, probe, probe),
			"ENAMETOOLONG",
			"EFAULT",
			"write [{-100 edge false}]",
			"write [{-100 across false}]",
			"write [{77 write true}]",
			"write [{-100 write2 false}]",
			"write [{77 linked true}]",
			"write [{77 touched true}]",
			"rename [{-100 old true} {-100 new\n\xff true}] 0",
			"rename [{77 a true} {78 b true}] 2",
			"connect 127.0.0.1:80 true",
			"connect invalid AddrPort false",
			"connect [::1]:443 true",
			"ptrace 0x7ffffff0",
			`exec [{-100 missing false}] ["name" "" "two words"] <nil>`,
			`exec [{77 missing false}] ["name" "" "two words"] <nil>`,
			"exec [{-100 huge false}] 262144",
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("trapped calls (-want +got):\n%s", diff)
		}
		if len(pids) != 1 || !pids[cmd.Process.Pid] {
			t.Errorf("valid calls came from %v, want only %d", pids, cmd.Process.Pid)
		}
		if _, err := os.Stat(filepath.Join(cmd.Dir, "new\n\xff")); err != nil {
			t.Errorf("the trapped rename did not continue: %v", err)
		}
	})
}

func TestKilledCallerIsNotValid(t *testing.T) {
	filtered(t, exec.Command("sh", "-c", `"$0" 1; true`, buildProbe(t)), TrapConnect, func(call *Call) {
		if err := unix.Kill(call.PID, unix.SIGKILL); err != nil {
			t.Error(err)
		}
		for call.Valid() {
			runtime.Gosched()
		}
	})
}

func TestCloseEndsServe(t *testing.T) {
	onThread(t, func() error {
		listener, err := Install(TrapRename)
		if err != nil {
			return err
		}
		if _, err := Install(TrapRename); !errors.Is(err, ErrListenerBusy) {
			t.Errorf("a second listener: %v, want ErrListenerBusy", err)
		}
		served := make(chan error)
		go func() { served <- listener.Serve(func(*Call) {}) }()
		if err := unix.Rename("", ""); !errors.Is(err, unix.ENOENT) {
			t.Errorf("while served: %v, want ENOENT", err)
		}
		err = errors.Join(listener.Close(), <-served, listener.Close())
		if err := unix.Rename("", ""); !errors.Is(err, unix.ENOSYS) {
			t.Errorf("once closed: %v, want ENOSYS", err)
		}
		return err
	})
}

func BenchmarkInstall(b *testing.B) {
	for b.Loop() {
		onThread(b, func() error {
			listener, err := Install(TrapExec | TrapRename | TrapConnect)
			return errors.Join(err, listener.Close())
		})
	}
}

func BenchmarkTrap(b *testing.B) {
	cmd := exec.Command(buildProbe(b), strconv.Itoa(b.N))
	b.ResetTimer()
	filtered(b, cmd, TrapConnect, func(*Call) {})
}
