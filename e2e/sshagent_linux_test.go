package e2e

import (
	"bytes"
	"crypto/ed25519"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// serveSSH runs the commands of any client that has a key in ~/authorized, and returns the server's host key.
func (w *netWorld) serveSSH(listener net.Listener) ssh.PublicKey {
	_, private, err := ed25519.GenerateKey(nil)
	w.must(err)
	hostKey, err := ssh.NewSignerFromKey(private)
	w.must(err)
	authorized := []byte(w.Read("~/authorized"))
	config := &ssh.ServerConfig{PublicKeyCallback: func(client ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if client.User() != "git" || !bytes.Contains(authorized, bytes.TrimSpace(ssh.MarshalAuthorizedKey(key))) {
			return nil, os.ErrPermission
		}
		return nil, nil
	}}
	config.AddHostKey(hostKey)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				if _, channels, requests, err := ssh.NewServerConn(conn, config); err == nil {
					go ssh.DiscardRequests(requests)
					for channel := range channels {
						w.serveSSHSession(channel)
					}
				}
			}()
		}
	}()
	return hostKey.PublicKey()
}

func (w *netWorld) serveSSHSession(offered ssh.NewChannel) {
	channel, requests, err := offered.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	for request := range requests {
		var exec struct{ Command string }
		isExec := request.Type == "exec" && ssh.Unmarshal(request.Payload, &exec) == nil
		if _ = request.Reply(isExec, nil); !isExec {
			continue
		}
		cmd := w.Command("sh", "-c", exec.Command)
		cmd.Stdout, cmd.Stderr = channel, channel.Stderr()
		input, _ := cmd.StdinPipe()
		go func() {
			_, _ = io.Copy(input, channel)
			input.Close()
		}()
		_ = cmd.Run()
		_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(cmd.ProcessState.ExitCode())}))
		return
	}
}

func TestUseCredSSH(t *testing.T) {
	w := newNetWorld(t, "ssh", "ssh-agent", "ssh-add", "ssh-keygen", "git")
	if w == nil {
		return
	}
	use := []string{"--use-cred", "ssh"}
	w.InitGit()
	w.Escrow("run", use[0], use[1], "--", "echo", "started").Want(125).WantStdout("").WantStderr("found no key to use").WantStderr("ssh-add")

	// The signing key is in an agent that only ssh's settings name. The login key is a file with no .pub.
	w.Write("~/.ssh/config", `Host forge
  HostName git.test
  Port 2222
  User git
  IdentityFile ~/.ssh/login.pem
  IdentitiesOnly yes
  SetEnv TOKEN=hunter2
Host *
  IdentityAgent ~/.ssh/agent
`)
	w.Start(w.Command("ssh-agent", "-D", "-a", w.Path("~/.ssh/agent")))
	w.Await("the agent", func() bool { return w.Exists("~/.ssh/agent") })
	w.Sh(`cd ~/.ssh
		ssh-keygen -q -t ed25519 -N '' -f signing; SSH_AUTH_SOCK=agent ssh-add -q signing; ssh-keygen -q -p -N secret -f signing
		ssh-keygen -q -t ecdsa -N '' -f login.pem; mv login.pem.pub ~/authorized
		echo "* $(cat signing.pub)" >allowed_signers; cd -
		git init -q --bare ` + w.Work + `/remote.git; git remote add origin forge:` + w.Work + `/remote.git
		git config gpg.format ssh; git config gpg.ssh.program /opt/1Password/op-ssh-sign
		git config user.signingkey '~/.ssh/signing'; git config gpg.ssh.allowedSignersFile '~/.ssh/allowed_signers'`).Want(0)
	hostKey := string(ssh.MarshalAuthorizedKey(w.serveSSH(w.listen("tcp", mockPublic+":2222"))))
	w.Write("~/.ssh/known_hosts", knownhosts.HashHostname("[git.test]:2222")+" "+hostKey)
	unchanged := w.Snapshot("~/.ssh")

	allowed := []string{"--use-cred", "ssh", "--allow-host", "*.test:2222"}
	w.Inside(`git commit -q -S --allow-empty -m one
		git -c user.signingkey=`+w.Path("~/.ssh/signing.pub")+` commit -q -S --allow-empty -m two
		git -c user.signingkey="key::$(cat ~/.ssh/signing.pub)" commit -q -S --allow-empty -m three
		git push -q origin HEAD:refs/heads/signed; git fetch -q origin; git log -3 --format=%G? origin/signed
		grep -Rs -D skip -e 'PRIVATE KEY' -e hunter2 ~/.ssh/signing ~/.ssh/login.pem ~/.ssh/config "${SSH_AUTH_SOCK%/*}/" || true`, allowed...).Want(0).WantStdout("G\nG\nG\n")
	w.Sh("git -C " + w.Work + "/remote.git -c gpg.ssh.allowedSignersFile=~/.ssh/allowed_signers verify-commit signed").Want(0)
	w.Escrow(append(append([]string{"run"}, allowed...), "--", "ssh", "forge", "echo", "in")...).Want(0).WantStdout("in\n")

	// The same server under a name that known_hosts lacks is not logged in to, whatever ssh is told to trust.
	const other = "ssh -p 2222 -o StrictHostKeyChecking=no git@other.test echo in"
	w.Inside(other+" || ssh-add -D", append(use, "--allow-host", "other.test:2222")...).Want(1).WantStdout("").
		WantStderr("connect to it once outside").WantStderr("the ssh agent refused removing keys")
	w.Sh("SSH_AUTH_SOCK=~/.ssh/agent ssh-add -l").Want(0)
	log := w.Escrow("log", "--kind", "network", "--format", "csv").Want(0).Stdout
	for _, event := range []string{"ssh-sign,a signature for git,allowed", "ssh-login,git@git.test:2222,allowed", "ssh-login,a login as git,denied"} {
		if !strings.Contains(log, event) {
			t.Errorf("no event %q in:\n%s", event, log)
		}
	}

	// A reload gives the agent to the runs that start after it.
	w.Live()
	w.Inside("ssh-add -l").Want(2)
	w.Escrow("reload", use[0], use[1]).Want(0)
	w.Inside("ssh-add -l").Want(0).WantStdoutPart("login.pem")
	unchanged()
}
