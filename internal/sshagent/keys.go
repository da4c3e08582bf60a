package sshagent

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/escrow/escrow/internal/hint"
)

// keys are the user's keys, for one client. Each client has connections of its own to the real
// agents, since a binding holds for a connection.
type keys struct {
	agents      []*realAgent
	files       agent.Agent     // has the keys of the files that no real agent has
	signingOnly []ssh.PublicKey // those of files that may not log in
	problems    []string        // why an agent or a file gave no key
}

// realAgent is a connection to one of the user's agents.
type realAgent struct {
	socket string
	conn   net.Conn
	client agent.ExtendedAgent
	// held is what it listed before any binding. After one, it leaves out the keys that are not for that server.
	held []*agent.Key
}

func openKeys(s *settings) *keys {
	k := &keys{files: agent.NewKeyring()}
	for _, socket := range s.sockets {
		real, err := dialAgent(socket)
		if err != nil {
			k.problems = append(k.problems, fmt.Sprintf("the agent at %s does not answer", socket))
			continue
		}
		if k.agents = append(k.agents, real); len(real.held) == 0 {
			k.problems = append(k.problems, fmt.Sprintf("the agent at %s has no keys", socket))
		}
	}
	anyExists := false
	for i, path := range s.keyFiles {
		err := k.addFile(path, i < s.loginKeys)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		if anyExists = true; err != nil {
			k.problems = append(k.problems, fmt.Sprintf("%s %v", path, err))
		}
	}
	if !anyExists {
		k.problems = append(k.problems, "~/.ssh has no key file with a default name")
	}
	return k
}

func dialAgent(socket string) (*realAgent, error) {
	conn, err := net.DialTimeout("unix", socket, answerTimeout)
	if err != nil {
		return nil, err
	}
	// Given a Closer, the client would read all the time, and a deadline would end an idle connection.
	real := &realAgent{socket: socket, conn: conn, client: agent.NewClient(struct{ io.ReadWriter }{conn})}
	if real.held, err = real.within(answerTimeout).List(); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return real, nil
}

func (r *realAgent) within(timeout time.Duration) agent.ExtendedAgent {
	_ = r.conn.SetDeadline(time.Now().Add(timeout))
	return r.client
}

// addFile leaves a key to the real agent that has it, so that the agent's constraints on it hold.
func (k *keys) addFile(path string, mayLogIn bool) error {
	data, err := readFile(path)
	if err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	private, err := ssh.ParseRawPrivateKey(data)
	if _, isEncrypted := errors.AsType[*ssh.PassphraseMissingError](err); isEncrypted {
		return errors.New("needs a passphrase")
	}
	var signer ssh.Signer
	if err == nil {
		signer, err = ssh.NewSignerFromKey(private)
	}
	if err != nil {
		return errors.New("is not a key that can be used without an agent")
	}
	key := signer.PublicKey()
	if k.holder(key) != nil || k.inFile(key) {
		return nil
	}
	if !mayLogIn {
		k.signingOnly = append(k.signingOnly, key)
	}
	return k.files.Add(agent.AddedKey{PrivateKey: private, Comment: path})
}

func (k *keys) holder(key ssh.PublicKey) *realAgent {
	for _, real := range k.agents {
		if hasKey(real.held, key) {
			return real
		}
	}
	return nil
}

func (k *keys) inFile(key ssh.PublicKey) bool {
	listed, _ := k.files.List() // a keyring does not fail
	return hasKey(listed, key)
}

func hasKey(list []*agent.Key, key ssh.PublicKey) bool {
	blob := key.Marshal()
	return slices.ContainsFunc(list, func(listed *agent.Key) bool { return bytes.Equal(listed.Blob, blob) })
}

func (k *keys) list() (all []*agent.Key) {
	for _, real := range k.agents {
		listed, _ := real.within(answerTimeout).List() // the others' keys are still of use
		for _, key := range listed {
			if k.holder(key) == real {
				all = append(all, key)
			}
		}
	}
	inFiles, _ := k.files.List() // a keyring does not fail
	return append(all, inFiles...)
}

// bind readies the keys for a login, and passes the binding on.
func (k *keys) bind(contents []byte) {
	for _, key := range k.signingOnly {
		_ = k.files.Remove(key) // it fails only for a key that is not there
	}
	// An agent that does not know the extension has no constraints that need it.
	for _, real := range k.agents {
		_, _ = real.within(answerTimeout).Extension(bindExtension, contents)
	}
}

func (k *keys) sign(key ssh.PublicKey, data []byte, flags agent.SignatureFlags) (*ssh.Signature, error) {
	if real := k.holder(key); real != nil {
		signature, err := real.within(signTimeout).SignWithFlags(key, data, flags)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			_ = real.conn.Close() // a late answer must not pass for the next one
		}
		if err != nil {
			return nil, hint.Wrap(fmt.Errorf("your agent at %s did not sign", real.socket), "it may be locked, want a confirmation, or keep the key for other hosts")
		}
		return signature, nil
	}
	keyring, ok := k.files.(agent.ExtendedAgent)
	if !ok || !k.inFile(key) {
		return nil, hint.Wrap(fmt.Errorf("it does not have the key %s", ssh.FingerprintSHA256(key)), "add it with ssh-add outside the sandbox")
	}
	return keyring.SignWithFlags(key, data, flags)
}

func (k *keys) close() {
	for _, real := range k.agents {
		_ = real.conn.Close()
	}
}

// publicKeyOf returns the public half of a key file. An encrypted file in OpenSSH's format has that in the clear.
func publicKeyOf(path string) (key ssh.PublicKey, ok bool) {
	for _, name := range []string{path + ".pub", path} {
		data, _ := readFile(name)
		if key, _, _, _, err := ssh.ParseAuthorizedKey(data); err == nil {
			return key, true
		}
		signer, err := ssh.ParsePrivateKey(data)
		if err == nil {
			return signer.PublicKey(), true
		}
		if encrypted, ok := errors.AsType[*ssh.PassphraseMissingError](err); ok && encrypted.PublicKey != nil {
			return encrypted.PublicKey, true
		}
	}
	return nil, false
}
