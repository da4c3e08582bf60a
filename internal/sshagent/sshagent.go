// Package sshagent lets a sandbox use the user's ssh keys without holding them.
//
// An [Agent] speaks the ssh-agent protocol to the sandbox. It has each signature made by one of
// the user's real agents or, for a key that none of them has, with an unencrypted key file. It
// lists the keys, and signs only two things:
//
//   - a commit or a tag, which is an SSHSIG blob in the namespace "git";
//   - a login on a connection that ssh has bound to the server's host key. The host's known_hosts
//     files must give that key for a host and port that the policy allows.
//
// [Open] reads the user's settings, and [Agent.Serve] answers one client. The sandbox cannot read
// ~/.ssh/config, so [Agent.Install] writes the harmless part of it, and scripts that make ssh and
// git use that part. [Environ] points a command at them.
package sshagent

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/policy"
)

// Limits that keep a client from exhausting the keeper.
const (
	maxMessage     = 256 << 10 // as in OpenSSH's agent
	maxConnections = 128       // open at once
	maxRemembered  = 256       // destinations that the sandbox last connected to

	answerTimeout = 10 * time.Second // for a real agent to list its keys or take a binding
	signTimeout   = 2 * time.Minute  // for it to sign, which may wait for the user's touch
)

// The operations of the agent's events, which are network events.
const (
	OpSign    = "ssh-sign"  // a signature that is no login
	OpLogin   = "ssh-login" // a signature that logs in to a server
	OpRequest = "ssh-agent" // any other request, which is recorded only if it is refused
)

// IsOp reports whether an event's operation is one of the agent's.
func IsOp(op string) bool { return op == OpSign || op == OpLogin || op == OpRequest }

// Config is what Open needs.
type Config struct {
	// Home has the user's .ssh, and SystemDir is /etc/ssh.
	Home, SystemDir string
	// Environ is the host's environment.
	Environ []string
	// SigningKeys and LoginKeys are the key files that git's settings name. A signing key's file
	// is never used to log in, because a repository can name one without that being flagged as risky.
	SigningKeys, LoginKeys []string
	// Net returns the network policy that is in force, and false once the policy no longer grants the agent.
	Net func() (policy.Net, bool)
	// Record and Notify are called from many goroutines. A notice is not escaped.
	Record func(audit.Event)
	Notify func(notice string)
}

// Agent is the ssh agent of one sandbox.
type Agent struct {
	config      Config
	settings    *settings
	connected   recentDestinations
	connections atomic.Int64
}

// Open reads the user's settings. It fails if there is no key to sign with.
func Open(config Config) (*Agent, error) {
	a := &Agent{config: config, settings: readSettings(config)}
	keys := openKeys(a.settings)
	defer keys.close()
	if len(keys.list()) > 0 {
		return a, nil
	}
	fix := "add a key to your agent with `ssh-add`"
	if len(keys.agents) == 0 {
		fix = "start an agent and add a key: eval \"$(ssh-agent)\" && ssh-add"
	}
	causes := keys.problems
	if len(a.settings.sockets) == 0 {
		causes = append([]string{"SSH_AUTH_SOCK is not set"}, causes...)
	}
	return nil, hint.Wrap(fmt.Errorf("--use-cred ssh found no key to use: %s", strings.Join(causes, "; ")), "%s", fix)
}

// Connected tells the agent of a connection that the policy has allowed. A hashed known_hosts
// entry can only be tested against a name, and under a wildcard the policy has no name to give.
func (a *Agent) Connected(to policy.Destination) { a.connected.add(to) }

// Serve answers a client's requests until it leaves, and closes conn. The process is for the log.
func (a *Agent) Serve(conn net.Conn, pid int, process string) {
	defer conn.Close()
	c := &client{agent: a, pid: pid, process: process}
	defer a.connections.Add(-1)
	if a.connections.Add(1) > maxConnections {
		c.refuse(OpRequest, "a connection", fmt.Errorf("escrow's limit of %d connections to the agent", maxConnections))
		return
	}
	defer c.close()
	for {
		request, err := readMessage(conn)
		if errors.Is(err, errMessageSize) {
			c.refuse(OpRequest, "a request", err)
		}
		if err != nil || writeMessage(conn, c.answer(request)) != nil {
			return
		}
	}
}
