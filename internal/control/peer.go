package control

import (
	"errors"
	"net"
)

var (
	errOtherUser = errors.New("refused: the control socket answers only its own user")
	errSandboxed = errors.New("refused: the control socket does not answer inside a sandbox or a container")
)

func checkPeer(conn *net.UnixConn) (refusal error) {
	raw, err := conn.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { refusal = checkSocket(int(fd)) })
	}
	return errors.Join(err, refusal)
}
