// Package harness runs the real escrow binary as an ordinary user under a
// scratch home. A test is a script (see RunScripts) or Go (see New).
package harness

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/testenv/scratch"
)

// rootQueue is a file that lists the tests to run again as root. It exists only
// if the tests were started by root.
const rootQueue = "root-tests"

// isolatedVar names the test for which this process has namespaces of its own.
const isolatedVar = "ESCROW_TEST_ISOLATED"

// Main is the package's TestMain. It builds escrow and runs the tests in a child
// process, whose directory holds a copy of testdata.
func Main(m *testing.M) {
	runHelper()
	if scratch.Current() != "" {
		os.Exit(m.Run())
	}
	status, err := supervise()
	if err != nil {
		fmt.Fprintln(os.Stderr, "e2e:", err)
		status = 1
	}
	os.Exit(status)
}

func supervise() (status int, err error) {
	area, err := scratch.Create()
	if err != nil {
		return 1, err
	}
	defer func() { err = errors.Join(err, scratch.RemoveAll(string(area))) }()
	if err := addLikeDocker(area); err != nil {
		return 1, err
	}
	if err := os.CopyFS(area.Path("testdata"), os.DirFS("testdata")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 1, err
	}
	// Without this log go test caches no result. It could not tell that the
	// sources of the binary have changed.
	args := slices.DeleteFunc(slices.Clone(os.Args[1:]), func(arg string) bool { return strings.HasPrefix(arg, "-test.testlogfile") })
	if os.Geteuid() != 0 {
		return area.Run(args...)
	}

	if err := os.WriteFile(area.Path(rootQueue), nil, 0o644); err != nil {
		return 1, err
	}
	if status, err = area.Run(args...); err != nil {
		return status, err
	}
	queued, err := os.ReadFile(area.Path(rootQueue))
	if err != nil || len(queued) == 0 {
		return status, err
	}
	rootStatus, err := area.RunAsCaller(append(args, "-test.run=^("+strings.Join(strings.Fields(string(queued)), "|")+")$")...)
	return max(status, rootStatus), err
}

// AsRoot is the first call of a top-level test whose caller must be root. Such a
// test runs after the others, and only if root started them. Its name has "Root"
// in it, by which CI selects it.
func AsRoot(t *testing.T) {
	t.Helper()
	if !strings.Contains(t.Name(), "Root") || strings.Contains(t.Name(), "/") {
		t.Fatal(`AsRoot is for a top-level test with "Root" in its name`)
	}
	if os.Geteuid() == 0 {
		return
	}
	queue, err := os.OpenFile(scratch.Current().Path(rootQueue), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		t.Skip("needs go test to be run by root")
	}
	defer queue.Close()
	if _, err := fmt.Fprintln(queue, t.Name()); err != nil {
		t.Fatal(err)
	}
	t.Skip("runs as root after the other tests")
}

// Isolate runs the test again in a process with mount, IPC and network
// namespaces of its own, where only loopback is up. It returns true there:
//
//	if !harness.Isolate(t) {
//		return
//	}
//
// That process, and what it starts with os/exec, may mount, configure the network
// and bind any port. What a Machine starts may not. Secondary groups are unmapped.
func Isolate(t *testing.T) bool {
	t.Helper()
	if os.Getenv(isolatedVar) == t.Name() {
		if err := raiseLoopback(); err != nil {
			t.Fatal(err)
		}
		return true
	}
	needNamespaces(t)
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.CommandContext(t.Context(), scratch.Current().Self(), "-test.v", "-test.timeout=5m", "-test.run="+pattern)
	cmd.Env = append(os.Environ(), isolatedVar+"="+t.Name())
	cmd.SysProcAttr = isolation()
	switch output, err := cmd.CombinedOutput(); {
	case err == nil && strings.Contains(string(output), "--- SKIP: "+t.Name()+" "):
		t.Skipf("%s", output)
	case err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()+" "):
		t.Fatalf("in its own namespaces: %v\n%s", err, output)
	default:
		t.Logf("%s", output)
	}
	return false
}

func needNamespaces(tb testing.TB) {
	tb.Helper()
	if err := probeNamespaces(); err != nil {
		testenv.Missing(tb, "this machine gives an ordinary user no namespaces with mounts: "+err.Error())
	}
}
