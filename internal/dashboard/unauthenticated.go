package dashboard

import (
	"net"
	"slices"
	"sync"
)

const maxUnauthenticated = 64

// unauthenticatedConns are the connections that have not shown the token. Anyone on this
// machine can open them, and must not use up the memory or the descriptors
// that a commit needs. The oldest gives way, so that idle ones lock nobody out.
type unauthenticatedConns struct {
	mutex sync.Mutex
	open  []net.Conn
}

func (u *unauthenticatedConns) add(conn net.Conn) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if len(u.open) == maxUnauthenticated {
		u.open[0].Close()
		u.open = slices.Delete(u.open, 0, 1)
	}
	u.open = append(u.open, conn)
}

func (u *unauthenticatedConns) remove(conn net.Conn) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	u.open = slices.DeleteFunc(u.open, func(other net.Conn) bool { return other == conn })
}
