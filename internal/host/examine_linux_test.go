package host

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/testenv"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == TrialCommand {
		if Trial(os.Args[2:], os.Stdout) != nil {
			os.Exit(1)
		}
		return
	}
	m.Run()
}

func checkNamed(t *testing.T, exam Examination, name string) Check {
	t.Helper()
	if first := exam.Checks[0]; first.Status != OK {
		t.Skip("this machine has no user namespaces: " + first.Detail)
	}
	for _, check := range exam.Checks {
		if check.Name == name {
			return check
		}
	}
	t.Fatalf("no %s check in %+v", name, exam.Checks)
	return Check{}
}

func TestExamineLeavesNothingBehind(t *testing.T) {
	state := t.TempDir()
	if check := checkNamed(t, Examine(state), "seccomp"); check.Status != OK {
		t.Errorf("%+v", check)
	}
	if left, err := os.ReadDir(state); err != nil || len(left) > 0 {
		t.Errorf("left %v: %v", left, err)
	}
}

func TestExamineRefusesAStateDirectoryThatCannotBeMade(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if check := checkNamed(t, Examine(file+"/state"), "overlay"); check.Status != Failed || !strings.Contains(check.Fix, "ESCROW_STATE_DIR") {
		t.Errorf("%+v", check)
	}
}

func TestExamineFindsAnIsolation(t *testing.T) {
	state := t.TempDir()
	exam := Examine(state)
	if failure, failed := exam.Failure(); failed {
		testenv.Missing(t, failure.Detail)
	}
	if why := WhyNoNamespaces(state); (why == nil) != (exam.Isolation == Namespaces) || why != nil && (exam.HasBestIsolation() || hint.Of(why) == "") {
		t.Errorf("namespaces: %v, but the examination is %+v", why, exam)
	}
}

func TestAppArmorIsNamedAsTheCause(t *testing.T) {
	machine := ubuntu("/usr/bin/escrow")
	for _, check := range []Check{
		checkNamespaces(machine, false, trialResult{Mount: unix.EACCES}, nil),
		checkNamespaces(machine, false, trialResult{}, os.NewSyscallError("fork/exec", unix.EPERM)),
	} {
		if !strings.Contains(check.Detail, "AppArmor") || !strings.Contains(check.Fix, "escrow doctor --fix") || len(check.Commands) == 0 {
			t.Errorf("%+v", check)
		}
	}
	if check := checkNamespaces(machine, false, trialResult{}, nil); check.Status != OK {
		t.Errorf("with a profile: %+v", check)
	}
}

func TestRootIsToldWhatOtherUsersLack(t *testing.T) {
	for label, want := range map[string]int{"unconfined": 1, "usr.bin.escrow (unconfined)": 0, "site-escrow (unconfined)": 0} {
		checks := checkOtherUsers(ubuntu("/usr/bin/escrow", labelFile, label))
		if exam := (Examination{Host: Host{Isolation: Namespaces}, Checks: checks}); len(checks) != want || exam.HasBestIsolation() != (want == 0) {
			t.Errorf("as %s: %+v", label, checks)
		}
	}
}

func TestLimitsAndModulesAreFixedOnlyOutsideContainers(t *testing.T) {
	const watches = "proc/sys/fs/inotify/max_user_watches"
	for want, check := range map[string]func(machineConfig) Check{
		"sysctl -w fs.inotify.max_user_watches=2000000": func(m machineConfig) Check { return checkInotify(m, unix.ENOSPC) },
		"sysctl -w fs.inotify.max_user_instances=1024":  func(m machineConfig) Check { return checkInotify(m, unix.EMFILE) },
		"modprobe overlay": func(m machineConfig) Check { return checkOverlay(m, trialResult{Overlay: unix.ENODEV}, "/state") },
		"modprobe fuse":    func(m machineConfig) Check { return checkMaskLayer(m, hint.Wrap(unix.ENOENT, "give it the device")) },
	} {
		if got := check(fakeMachine("", watches, "1000000")); !slices.Contains(got.Commands, want) {
			t.Errorf("want %q in %+v", want, got)
		}
		if got := check(fakeMachine("", watches, "1000000", ".dockerenv", "")); got.Commands != nil || got.Fix == "" {
			t.Errorf("in a container: %+v", got)
		}
	}
}
