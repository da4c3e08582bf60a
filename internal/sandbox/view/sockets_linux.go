package view

import (
	"errors"
	"maps"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
)

// Bind binds the keeper's descriptor of a Unix socket at a path. The kernel's own name for the socket is a temporary one,
// since the real path would be too long for an address.
func (v *View) Bind(c Caller, path Path, socket int) error {
	defer v.lockToChange()()
	e, err := v.resolveNew(c, path, false)
	if errors.Is(err, unix.EEXIST) {
		return unix.EADDRINUSE
	} else if err != nil {
		return err
	}
	return v.create(&e, false, v.withMode(c, 0o777, func(dir int, name string) error {
		// On the host, only a socket with a name that nobody knows is sure to be this one.
		unknown := tree.TemporaryName()
		if e.mount.kind == staged && len(name) <= longestSocketName {
			unknown = name
		}
		if err := unix.Bind(socket, &unix.SockaddrUnix{Name: tree.ShortPath(dir, unknown)}); err != nil || unknown == name {
			return err
		}
		if e.mount.kind == passed {
			v.covers.noteBound(dir, unknown)
		}
		err := unix.Renameat2(dir, unknown, dir, name, unix.RENAME_NOREPLACE)
		if err != nil {
			_ = unix.Unlinkat(dir, unknown, 0)
		}
		return err
	}))
}

// longestSocketName is what an address has room for beside a directory's handle.
const longestSocketName = 80

func (c covers) noteBound(dir int, name string) {
	maps.DeleteFunc(c.bound, func(_ fileID, old int) bool { return !isLinked(old) && unix.Close(old) == nil })
	socket := entry{fd: -1}
	if socket.take(openHandle(dir, name)) == nil {
		c.bound[idOf(&socket.st)] = socket.fd
	}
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
	case kind == socket, kind == staged, kind == passed && v.covers.bound[idOf(&e.st)] != 0:
	case kind != ownReadOnly && kind != ownWritable, !v.grantsAny(e.path, plan.Connect):
		err = unix.EACCES
	}
	if err != nil {
		e.close()
	}
	return e.fd, err
}
