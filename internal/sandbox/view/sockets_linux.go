package view

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
)

// Bind binds the keeper's descriptor of a Unix socket at a path. The kernel's own name for the socket is a temporary one,
// since the real path would be too long for an address.
func (v *View) Bind(c Caller, path Path, socket int) error {
	err := v.createAt(c, path, false, v.withMode(c, 0o777, func(dir int, name string) error {
		const longestName = 80 // beside the directory's handle
		if len(name) <= longestName {
			return unix.Bind(socket, &unix.SockaddrUnix{Name: tree.ShortPath(dir, name)})
		}
		short := tree.TemporaryName()
		if err := unix.Bind(socket, &unix.SockaddrUnix{Name: tree.ShortPath(dir, short)}); err != nil {
			return err
		}
		return unix.Renameat(dir, short, dir, name)
	}))
	if errors.Is(err, unix.EEXIST) {
		return unix.EADDRINUSE
	}
	return err
}

// OpenSocket returns a handle on a Unix socket that the sandbox made, one of escrow's own, or one that the plan grants.
func (v *View) OpenSocket(c Caller, path Path) (int, error) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	e, err := v.resolveExisting(c, path)
	if err != nil {
		return -1, err
	}
	switch kind := e.mount.kind; {
	case !e.is(unix.S_IFSOCK), e.needsCopy(): // as through an overlay, nobody listens on the host's
		err = unix.ECONNREFUSED
	case isClosed(v.show(&e)), e.held != nil:
		err = unix.EACCES
	case kind == socket, kind == staged, kind == passed && v.covers.isMade(e.path, e.st.Ino):
	case kind != ownReadOnly && kind != ownWritable, !v.grantsAny(e.path, plan.Connect):
		err = unix.EACCES
	}
	if err != nil {
		e.close()
	}
	return e.fd, err
}
