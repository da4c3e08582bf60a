package sshagent

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"golang.org/x/crypto/ssh"
)

// The messages are read here and not by agent.ServeAgent. That takes 16 MiB at a time, parses a
// private key before its caller can refuse to add it, and answers some requests by itself.

// The types of message, from draft-ietf-sshm-ssh-agent.
const (
	typeFailure   = 5
	typeSuccess   = 6
	typeList      = 11
	typeSign      = 13
	typeExtension = 27
)

const bindExtension = "session-bind@openssh.com"

type (
	listReply struct {
		Count uint32 `sshtype:"12"`
		Keys  []byte `ssh:"rest"`
	}
	listedKey struct {
		Blob    []byte
		Comment string
	}
	signRequest struct {
		Key   []byte `sshtype:"13"`
		Data  []byte
		Flags uint32
	}
	signReply struct {
		Signature []byte `sshtype:"14"`
	}
	extensionRequest struct {
		Name     string `sshtype:"27"`
		Contents []byte `ssh:"rest"`
	}
)

var (
	errMessageSize = fmt.Errorf("a message to the agent has 1 to %d bytes", maxMessage)
	errMalformed   = errors.New("it is malformed")
)

func readMessage(conn io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size == 0 || size > maxMessage {
		return nil, errMessageSize
	}
	message := make([]byte, size)
	_, err := io.ReadFull(conn, message)
	return message, err
}

func writeMessage(conn io.Writer, message []byte) error {
	_, err := conn.Write(ssh.Marshal(struct{ Message []byte }{message}))
	return err
}

// A binding ties a connection to the agent to one ssh session with one server.
type binding struct {
	hostKey   ssh.PublicKey
	session   []byte
	forwarded bool
}

// parseBinding also checks the server's signature, which is what makes the host key more than a claim.
func parseBinding(contents []byte) (*binding, error) {
	var request struct {
		HostKey, Session, Signature []byte
		Forwarded                   bool
	}
	var signature ssh.Signature
	if ssh.Unmarshal(contents, &request) != nil || ssh.Unmarshal(request.Signature, &signature) != nil {
		return nil, errMalformed
	}
	hostKey, err := ssh.ParsePublicKey(request.HostKey)
	if err != nil {
		return nil, errors.New("its host key cannot be parsed")
	}
	if hostKey.Verify(request.Session, &signature) != nil {
		return nil, errors.New("the server's signature is wrong")
	}
	return &binding{hostKey, request.Session, request.Forwarded}, nil
}

// parseSSHSIG returns the namespace of what `ssh-keygen -Y sign` signs.
func parseSSHSIG(data []byte) (namespace string, ok bool) {
	var blob struct {
		Namespace, Reserved, Algorithm string
		Hash                           []byte
	}
	rest, ok := bytes.CutPrefix(data, []byte("SSHSIG"))
	if !ok || ssh.Unmarshal(rest, &blob) != nil {
		return "", false
	}
	isHash := blob.Algorithm == "sha256" && len(blob.Hash) == sha256.Size || blob.Algorithm == "sha512" && len(blob.Hash) == sha512.Size
	return blob.Namespace, isHash
}

// A login is what a client signs to authenticate itself (RFC 4252, section 7).
type login struct {
	Session               []byte
	Type                  byte
	User, Service, Method string
	Signed                bool
	Algorithm             string
	Key                   []byte
	Rest                  []byte `ssh:"rest"`
}

func parseLogin(data []byte) (l login, ok bool) {
	const typeUserAuthRequest = 50
	ok = ssh.Unmarshal(data, &l) == nil && l.Type == typeUserAuthRequest && l.Service == "ssh-connection" && l.Signed
	return l, ok
}

// isFor reports whether the login is with this key, and in the session that is bound.
func (l login) isFor(b *binding, key []byte) bool {
	if !bytes.Equal(l.Session, b.session) || !bytes.Equal(l.Key, key) {
		return false
	}
	if l.Method == "publickey-hostbound-v00@openssh.com" {
		return bytes.Equal(l.Rest, ssh.Marshal(struct{ HostKey []byte }{b.hostKey.Marshal()}))
	}
	return l.Method == "publickey" && len(l.Rest) == 0
}
