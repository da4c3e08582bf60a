package egress

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// From RFC 1928 and RFC 1929.
const (
	socksVersion, socksLoginVersion = 5, 1
	socksNoLogin, socksLogin        = 0, 2
	socksConnect                    = 1
	socksIPv4, socksName, socksIPv6 = 1, 3, 4
	longestSocksField               = 255
)

var (
	errNotSOCKS   = errors.New("the proxy did not answer in SOCKS5")
	errSOCKSLogin = errors.New("the proxy wants a valid user and password")
)

// connectBySOCKS leaves a name for the proxy to resolve, as an HTTP proxy does.
func (p proxy) connectBySOCKS(conn io.ReadWriter, to target) error {
	if err := p.logInBySOCKS(conn); err != nil {
		return err
	}
	request := []byte{socksVersion, socksConnect, 0}
	switch {
	case to.host.Name != "":
		request = slices.Concat(request, []byte{socksName}, socksField(to.host.Name))
	case to.host.Addr.Is4():
		request = slices.Concat(request, []byte{socksIPv4}, to.host.Addr.AsSlice())
	default:
		request = slices.Concat(request, []byte{socksIPv6}, to.host.Addr.AsSlice())
	}
	// The reply ends in an address, whose type and first byte say how much more there is.
	reply, err := exchange(conn, binary.BigEndian.AppendUint16(request, to.port), 5)
	if err != nil || reply[0] != socksVersion {
		return errNotSOCKS
	} else if reply[1] != 0 {
		return fmt.Errorf("the proxy made no connection (SOCKS reply %d)", reply[1])
	}
	const portSize = 2
	rest, known := map[byte]int64{socksIPv4: 3, socksIPv6: 15, socksName: int64(reply[4])}[reply[3]]
	if _, err := io.CopyN(io.Discard, conn, rest+portSize); err != nil || !known {
		return errNotSOCKS
	}
	return nil
}

func (p proxy) logInBySOCKS(conn io.ReadWriter) error {
	methods := []byte{socksNoLogin}
	if p.user != "" {
		methods = append(methods, socksLogin)
	}
	reply, err := exchange(conn, append([]byte{socksVersion}, socksField(string(methods))...), 2)
	switch {
	case err != nil || reply[0] != socksVersion:
		return errNotSOCKS
	case !slices.Contains(methods, reply[1]):
		return errSOCKSLogin
	case reply[1] == socksLogin:
		reply, err = exchange(conn, slices.Concat([]byte{socksLoginVersion}, socksField(p.user), socksField(p.password)), 2)
		if err != nil || reply[1] != 0 {
			return errSOCKSLogin
		}
	}
	return nil
}

func socksField(value string) []byte { return append([]byte{byte(len(value))}, value...) }

func exchange(conn io.ReadWriter, message []byte, replySize int) (reply []byte, err error) {
	if _, err = conn.Write(message); err == nil {
		reply = make([]byte, replySize)
		_, err = io.ReadFull(conn, reply)
	}
	return reply, err
}
