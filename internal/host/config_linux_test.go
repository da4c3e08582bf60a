package host

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
)

const (
	restrictionFile = "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
	labelFile       = "proc/self/attr/apparmor/current"
)

// fakeMachine takes pairs of a file's name and its text. Only root can change what is outside /home.
func fakeMachine(program string, files ...string) machineConfig {
	root := fstest.MapFS{}
	for i := 0; i < len(files); i += 2 {
		root[files[i]] = &fstest.MapFile{Data: []byte(files[i+1])}
	}
	return machineConfig{root, program, func(path string) error {
		if strings.HasPrefix(path, "/home/") {
			return errors.New("it is the user's")
		}
		return nil
	}}
}

func ubuntu(program string, files ...string) machineConfig {
	return fakeMachine(program, append([]string{restrictionFile, "1\n", profileDir + "abi/4.0", ""}, files...)...)
}

func TestNamespaceFix(t *testing.T) {
	const (
		packaged = "/usr/bin/escrow"
		load     = "apparmor_parser --replace --skip-cache /etc/apparmor.d/"
	)
	handMade := func(program, attachment string) machineConfig {
		return ubuntu(program, profileDir+"escrow", "abi <abi/4.0>,\nprofile escrow "+attachment+" flags=(unconfined) {\n  userns,\n}\n")
	}
	for name, c := range map[string]struct {
		machine machineConfig
		root    bool
		advice  string // a part of it
		command string // the start of the first
	}{
		"nothing":           {machine: fakeMachine(packaged)},
		"restriction off":   {machine: ubuntu(packaged, restrictionFile, "0\n")},
		"root on Ubuntu":    {machine: ubuntu(packaged), root: true},
		"profile attached":  {machine: ubuntu(packaged, labelFile, "usr.bin.escrow (unconfined)\n")},
		"WSL":               {machine: fakeMachine(packaged, "run/systemd/container", "wsl\n")},
		"Ubuntu":            {ubuntu(packaged), false, "--fix", "cat >/etc/apparmor.d/usr.bin.escrow "},
		"own profile":       {ubuntu(packaged, profileDir+"usr.bin.escrow", ownProfileMark+"\nold"), false, "--fix", "cat >"},
		"edited profile":    {ubuntu(packaged, profileDir+"usr.bin.escrow", "edited"), false, "--fix", load + "usr.bin.escrow"},
		"disabled profile":  {ubuntu(packaged, profileDir+"disable/usr.bin.escrow", ""), false, "disabled", ""},
		"manual's profile":  {handMade("/usr/local/bin/escrow", "/usr/{,local/}bin/escrow"), false, "--fix", load + "escrow"},
		"pasted profile":    {handMade("/opt/a b/escrow", `"/opt/a b/escrow"`), false, "--fix", load + "escrow"},
		"another's profile": {handMade("/opt/escrow", "/usr/{,local/}bin/escrow"), false, "--fix", "cat >/etc/apparmor.d/opt.escrow "},
		"AppArmor 3":        {fakeMachine(packaged, restrictionFile, "1\n"), false, "AppArmor 4", ""},
		"user's program":    {ubuntu("/home/o'neil/go bin/escrow"), false, `755 '/home/o'\''neil/go bin/escrow' /usr/local/bin/escrow`, ""},
		"no namespaces":     {fakeMachine(packaged, "proc/sys/user/max_net_namespaces", "0\n"), true, "--fix", "sysctl -w user.max_net_namespaces=15000"},
		"only for root":     {fakeMachine(packaged, "proc/sys/kernel/unprivileged_userns_clone", "0\n"), false, "--fix", "sysctl -w kernel.unprivileged_userns_clone=1"},
		"host's setting":    {fakeMachine(packaged, "proc/sys/user/max_user_namespaces", "0\n", ".dockerenv", ""), true, "host: sysctl -w user.max_user", ""},
		"Docker":            {fakeMachine(packaged, ".dockerenv", ""), true, "apparmor=unconfined", ""},
		"Docker on Ubuntu":  {ubuntu(packaged, ".dockerenv", ""), false, "apparmor=PROFILE", ""},
		"Podman":            {fakeMachine(packaged, "run/.containerenv", ""), false, "unmask=ALL", ""},
		"LXC":               {fakeMachine(packaged, "run/systemd/container", "lxc\n"), false, "security.nesting=true", ""},
		"filter":            {fakeMachine(packaged, "proc/self/status", "Name:\tescrow\nSeccomp:\t2\n"), false, "seccomp filter", ""},
	} {
		got := c.machine.namespaceFix(c.root)
		script := strings.Join(got.commands, "\n")
		if !strings.Contains(got.advice, c.advice) || (got.advice == "") != (c.advice == "") || !strings.HasPrefix(script, c.command) || (script == "") != (c.command == "") {
			t.Errorf("%s: the fix is %q", name, got)
		}
	}
}

func TestAProgramsPathStaysText(t *testing.T) {
	for program, pattern := range map[string]string{
		"/opt/my tools/escrow":     `"/opt/my tools/escrow"`,
		"/opt/my.tools/escrow":     `"/opt/my.tools/escrow"`,
		"/opt/*/{a,b}[c]?^/escrow": `"/opt/\x2a/\x7ba\x2cb\x7d\x5bc\x5d\x3f\x5e/escrow"`,
		"/opt/@{HOME}/escrow":      `"/opt/\x40\x7bHOME\x7d/escrow"`,
		"/opt/\"'\\$`#/escrow":     `"/opt/\x22\x27\x5c\x24\x60\x23/escrow"`,
		"/opt/\nEND\né\xff/escrow": `"/opt/\x0aEND\x0a\xc3\xa9\xff/escrow"`,
	} {
		script := strings.Join(ubuntu(program).namespaceFix(false).commands, "\n")
		if !strings.Contains(script, " "+pattern+" flags=") || strings.Count(script, "opt") != 1 {
			t.Errorf("%q gives:\n%s", program, script)
		}
	}
	if name := profileName("/opt/my.tools/escrow"); name == profileName("/opt/my/tools/escrow") || name == profileName("/opt.my/tools/escrow") {
		t.Errorf("two programs share the profile %s", name)
	}
}

func TestLaunchAdvice(t *testing.T) {
	for want, err := range map[string]error{
		"AppArmor profile":      fmt.Errorf("start the sandbox: %w", unix.EPERM),
		"module overlay":        errors.New("mount overlay on /home/me: " + unix.ENODEV.Error()),
		"ESCROW_STATE_DIR":      fmt.Errorf("mount overlay on /home/me: %w", unix.EINVAL),
		"`escrow doctor` tries": unix.EIO,
	} {
		if advice := ubuntu("/usr/bin/escrow").launchAdvice(err, false); !strings.Contains(advice, want) {
			t.Errorf("%v: the fix is %q", err, advice)
		}
	}
}
