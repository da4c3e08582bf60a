package sshagent

import (
	"bytes"
	"crypto/ed25519"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/testenv"
)

// A world is a scratch home and an Agent for it. It uses no network: ssh speaks to its server over a socket pair.
type world struct {
	t         *testing.T
	home, dir string // dir is what Install fills
	environ   []string
	agent     *Agent

	mutex   sync.Mutex
	net     policy.Net
	revoked bool
	told    []string // events and notices
}

func newWorld(t *testing.T) *world {
	testenv.Need(t, "ssh", "ssh-agent", "ssh-add", "ssh-keygen")
	home, err := os.MkdirTemp("/tmp", "") // a socket's path must be short
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(home) })
	must(t, os.Mkdir(home+"/.ssh", 0o700))
	return &world{t: t, home: home, environ: []string{"HOME=" + home, "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (w *world) write(name, contents string) {
	path := filepath.Join(w.home, name)
	must(w.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(w.t, os.WriteFile(path, []byte(contents), 0o600))
}

func (w *world) command(environ []string, script string) *exec.Cmd {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = w.home, environ
	return cmd
}

// outside runs a script that must succeed, as the user.
func (w *world) outside(script string) string {
	w.t.Helper()
	output, err := w.command(w.environ, script).CombinedOutput()
	if err != nil {
		w.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// inside runs a script with the sandbox's environment.
func (w *world) inside(script string) (output string, ok bool) {
	combined, err := w.command(Environ(w.environ, w.dir), script).CombinedOutput()
	return string(combined), err == nil
}

func (w *world) startRealAgent(name string) (socket string) {
	socket = filepath.Join(w.home, name)
	cmd := exec.Command("ssh-agent", "-D", "-a", socket)
	output, err := cmd.StdoutPipe()
	must(w.t, err)
	must(w.t, cmd.Start())
	w.t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	_, err = output.Read(make([]byte, 1)) // it prints once it listens
	must(w.t, err)
	return socket
}

func (w *world) config() Config {
	signingKeys, loginKeys := gitrepo.SSHKeys(w.home, w.home)
	return Config{
		Home: w.home, SystemDir: w.home + "/etc", Environ: w.environ, SigningKeys: signingKeys, LoginKeys: loginKeys, Notify: w.tell,
		Record: func(e audit.Event) { w.tell(e.Verdict + " " + e.Op + " " + e.Target + ": " + e.Rule) },
		Net: func() (policy.Net, bool) {
			w.mutex.Lock()
			defer w.mutex.Unlock()
			return w.net, !w.revoked
		},
	}
}

func (w *world) tell(line string) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.told = append(w.told, line)
}

// wantTold checks the events and notices since the last check.
func (w *world) wantTold(parts ...string) {
	w.t.Helper()
	w.mutex.Lock()
	defer w.mutex.Unlock()
	told := strings.Join(w.told, "\n")
	for _, part := range parts {
		if !strings.Contains(told, part) {
			w.t.Errorf("no %q in:\n%s", part, told)
		}
	}
	w.told = nil
}

func (w *world) setNet(network policy.Net) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.net = network
}

func entries(values ...string) (list []policy.NetEntry) {
	for _, value := range values {
		list = append(list, policy.NetEntry{Value: value})
	}
	return list
}

// serve opens the Agent and installs it, for a sandbox that can read none of the host's files.
func (w *world) serve() {
	w.t.Helper()
	var err error
	w.agent, err = Open(w.config())
	must(w.t, err)
	w.dir, err = os.MkdirTemp(w.home, "run dir")
	must(w.t, err)
	must(w.t, w.agent.Install(w.dir, Layout{Dir: w.dir, Readable: func(string) bool { return false }}))
	listener, err := net.Listen("unix", filepath.Join(w.dir, SocketName))
	must(w.t, err)
	w.t.Cleanup(func() { listener.Close() })
	go func(served *Agent) {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go served.Serve(conn, 0, "")
		}
	}(w.agent)
}

func (w *world) dial() net.Conn {
	conn, err := net.Dial("unix", filepath.Join(w.dir, SocketName))
	must(w.t, err)
	w.t.Cleanup(func() { conn.Close() })
	return conn
}

func (w *world) publicKey(name string) ssh.PublicKey {
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(w.outside("cat " + name + ".pub")))
	must(w.t, err)
	return key
}

func newSigner(t *testing.T) ssh.Signer {
	_, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	signer, err := ssh.NewSignerFromKey(private)
	must(t, err)
	return signer
}

func keyText(key ssh.PublicKey) string { return string(ssh.MarshalAuthorizedKey(key)) }

// logIn runs the real ssh against a server that takes one key, and returns the user who got in, or "".
// That ssh trusts any server, so a refusal is the Agent's.
func (w *world) logIn(hostKey ssh.Signer, accepted ssh.PublicKey, arguments string) (user string) {
	w.t.Helper()
	syscall.ForkLock.RLock()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	syscall.CloseOnExec(pair[0])
	syscall.CloseOnExec(pair[1])
	syscall.ForkLock.RUnlock()
	must(w.t, err)
	ours, theirs := os.NewFile(uintptr(pair[0]), "server"), os.NewFile(uintptr(pair[1]), "client")
	conn, err := net.FileConn(ours)
	must(w.t, err)
	// Without an IdentityFile, ssh would look in the home that the password file gives.
	cmd := w.command(Environ(w.environ, w.dir), "exec ssh -N -o ProxyCommand=- -o BatchMode=yes -o IdentityFile=/nonexistent "+
		"-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null "+arguments)
	var said bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs, theirs, &said
	must(w.t, cmd.Start())
	_, _ = ours.Close(), theirs.Close()

	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if !slices.Equal(key.Marshal(), accepted.Marshal()) {
			return nil, os.ErrPermission
		}
		return nil, nil
	}}
	config.AddHostKey(hostKey)
	if server, _, _, err := ssh.NewServerConn(conn, config); err == nil {
		user = server.User()
	}
	_, _ = conn.Close(), cmd.Wait()
	w.t.Log(said.String())
	return user
}
