package sockets

import (
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox/seccomp"
)

// socketNames are a socket's addresses as the sandbox knows them. One that is nil is as the kernel has it.
type socketNames struct {
	local, peer []byte
	listens     bool
	// client and server are the processes at the ends of a Unix stream that has connected. A server of the host's is 0.
	client, server int
}

// getName answers getsockname and getpeername for a stream.
func (s *Supervisor) getName(c call, inode uint64) {
	names, known := s.names.get(inode)
	name := names.local
	if c.Operation == seccomp.GetPeerName {
		name = names.peer
	} else if !known && inode != 0 { // accept, and not the supervisor, has made it
		if name = s.servers.acceptedName(inode); name == nil {
			name = s.acceptedUnixName(inode)
		}
	}
	if name == nil {
		c.Continue()
	} else {
		c.Return(c.writeAddress(name, c.Address(1), c.Address(2)))
	}
}

// getPeerCredentials answers SO_PEERCRED. The kernel would name the keeper, which has made the connect or the listen.
func (s *Supervisor) getPeerCredentials(c call, inode uint64) {
	names, known := s.names.get(inode)
	pid := names.server
	if !known && inode != 0 { // accept has made it
		peer, _ := s.names.get(findUnixPeer(inode))
		pid = peer.client
	}
	room, err := c.readInt(c.Address(4))
	if pid == 0 || err != nil || room < unix.SizeofUcred {
		c.Continue()
		return
	}
	c.Return(c.writeAddress(slices.Concat(intBytes(pid), intBytes(os.Geteuid()), intBytes(os.Getegid())), c.Address(3), c.Address(4)))
}

// boundedMap forgets the entries that have gone unused the longest, for the supervisor is not told when a stream closes.
type boundedMap[K comparable, V any] struct {
	mu            sync.Mutex
	recent, older map[K]V
}

func (m *boundedMap[K, V]) set(key K, value V) {
	const limit = 1 << 15
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.recent == nil || len(m.recent) >= limit {
		m.older, m.recent = m.recent, map[K]V{}
	}
	m.recent[key] = value
}

func (m *boundedMap[K, V]) get(key K) (V, bool) {
	m.mu.Lock()
	value, recent := m.recent[key]
	old, older := m.older[key]
	m.mu.Unlock()
	if !recent && older {
		m.set(key, old)
		return old, true
	}
	return value, recent
}

func (m *boundedMap[K, V]) empty() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.recent == nil
}
