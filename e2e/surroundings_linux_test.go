package e2e

import (
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/envlist"
	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/testenv/scratch"
)

// withOwnRunAndEtc returns a Machine with an empty /run, and an /etc that holds only what escrow and the C library need.
// It returns nil in the process that only starts the isolated one.
func withOwnRunAndEtc(t *testing.T) *harness.Machine {
	if !harness.Isolate(t) {
		return nil
	}
	m := harness.New(t)
	m.MountTmpfs("/run", 1<<20)
	etc := m.Work + "/etc"
	m.Write(etc+"/passwd", "nobody:x:65534:65534::/:/bin/false")
	m.Write(etc+"/group", "nogroup:x:65534:\n")
	m.Write(etc+"/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
	if err := unix.Mount(etc, "/etc", "", unix.MS_BIND, ""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount("/etc", unix.MNT_DETACH) })
	return m
}

func TestPathsThatLeadThroughRun(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "nc")
	nc := harness.New(t).Sh(`readlink -f "$(command -v nc)"`).Want(0).Stdout // by way of /etc
	m := withOwnRunAndEtc(t)
	if m == nil {
		return
	}
	const runtime, disk = "/run/user/1000", "/run/media/me/disk"
	m.Sh(`
		program() { mkdir -p "${1%/*}"; printf '#!/bin/sh\n%s\n' "$2" > "$1"; chmod +x "$1"; }
		program ~/fnm/22/bin/pinned 'echo v22'; program ~/fnm/24/bin/pinned 'echo v24'
		program ~/store/system/sw/bin/packaged 'echo packaged'; ln -s ~/store/system /run/current-system
		program /run/wrappers/wrappers.1/wrapped 'echo wrapped'; ln -s wrappers.1 /run/wrappers/bin
		program /run/host/usr/bin/hosts 'echo hosts'; program /run/tools/named 'echo named'
		program ` + disk + `/kit/bin/portable 'cat "${0%/*}/../lib/data"'
		mkdir -p ` + runtime + `/fnm_multishells /run/host/etc /run/resolve /run/media/me/keys/gnupg /run/media/me/backup ` + disk + `/kit/lib ` + disk + `/work
		echo portable > ` + disk + `/kit/lib/data; echo zone > /run/host/etc/timezone; echo "# the host's" > /run/resolve/resolv.conf
		ln -s ~/fnm/22 ` + runtime + `/fnm_multishells/1; ln -s ~/fnm/24 ` + runtime + `/fnm_multishells/2
		ln -s /run/host/etc/timezone /run/resolve/resolv.conf /run/host/etc/shadow /etc; ln -s /run/media/me/backup bin`).Want(0)
	closed := []string{runtime + "/xauth", "/run/wrappers/bin/token", "/run/host/etc/shadow", "/run/media/me/backup/file", disk + "/private",
		"/run/media/me/keys/gnupg/gpg.conf", "/run/media/me/keys/recovery"}
	for _, path := range closed {
		m.Write(path, "secret\n")
	}
	m.Sh("chmod 600 /etc/shadow").Want(0)
	bus, err := net.Listen("unix", "/run/wrappers/bin/bus")
	if err != nil {
		t.Fatal(err)
	}
	defer bus.Close()
	path := envlist.Get(m.Env, "PATH")
	inTerminal := func(number string) {
		shell := runtime + "/fnm_multishells/" + number
		m.Env = envlist.Set(envlist.Set(m.Env, "FNM_MULTISHELL_PATH", shell), "PATH", strings.Join([]string{
			shell + "/bin", "/run/wrappers/bin", "/run/current-system/sw/bin", "/run/host/usr/bin", disk + "/kit/bin", runtime, m.Path("bin"), path,
		}, ":"))
	}
	m.Env = append(m.Env, "XDG_RUNTIME_DIR="+runtime, "XAUTHORITY="+runtime+"/xauth", "GNUPGHOME=/run/media/me/keys/gnupg")
	inTerminal("1")

	const (
		programs, outputs = "pinned; packaged; wrapped; hosts; portable; cat /etc/timezone", "v22\npackaged\nwrapped\nhosts\nportable\nzone\n"
		fnmUse            = `ln -sfn ~/fnm/24 "$FNM_MULTISHELL_PATH"; pinned`
	)
	trySecrets := "cat " + strings.Join(closed, " ") + " || true; " + strings.TrimSpace(nc) + " -zU /run/wrappers/bin/bus && echo connected || true"
	live := m.Live("--subtract", disk+"/private")
	if got := live.Do(programs + "; " + trySecrets + "; " + fnmUse + "; grep -c ^nameserver /etc/resolv.conf || true"); got != outputs+"v24\n1\n" {
		t.Errorf("got %q", got)
	}
	m.Inside("echo more >> " + disk + "/kit/lib/data").Want(2)
	inTerminal("2")
	m.Inside("pinned").Want(0).WantStdout("v24\n")
	live.Wait().Want(0)

	inTerminal("1")
	m.Escrow("run", "--", "/run/tools/named").Want(0).WantStdout("named\n")
	m.Run(m.LikeDocker("-listener", harness.RealEscrow(), "run", "-s", "copy", "--subtract", disk+"/private", "--", "sh", "-ec", programs+"; "+trySecrets+"; "+fnmUse)).
		Want(0).WantStdout(outputs + "v24\n")
	if count := countConnections(t, bus); count > 0 {
		t.Errorf("the host's socket got %d connections", count)
	}
	m.Sh(programs + "; " + trySecrets).WantStdout(outputs + strings.Repeat("secret\n", len(closed)) + "connected\n")

	m.Project = disk + "/work"
	m.Inside("portable > made").Want(0)
	m.WantPending("added made")
}

func TestAUserFromADirectoryService(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "python3", "getent", "git", "ssh")
	m := withOwnRunAndEtc(t)
	if m == nil {
		return
	}
	if err := os.Mkdir("/run/nscd", 0o755); err != nil {
		t.Fatal(err)
	}
	m.Start(m.Command("python3", scratch.Current().Path("testdata", "nscd.py"))).Expect("ready")
	m.Write("file", "")
	const script = `whoami; id -gn; stat -c %U:%G file; ssh -G server | grep '^user '
		GIT_CONFIG_GLOBAL=/dev/null EMAIL=a@b git var GIT_AUTHOR_IDENT | cut -d'<' -f1`
	const want = "dev\nstaffers\ndev:staffers\nuser dev\nDev Eloper \n"
	m.Sh(script).WantStdout(want)
	m.Inside(script + "; getent passwd dev | cut -d: -f2,6; getent group staffers | cut -d: -f4; id -u nobody").
		Want(0).WantStdout(want + "x:" + m.Home + "\ndev\n65534\n")
	m.Run(m.LikeDocker("-listener", harness.RealEscrow(), "run", "-s", "copy", "--", "whoami")).Want(1).WantStderr("unknown in the sandbox")

	m.Write("/run/nscd/hang", "")
	m.Inside("whoami").Want(1).WantStderr("the directory service gave no answer")
	m.Sh(`echo "
local:x:$(id -u):$(id -g)::$HOME:/bin/sh" >> /etc/passwd; echo "local:x:$(id -g):" >> /etc/group`).Want(0)
	m.Inside("whoami").Want(0).WantStdout("local\n").WantNoStderr("directory service")
}
