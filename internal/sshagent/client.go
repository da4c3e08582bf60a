package sshagent

import (
	"errors"
	"fmt"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/text"
)

// longestQuoted is how much of a name that a client chose goes into the log.
const longestQuoted = 64

// client is one connection from the sandbox.
type client struct {
	agent   *Agent
	pid     int
	process string
	keys    *keys    // nil until they are needed
	bound   *binding // nil until ssh binds the connection
}

func (c *client) openKeys() *keys {
	if c.keys == nil {
		c.keys = openKeys(c.agent.settings)
	}
	return c.keys
}

func (c *client) close() {
	if c.keys != nil {
		c.keys.close()
	}
}

func (c *client) record(op, target, verdict, reason string) {
	c.agent.config.Record(audit.Event{PID: c.pid, Process: c.process, Kind: audit.Network, Op: op, Target: target, Verdict: verdict, Rule: reason})
}

// refuse reports a refusal, and returns the reply to it.
func (c *client) refuse(op, target string, cause error) []byte {
	c.record(op, target, audit.Denied, cause.Error())
	notice := fmt.Sprintf("the ssh agent refused %s: %v", target, cause)
	if fix := hint.Of(cause); fix != "" {
		notice += " (" + fix + ")"
	}
	c.agent.config.Notify(notice)
	return []byte{typeFailure}
}

func (c *client) answer(request []byte) (reply []byte) {
	if _, granted := c.agent.config.Net(); !granted {
		return c.refuse(OpRequest, "a request", hint.Wrap(errors.New("the policy no longer grants it"), "`escrow reload --use-cred ssh`"))
	}
	switch request[0] {
	case typeList:
		return c.list()
	case typeSign:
		return c.sign(request)
	case typeExtension:
		return c.extend(request)
	}
	return c.refuse(OpRequest, describeRequest(request[0]), hint.Wrap(errors.New("it only lists keys and signs"), "run ssh-add outside the sandbox"))
}

func describeRequest(messageType byte) string {
	switch messageType {
	case 17, 20, 25, 26:
		return "adding a key"
	case 9, 18, 19, 21:
		return "removing keys"
	case 22, 23:
		return "locking or unlocking"
	}
	return fmt.Sprintf("a request of type %d", messageType)
}

func (c *client) list() []byte {
	var reply listReply
	for _, key := range c.openKeys().list() {
		reply.Count++
		reply.Keys = append(reply.Keys, ssh.Marshal(listedKey{key.Blob, key.Comment})...)
	}
	return ssh.Marshal(reply)
}

func (c *client) extend(message []byte) []byte {
	const target = "a session's binding"
	var request extensionRequest
	if ssh.Unmarshal(message, &request) != nil {
		return c.refuse(OpRequest, "an extension", errMalformed)
	}
	if request.Name != bindExtension {
		return c.refuse(OpRequest, fmt.Sprintf("the extension %q", text.Shorten(request.Name, longestQuoted)), errors.New("it only lists keys and signs"))
	}
	if c.bound != nil && c.bound.forwarded {
		return c.refuse(OpRequest, target, errForwarded)
	}
	if c.bound != nil {
		return c.refuse(OpRequest, target, errors.New("the connection is bound already"))
	}
	bound, err := parseBinding(request.Contents)
	if err != nil {
		return c.refuse(OpRequest, target, err)
	}
	c.bound = bound
	c.openKeys().bind(request.Contents)
	return []byte{typeSuccess}
}

var errForwarded = errors.New("it cannot be forwarded to a server")

func (c *client) sign(message []byte) []byte {
	var request signRequest
	if ssh.Unmarshal(message, &request) != nil {
		return c.refuse(OpSign, "a signature", errMalformed)
	}
	key, err := ssh.ParsePublicKey(request.Key)
	if err != nil {
		return c.refuse(OpSign, "a signature", errors.New("its key cannot be parsed"))
	}
	op, target, rule, err := c.judge(request)
	if err != nil {
		return c.refuse(op, target, err)
	}
	signature, err := c.openKeys().sign(key, request.Data, agent.SignatureFlags(request.Flags))
	if err != nil {
		return c.refuse(op, target, err)
	}
	c.record(op, target, audit.Allowed, rule+", with the key "+ssh.FingerprintSHA256(key))
	return ssh.Marshal(signReply{ssh.Marshal(signature)})
}

// judge says what a client wants signed, and either the rule that allows it or why it is refused.
func (c *client) judge(request signRequest) (op, target, rule string, _ error) {
	if c.bound != nil && c.bound.forwarded {
		return OpSign, "a signature", "", errForwarded
	}
	if l, ok := parseLogin(request.Data); ok {
		target, rule, err := c.judgeLogin(l, request.Key)
		return OpLogin, target, rule, err
	}
	namespace, ok := parseSSHSIG(request.Data)
	if ok && namespace == "git" {
		return OpSign, "a signature for git", "use-credentials:ssh", nil
	}
	target = "a signature of unknown data"
	if ok {
		target = fmt.Sprintf("a signature for %q", text.Shorten(namespace, longestQuoted))
	}
	return OpSign, target, "", hint.Wrap(errors.New("it signs only for git and for logins"), "sign this outside the sandbox")
}

func (c *client) judgeLogin(l login, key []byte) (target, rule string, _ error) {
	user := text.Shorten(l.User, longestQuoted)
	target = "a login as " + user
	if c.bound == nil {
		return target, "", hint.Wrap(errors.New("the client did not say which server it is for"), "use the ssh of OpenSSH 8.9 or later")
	}
	if !l.isFor(c.bound, key) {
		return target, "", errors.New("it is not for the session that the connection is bound to")
	}
	net, _ := c.agent.config.Net()
	server, rule, err := allowedServer(c.bound.hostKey, c.agent.settings.knownHosts, net, c.agent.connected.latestFirst())
	if server != "" {
		target = user + "@" + server
	}
	return target, rule, err
}
