package e2e

import (
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/testenv/screen"
)

// ownMachine is a script for a new mount namespace. It gives it a root with an empty /etc/sysctl.d and /etc/apparmor.d, and
// without the marks of a container, in which doctor would leave the kernel's settings to the host. Then it runs its arguments.
const ownMachine = `
	new=$(mktemp -d -p "$HOME"); mount -t tmpfs -o mode=755 none "$new"; cd "$new"
	mkdir -p etc/sysctl.d etc/apparmor.d mnt run old
	for top in /*; do
		if [ -L "$top" ]; then cp -P "$top" .; elif [ -d "$top" ] && [ ! -e ".$top" ]; then mkdir ".$top"; mount --rbind "$top" ".$top"; fi
	done
	pivot_root . old; cd "$HOME"; exec "$@"`

// The limit on namespaces belongs to a user namespace, so this test turns off and on only its own.
func TestDoctorFixRunsOnlyWhatWasAgreed(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "unshare", "pivot_root", "sysctl", "bash")
	m := harness.New(t)
	m.Env = append(m.Env, "ESCROW_NO_MASK_LAYER=1", "REAL="+harness.RealEscrow())
	const (
		limit   = "/proc/sys/user/max_user_namespaces"
		command = "sysctl -w user.max_user_namespaces=15000"
		state   = `; echo "status $?, limit $(cat ` + limit + `), saved '$(cat /etc/sysctl.d/*)'"`
	)
	shell := screen.Shell(t, m.Command("unshare", "--map-root-user", "--mount", "sh", "-ec", ownMachine, "sh", "bash"))
	shell.Enter("echo 0 >" + limit)

	shell.Enter(`"$REAL" doctor --fix </dev/null` + state)
	shell.Expect(command)
	shell.Expect("add --yes")
	shell.Expect("status 3, limit 0, saved ''")
	shell.Enter(`"$REAL" doctor --fix --json` + state)
	shell.Expect(`"script": "set -e;`)
	shell.Expect("status 3, limit 0, saved ''")
	shell.Enter(`"$REAL" doctor --yes` + state)
	shell.Expect("status 2, limit 0, saved ''")

	answer := func(word string) {
		shell.Enter(`"$REAL" doctor --fix` + state)
		shell.Expect(command)
		shell.Expect(`Type "yes": `)
		shell.Type(word + "\r")
	}
	answer("no")
	shell.Expect("status 3, limit 0, saved ''")
	answer("yes")
	shell.Expect("Isolation: namespaces")
	shell.Expect("status 0, limit 15000, saved 'user.max_user_namespaces=15000'")
}

// Plain files stand for Ubuntu's setting. .ci/guest-package has a kernel load the profile.
func TestDoctorFixAsRootRefusesAProgramThatCanBeReplaced(t *testing.T) {
	harness.AsRoot(t)
	testenv.Need(t, "unshare", "pivot_root", "setfacl")
	m := harness.New(t)
	// A sandbox can mount its /proc only while another is wholly uncovered.
	const ubuntu = `mkdir /run/proc /etc/apparmor.d/abi; touch /etc/apparmor.d/abi/4.0; mount -t proc proc /run/proc
		mount -t tmpfs none /proc/sys/kernel; echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
		mkdir -m 755 /mnt/top /mnt/top/bin; cd /mnt/top; install "$0" bin/escrow; `
	const refused = ", so a profile for this escrow would give"
	for _, c := range []struct{ change, want string }{
		{"true", `profile mnt.top.bin.escrow \"/mnt/top/bin/escrow\"`},
		{"setfacl -m u:1234:rx . bin bin/escrow", `\"/mnt/top/bin/escrow\"`},
		{"mv bin real; mkdir bin; ln -s ../real/escrow bin; chown 1234 bin", `\"/mnt/top/real/escrow\"`},
		{"mv bin real; ln -s real bin; chown 1234 real", "/mnt/top/real does not belong to root" + refused},
		{"chown 1234 bin/escrow; chmod 555 bin/escrow", "/mnt/top/bin/escrow does not belong to root" + refused},
		{"chown 1234 .", "/mnt/top does not belong to root" + refused},
		{"chgrp 1234 bin; chmod g+w bin", "/mnt/top/bin can be written by others than root" + refused},
		{"chmod 1777 .", "/mnt/top can be written by others than root" + refused},
		{"setfacl -m u:1234:rwx bin/escrow", "/mnt/top/bin/escrow can be written by others than root" + refused},
		{"setfacl -m g:1234:rwx .", "/mnt/top can be written by others than root" + refused},
		{"mount --bind -o nosuid bin bin", "/mnt/top/bin is on a FUSE or nosuid mount, which a user may control" + refused},
	} {
		script := ubuntu + c.change + "; bin/escrow doctor --fix --json"
		result := m.Run(m.Command("unshare", "--mount", "sh", "-ec", ownMachine, "sh", "sh", "-ec", script, harness.RealEscrow()))
		result.WantStdoutPart(c.want)
		if isRefused := strings.HasSuffix(c.want, refused); isRefused == strings.Contains(result.Stdout, "apparmor_parser") {
			t.Errorf("after %s: %s", c.change, result)
		}
	}
}
