package sshagent

import (
	"crypto/rand"
	"encoding/binary"
	"io"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/testenv"
)

const keygen = "ssh-keygen -q -t ed25519 -N '' -f "

func TestNoUsableKey(t *testing.T) {
	w := newWorld(t)
	want := func(parts ...string) {
		t.Helper()
		_, err := Open(w.config())
		for _, part := range parts {
			if err == nil || !strings.Contains(err.Error()+"; "+hint.Of(err), part) {
				t.Errorf("no %q in %v; %s", part, err, hint.Of(err))
			}
		}
	}
	want("SSH_AUTH_SOCK is not set", "no key file", "ssh-agent", "ssh-add")
	w.outside("ssh-keygen -q -t ed25519 -N secret -f .ssh/id_ed25519; mkfifo .ssh/id_rsa")
	w.environ = append(w.environ, "SSH_AUTH_SOCK="+w.home+"/agent")
	want("/agent does not answer", "id_ed25519 needs a passphrase", "id_rsa cannot be read")
	w.startRealAgent("agent")
	want("/agent has no keys", "with `ssh-add`")
}

func TestGitSignsWithEachKindOfKey(t *testing.T) {
	testenv.Need(t, "git")
	w := newWorld(t)
	w.environ = append(w.environ, "SSH_AUTH_SOCK="+w.startRealAgent(".ssh/agent"), "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=user.name", "GIT_CONFIG_VALUE_0=Me")
	w.write(".ssh/config", "Host *\n  IdentityAgent \"~/pass word.sock\"\n")
	w.startRealAgent("pass word.sock")
	w.outside(keygen + "held; ssh-add -q held; " + keygen + "managed; SSH_AUTH_SOCK='pass word.sock' ssh-add -q managed; " + keygen + `.ssh/signing
		ssh-keygen -q -t rsa -b 2048 -N '' -f .ssh/id_rsa
		for key in *.pub .ssh/*.pub; do echo "me@example.com $(cat $key)"; done >signers
		git init -q; git config user.email me@example.com; git config gpg.format ssh; git config gpg.ssh.allowedSignersFile signers
		git config gpg.ssh.program /opt/1Password/op-ssh-sign; git config user.signingkey '~/.ssh/signing'; rm held managed .ssh/signing.pub`)
	w.serve()
	for _, key := range []string{"held.pub", "held", `"key::$(cat managed.pub)"`, "~/.ssh/id_rsa", "~/.ssh/signing"} {
		output, ok := w.inside("git -c user.signingkey=" + key + " commit -q -S --allow-empty -m signed; git log -1 --show-signature")
		if !ok || !strings.Contains(output, `Good "git" signature for me@example.com`) {
			t.Errorf("%s: %s", key, output)
		}
		w.wantTold("allowed ssh-sign a signature for git: use-credentials:ssh, with the key SHA256:")
	}
}

func TestOtherRequestsAreRefused(t *testing.T) {
	w := newWorld(t)
	w.environ = append(w.environ, "SSH_AUTH_SOCK="+w.startRealAgent("agent"))
	listed := w.outside(keygen + "key; " + keygen + "other; ssh-add -q key; rm key; ssh-add -L")
	w.outside("ssh-add -T key.pub; ssh-keygen -Y sign -n file -f key.pub <key.pub")
	w.serve()
	for script, told := range map[string]string{
		"ssh-add -T key.pub":                             "denied ssh-sign a signature of unknown data",
		"ssh-keygen -Y sign -n file -f key.pub <key.pub": `refused a signature for "file": it signs only for git and for logins (sign this outside`,
		"ssh-add other":                                  "denied ssh-agent adding a key",
		"ssh-add -d key.pub":                             "denied ssh-agent removing keys",
		"ssh-add -D":                                     "refused removing keys: it only lists keys and signs (run ssh-add outside",
	} {
		if output, ok := w.inside(script); ok {
			t.Errorf("%s worked: %s", script, output)
		}
		w.wantTold(told)
	}
	client := agent.NewClient(w.dial())
	if _, err := client.Extension("query", nil); err == nil || client.Lock([]byte("x")) == nil {
		t.Error("an extension or a lock was accepted")
	}
	w.wantTold(`denied ssh-agent the extension "query"`, "denied ssh-agent locking")
	if inside, _ := w.inside("ssh-add -L"); inside != listed || w.outside("ssh-add -L") != listed {
		t.Errorf("the keys were %q, and inside are %q", listed, inside)
	}

	w.mutex.Lock()
	w.revoked = true
	w.mutex.Unlock()
	if _, err := client.List(); err == nil {
		t.Error("an open connection outlasted the grant")
	}
	w.wantTold("the policy no longer grants it")
}

