package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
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

func TestNamespaceFix(t *testing.T) {
	const appArmor = "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
	for _, c := range []struct {
		file, content string
		root          bool
		want          string
	}{
		{appArmor, "1\n", false, `profile escrow "/opt/my tools/escrow" flags=(unconfined) {`},
		{appArmor, "1\n", true, ""},
		{appArmor, "0\n", false, ""},
		{"proc/sys/user/max_user_namespaces", "0\n", true, "user.max_user_namespaces=15000"},
		{"proc/sys/user/max_net_namespaces", "0\n", false, "user.max_net_namespaces=15000"},
		{"proc/sys/kernel/unprivileged_userns_clone", "0\n", false, "kernel.unprivileged_userns_clone=1"},
		{".dockerenv", "", true, "seccomp=unconfined"},
		{"run/.containerenv", "", false, "unmask=ALL"},
		{"run/systemd/container", "lxc\n", false, "security.nesting=true"},
		{"run/systemd/container", "wsl\n", false, ""},
		{"proc/self/status", "Name:\tescrow\nSeccomp:\t2\n", false, "seccomp filter"},
	} {
		fix := machineConfig{fstest.MapFS{c.file: {Data: []byte(c.content)}}}.namespaceFix("/opt/my tools/escrow", c.root)
		if !strings.Contains(fix, c.want) || (fix == "") != (c.want == "") {
			t.Errorf("%s = %q, root %v: the fix is %q", c.file, c.content, c.root, fix)
		}
	}
}

func TestAppArmorIsNamedAsTheCause(t *testing.T) {
	ubuntu := machineConfig{fstest.MapFS{"proc/sys/kernel/apparmor_restrict_unprivileged_userns": {Data: []byte("1\n")}}}
	for _, check := range []Check{
		checkNamespaces(ubuntu, false, trialResult{Mount: unix.EACCES}, nil),
		checkNamespaces(ubuntu, false, trialResult{}, os.NewSyscallError("fork/exec", unix.EPERM)),
	} {
		if !strings.Contains(check.Detail, "AppArmor") || !strings.Contains(check.Fix, "apparmor_parser") {
			t.Errorf("%+v", check)
		}
	}
	if check := checkNamespaces(ubuntu, false, trialResult{}, nil); check.Status != OK {
		t.Errorf("with a profile: %+v", check)
	}
}

func TestLaunchFix(t *testing.T) {
	for want, err := range map[string]error{
		"the setting":      fmt.Errorf("start the sandbox: %w", unix.EPERM),
		"modprobe overlay": errors.New("mount overlay on /home/me: " + unix.ENODEV.Error()),
		"ESCROW_STATE_DIR": fmt.Errorf("mount overlay on /home/me: %w", unix.EINVAL),
		"escrow doctor":    unix.EIO,
	} {
		if fix := launchFix(err, "the setting"); !strings.Contains(fix, want) {
			t.Errorf("%v: the fix is %q", err, fix)
		}
	}
}
