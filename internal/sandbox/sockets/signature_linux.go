package sockets

import (
	"crypto/rand"
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// A signature is a key for the TCP option of RFC 2385. The kernel gives a socket that has a key only the segments
// that were signed with it. That keeps the host's programs, other users' too, from the sandbox's servers, and
// a client inside from a host's server that has just taken over the port. Other ways to pick a listener's
// peers take a capability, or a descriptor that would keep it from closing. It is nil if the kernel lacks the option.
type signature []byte

func newSignature() signature {
	key := signature(rand.Text())
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return key
	}
	defer unix.Close(fd)
	if key.require(fd, unix.AF_INET) != nil {
		return nil
	}
	return key
}

// require makes a socket sign what it sends, and drop what is not signed. Accepted sockets inherit that.
func (s signature) require(fd, domain int) error {
	if s == nil {
		return nil
	}
	return setKey(fd, domain, s)
}

func removeSignature(fd, domain int) { _ = setKey(fd, domain, nil) } // it fails if there was none

// setKey sets the key for every peer, or removes it if it is empty.
func setKey(fd, domain int, key []byte) error {
	const addressSize, keyOffset = 128, 136 // in tcp_md5sig
	everyone := []netip.Addr{netip.IPv4Unspecified()}
	if domain == unix.AF_INET6 {
		everyone = append(everyone, netip.IPv6Unspecified())
	}
	for _, peers := range everyone {
		option := make([]byte, keyOffset+unix.TCP_MD5SIG_MAXKEYLEN)
		copy(option, formatInet(netip.AddrPortFrom(peers, 0), domain))
		option[addressSize] = unix.TCP_MD5SIG_FLAG_PREFIX // and its length stays 0
		binary.NativeEndian.PutUint16(option[addressSize+2:], uint16(len(key)))
		copy(option[keyOffset:], key)
		if err := unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_MD5SIG_EXT, string(option)); err != nil {
			return err
		}
	}
	return nil
}