func TestLoginNeedsAKnownAndAllowedHost(t *testing.T) {
	w := newWorld(t)
	w.outside(keygen + ".ssh/id_ed25519")
	userKey, server, authority := w.publicKey(".ssh/id_ed25519"), newSigner(t), newSigner(t)
	certificate := &ssh.Certificate{Key: server.PublicKey(), CertType: ssh.HostCert, ValidPrincipals: []string{"git.test"}, ValidBefore: ssh.CertTimeInfinity}
	must(t, certificate.SignCert(rand.Reader, authority))
	certified, err := ssh.NewCertSigner(certificate, server)
	must(t, err)

	key := " " + keyText(server.PublicKey())
	plain, hashed, byAuthority := "git.test"+key, knownhosts.HashHostname("git.test")+key, "@cert-authority *.test "+keyText(authority.PublicKey())
	hosts := func(values ...string) policy.Net { return policy.Net{Hosts: entries(values...)} }
	const unknown = "for no allowed host (connect to it once outside"
	for name, c := range map[string]struct {
		known     string
		net       policy.Net
		connected string
		certified bool
		told      string
	}{
		"listed":                  {known: "not a line\n" + plain, net: hosts("git.test:22"), told: "allowed ssh-login me@git.test:22: net.hosts:git.test:22, with the key"},
		"hashed":                  {known: hashed, net: hosts("git.test:22"), told: "allowed"},
		"hashed under a wildcard": {known: hashed, net: hosts("*.test:22"), connected: "git.test:22", told: "allowed ssh-login me@git.test:22: net.hosts:*.test:22"},
		"hashed under ports":      {known: hashed, net: policy.Net{Ports: []uint16{22}}, connected: "git.test:22", told: "allowed"},
		"behind a jump host":      {known: plain, net: policy.Net{Mode: policy.NetAllow}, told: "allowed"},
		"another port":            {known: "[git.test]:2222" + key, net: hosts("git.test:2222"), told: "allowed ssh-login me@git.test:2222"},
		"localhost":               {known: "[localhost]:2222" + key, net: policy.Net{HostPorts: []uint16{2222}}, connected: "127.0.0.1:2222", told: "allowed"},
		"certificate":             {known: byAuthority, net: hosts("git.test:22"), certified: true, told: "allowed"},
		"certificate's own key":   {known: plain, net: hosts("git.test:22"), certified: true, told: "allowed"},

		"only the web ports":         {known: hashed, net: hosts("git.test"), connected: "git.test:443", told: "(allow: --allow-host git.test:22)"},
		"only some requests":         {known: plain, net: hosts("GET git.test:22/**"), connected: "git.test:22", told: "denied"},
		"another host":               {known: plain, net: hosts("other.test:22"), connected: "other.test:22", told: "(allow: --allow-host git.test:22)"},
		"no longer allowed":          {known: hashed, connected: "git.test:22", told: "denied ssh-login me@git.test:22: the policy does not allow"},
		"never reached by wildcard":  {known: plain, net: hosts("*.test:22"), told: "(allow: --allow-host git.test:22)"},
		"denied":                     {known: plain, net: policy.Net{Mode: policy.NetAllow, Deny: entries("git.test")}, told: "denied ssh-login me@git.test:22: net.deny:git.test"},
		"unknown":                    {net: policy.Net{Mode: policy.NetAllow}, connected: "git.test:22", told: unknown},
		"changed":                    {known: "git.test " + keyText(authority.PublicKey()), net: hosts("git.test:22"), told: unknown},
		"revoked":                    {known: plain + "@revoked *" + key, net: hosts("git.test:22"), told: unknown},
		"certificate for other host": {known: byAuthority, net: hosts("other.test:22"), certified: true, told: "(allow: --allow-host git.test:22)"},
	} {
		w.serve()
		w.write(".ssh/known_hosts", c.known) // after the start, as when the user connects once outside
		w.setNet(c.net)
		if to, err := policy.ParseDestination(c.connected); err == nil {
			w.agent.Connected(to)
		}
		hostKey := server
		if c.certified {
			hostKey = certified
		}
		if user := w.logIn(hostKey, userKey, "me@git.test"); (user == "me") != strings.HasPrefix(c.told, "allowed") {
			t.Errorf("%s: the server let %q in", name, user)
		}
		w.wantTold(c.told)
	}
}

