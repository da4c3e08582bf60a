package sockets

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// acceptedNames finds the address that a client has asked for, given the socket that the server has accepted.
// The supervisor does not see accept. It knows both ends of each connection, and asks the kernel for the inode.
type acceptedNames struct {
	expected  []expectedSocket // oldest first
	survivors int              // how many were left when all were last looked for
	found     boundedMap[uint64, []byte]
}

type expectedSocket struct{ local, peer, asked netip.AddrPort }

func (a *acceptedNames) expect(socket expectedSocket) {
	if a.expected = append(a.expected, socket); len(a.expected) > 2*a.survivors+64 {
		a.lookFor(0)
		a.survivors = len(a.expected)
	}
}

func (a *acceptedNames) nameOf(inode uint64) []byte {
	name, known := a.found.get(inode)
	if !known {
		a.lookFor(inode)
		name, _ = a.found.get(inode)
	}
	return name
}

// lookFor goes through the expected sockets until it comes to the one with this inode.
func (a *acceptedNames) lookFor(inode uint64) {
	done := false
	a.expected = slices.DeleteFunc(a.expected, func(e expectedSocket) bool {
		if done {
			return false
		}
		socket, err := findTCP(e.local, e.peer)
		if socket.inode != 0 && socket.state != unix.BPF_TCP_LISTEN {
			a.found.set(socket.inode, formatInet(e.asked, socket.domain))
			done = socket.inode == inode
			return true
		}
		inBacklog := socket.state == unix.BPF_TCP_SYN_RECV || socket.state == unix.BPF_TCP_ESTABLISHED || socket.state == unix.BPF_TCP_CLOSE_WAIT
		return err == nil && !inBacklog
	})
}
