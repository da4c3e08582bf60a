package keeper

import (
	"os"
	"strings"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/egress"
	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sshagent"
	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/wire"
)

// SSHProxyCommand is the hidden command of escrow's through which ssh reaches the proxy.
const SSHProxyCommand = "ssh-proxy"

// sshCredential is the credential type that the agent stands for.
const sshCredential = "ssh"

// servedAgent is the ssh agent that the sandbox has been given, and the sandbox's name for its directory.
type servedAgent struct {
	*sshagent.Agent
	dir string
}

// openSSHAgent returns nil if rules need no agent, or the sandbox has one already.
func (k *keeper) openSSHAgent(rules *policy.Policy) (*sshagent.Agent, error) {
	if !rules.Uses(sshCredential) || k.ssh.Load() != nil {
		return nil, nil
	}
	signingKeys, loginKeys := gitrepo.SSHKeys(rules.Root, rules.Home)
	return sshagent.Open(sshagent.Config{
		Home: rules.Home, SystemDir: "/etc/ssh", Environ: os.Environ(), SigningKeys: signingKeys, LoginKeys: loginKeys,
		Net: func() (policy.Net, bool) {
			current := k.policy.Load()
			return current.Net, current.Uses(sshCredential)
		},
		Record: k.logEvent,
		// The sandbox can cause any number of refusals, and they must leave room for other notices.
		Notify: func(notice string) { k.notices.addUpTo(mostNotices/2, notice) },
	})
}

// serveSSHAgent gives the sandbox the agent that openSSHAgent returned, if it returned one.
func (k *keeper) serveSSHAgent(agent *sshagent.Agent, rules *policy.Policy) error {
	if agent == nil {
		return nil
	}
	layout := sshagent.Layout{Dir: k.own(sandbox.SSHDir), Readable: func(path string) bool {
		return rules.Decide(policy.OpRead, policy.Target{Path: policy.Resolve(path)}).Decision == policy.Allowed
	}}
	if k.copied != nil {
		layout.Dir = k.copied.shortName(layout.Dir)
		layout.ProxyCommand = text.ShellJoin(strings.ReplaceAll(k.own(sandbox.Executable), "%", "%%"), SSHProxyCommand) + " '%h' %p"
	}
	err := k.sandbox.MakeOwnDir(sandbox.SSHDir, func(dir string) error {
		if err := agent.Install(dir, layout); err != nil {
			return err
		}
		return WithShortPath(dir, sshagent.SocketName, func(path string) error {
			listener, err := listenAt(path)
			if err == nil {
				go acceptEach(listener, func(conn *wire.Conn) { go k.serveSSHClient(agent, conn) })
			}
			return err
		})
	})
	if err == nil {
		k.ssh.Store(&servedAgent{agent, layout.Dir})
	}
	return explainFull(k.dir, err)
}

func (k *keeper) serveSSHClient(agent *sshagent.Agent, conn *wire.Conn) {
	var peer sandbox.Process
	if pid := peerPID(conn); pid != 0 && pid != os.Getpid() { // or else the keeper connected for the caller
		peer = k.sandbox.Process(pid)
	}
	agent.Serve(conn.UnixConn, peer.PID, peer.Name)
}

// tellSSHAgent passes on where the sandbox has connected to. The event comes before any data flows.
func (k *keeper) tellSSHAgent(event audit.Event) {
	agent := k.ssh.Load()
	if agent == nil || event.Kind != audit.Network || event.Op != egress.OpConnect || event.Verdict != audit.Allowed {
		return
	}
	if to, err := policy.ParseDestination(event.Target); err == nil {
		agent.Connected(to)
	}
}

func (k *keeper) withSSHAgent(env []string) []string {
	if agent := k.ssh.Load(); agent != nil && k.policy.Load().Uses(sshCredential) {
		return sshagent.Environ(env, agent.dir)
	}
	return env
}