func TestOfGitsKeysOnlyThatOfItsSSHCommandLogsIn(t *testing.T) {
	w := newWorld(t)
	server := newSigner(t)
	w.write(".ssh/known_hosts", "git.test "+keyText(server.PublicKey()))
	w.write(".gitconfig", "[user]\nsigningKey = ~/signing.pub\n[core]\nsshCommand = ssh -i $HOME/login\n")
	w.outside(keygen + "signing; " + keygen + "login")
	w.setNet(policy.Net{Hosts: entries("git.test:22")})
	w.serve()
	if listed, _ := w.inside("ssh-add -l"); !strings.Contains(listed, "/signing") {
		t.Errorf("the signing key is not among:\n%s", listed)
	}
	if w.logIn(server, w.publicKey("login"), "-i ~/login me@git.test") != "me" || w.logIn(server, w.publicKey("signing"), "me@git.test") != "" {
		t.Error("the login key alone is to log in")
	}
}

func TestTheRealAgentsConstraintsHold(t *testing.T) {
	w := newWorld(t)
	w.environ = append(w.environ, "SSH_AUTH_SOCK="+w.startRealAgent("agent"))
	first, second := newSigner(t), newSigner(t)
	w.write(".ssh/known_hosts", "first.test "+keyText(first.PublicKey())+"second.test "+keyText(second.PublicKey()))
	// The key's file stays, and must not be used to get round the constraint.
	w.outside(keygen + ".ssh/id_ed25519; ssh-add -q -H .ssh/known_hosts -h first.test .ssh/id_ed25519")
	w.setNet(policy.Net{Hosts: entries("first.test:22", "second.test:22")})
	w.serve()
	key := w.publicKey(".ssh/id_ed25519")
	if w.logIn(first, key, "me@first.test") != "me" || w.logIn(second, key, "me@second.test") != "" {
		t.Error("the key is for first.test alone")
	}
}

func bindRequest(t *testing.T, claimed ssh.PublicKey, signer ssh.Signer, session string, forwarded bool) []byte {
	signature, err := signer.Sign(rand.Reader, []byte(session))
	must(t, err)
	return ssh.Marshal(struct {
		HostKey, Session, Signature []byte
		Forwarded                   bool
	}{claimed.Marshal(), []byte(session), ssh.Marshal(signature), forwarded})
}

func TestLoginMustMatchItsBinding(t *testing.T) {
	w := newWorld(t)
	w.outside(keygen + ".ssh/id_ed25519")
	key, server, other := w.publicKey(".ssh/id_ed25519"), newSigner(t), newSigner(t)
	w.write(".ssh/known_hosts", "git.test "+keyText(server.PublicKey()))
	w.setNet(policy.Net{Hosts: entries("git.test:22")})
	w.serve()
	bind := func(signer ssh.Signer, session string, forwarded bool) []byte {
		return bindRequest(t, server.PublicKey(), signer, session, forwarded)
	}
	good := bind(server, "one", false)
	for name, c := range map[string]struct {
		bindings [][]byte
		session  string
		hostKey  ssh.Signer // that the login names
		told     string
	}{
		"bound":            {[][]byte{good}, "one", server, "allowed"},
		"not bound":        {nil, "one", server, "use the ssh of OpenSSH 8.9"},
		"wrong signature":  {[][]byte{bind(other, "one", false)}, "one", server, "the server's signature is wrong"},
		"cut short":        {[][]byte{good[:40]}, "one", server, "malformed"},
		"another session":  {[][]byte{good}, "two", server, "not for the session"},
		"another host key": {[][]byte{good}, "one", other, "not for the session"},
		"bound twice":      {[][]byte{good, bind(server, "two", false)}, "two", server, "bound already"},
		"forwarded":        {[][]byte{bind(server, "one", true), good}, "one", server, "denied ssh-sign a signature: it cannot be forwarded"},
	} {
		client := agent.NewClient(w.dial())
		for _, contents := range c.bindings {
			_, _ = client.Extension(bindExtension, contents)
		}
		data := ssh.Marshal(login{
			Session: []byte(c.session), Type: 50, User: "me", Service: "ssh-connection", Method: "publickey-hostbound-v00@openssh.com",
			Signed: true, Algorithm: key.Type(), Key: key.Marshal(), Rest: ssh.Marshal(struct{ Key []byte }{c.hostKey.PublicKey().Marshal()}),
		})
		signature, err := client.Sign(key, data)
		if signed := err == nil && key.Verify(data, signature) == nil; signed != (c.told == "allowed") {
			t.Errorf("%s: %v", name, err)
		}
		w.wantTold(c.told)
	}
}

func TestLimits(t *testing.T) {
	w := newWorld(t)
	w.outside(keygen + ".ssh/id_ed25519")
	w.serve()
	wantClosed := func(conn io.Reader, told string) {
		t.Helper()
		if _, err := conn.Read(make([]byte, 1)); err != io.EOF {
			t.Errorf("the connection was not closed: %v", err)
		}
		w.wantTold(told)
	}
	large := w.dial()
	must(t, binary.Write(large, binary.BigEndian, uint32(maxMessage+1)))
	wantClosed(large, "1 to 262144 bytes")
	for range maxConnections {
		_, err := agent.NewClient(w.dial()).List()
		must(t, err)
	}
	wantClosed(w.dial(), "limit of 128 connections")
}

func TestSettingsReachSSHWithoutTheirSecrets(t *testing.T) {
	w := newWorld(t)
	server := newSigner(t)
	w.write(".ssh/config", `# hunter2
Include config.d/*
Match exec "unlock hunter2"
  User wrong
Host work
  Include in-block
  Port=2222 # hunter2
  SetEnv TOKEN=hunter2
  ProxyCommand sshpass -p hunter2 ssh jump nc %h %p
Host *
  IdentityAgent none
  ControlMaster auto
  ControlPath ~/.ssh/%C
  ForwardAgent yes
  UseKeychain yes
`)
	w.write(".ssh/config.d/a", "Host work\n  HostName git.test\n  IdentityFile \"~/.ssh/my keys/work.pem\"\n  IdentitiesOnly yes\n  UserKnownHostsFile ~/.ssh/work_hosts\n")
	w.write(".ssh/in-block", "User me\nHost other\n  User wrong\n")
	w.write(".ssh/work_hosts", "[git.test]:2222 "+keyText(server.PublicKey()))
	w.write("etc/ssh_config", "ConnectTimeout 77\n")
	w.outside("mkdir '.ssh/my keys'; " + keygen + "key; mv key '.ssh/my keys/work.pem'")
	w.setNet(policy.Net{Hosts: entries("git.test:2222")})
	w.serve()

	effective, _ := w.inside("ssh -G work")
	for _, want := range []string{"user me", "hostname git.test", "port 2222", "identitiesonly yes", "connecttimeout 77", "controlmaster false", "forwardagent no"} {
		if !strings.Contains(effective, "\n"+want+"\n") {
			t.Errorf("no %q in:\n%s", want, effective)
		}
	}
	if other, _ := w.inside("ssh -G other"); strings.Contains(other, "user wrong") {
		t.Error("an Include applies outside its block")
	}
	if user := w.logIn(server, w.publicKey("key"), "work"); user != "me" {
		t.Errorf("the server let %q in", user)
	}
	w.wantTold("allowed ssh-login me@git.test:2222")
	installed := w.outside("cat run*/config* run*/known_hosts run*/key* run*/bin/*")
	if strings.Contains(installed, "hunter2") || strings.Contains(installed, "PRIVATE") || !strings.Contains(installed, keyText(server.PublicKey())) {
		t.Errorf("the sandbox is given:\n%s", installed)
	}
}
