package sockets

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/tree"
)

// A unixName is a path, or an abstract name if it starts with a zero byte.
type unixName string

func parseUnix(address []byte) (unixName, error) {
	name := address[2:]
	switch {
	case familyOf(address) != unix.AF_UNIX || len(name) == 0 || len(address) > unix.SizeofSockaddrUnix:
		return "", unix.EINVAL
	case name[0] != 0:
		name, _, _ = bytes.Cut(name, []byte{0})
	}
	return unixName(name), nil
}

// parseUnixToBind makes up an abstract name for an address that has none, as the kernel does.
func parseUnixToBind(address []byte) (unixName, error) {
	if len(address) == 2 && familyOf(address) == unix.AF_UNIX {
		return unixName(fmt.Sprintf("\x00%05x", rand.N(1<<20))), nil //nolint:gosec // it need not be secret
	}
	return parseUnix(address)
}

func (n unixName) isAbstract() bool { return n[0] == 0 }

func (n unixName) address() []byte {
	if n.isAbstract() {
		return withFamily(unix.AF_UNIX, []byte(n)...)
	}
	return withFamily(unix.AF_UNIX, []byte(n+"\x00")...)
}

func descriptorPath(fd int) unixName { return unixName(tree.PathOfHandle(fd)) }

// setUpUnix makes a bind, a connect or a listen on a Unix stream or sequenced-packet socket.
func (s *Supervisor) setUpUnix(c call, socket *heldSocket, address []byte) error {
	names, _ := s.names.get(socket.inode)
	var err error
	switch c.Operation {
	case seccomp.Bind:
		names.local, err = s.bindUnix(c, socket, address)
	case seccomp.Connect:
		return s.connectUnix(c, socket, address, names)
	default:
		if names.local == nil { // with SO_PASSCRED, a failed connect leaves it an abstract name of the host's
			return unix.EINVAL
		}
		if socket.file != "" {
			s.listeners.set(socket.file, c.Process(c.PID).PID)
		}
		names.listens, err = true, unix.Listen(socket.fd, c.Int(1))
	}
	if err == nil {
		s.names.set(socket.inode, names)
	}
	return err
}

func (s *Supervisor) bindUnix(c call, socket *heldSocket, address []byte) (local []byte, err error) {
	name, err := parseUnixToBind(address)
	if err != nil {
		return nil, err
	}
	if !name.isAbstract() {
		err = c.BindPath(c.Request, socket.fd, string(name))
	} else if err = s.abstract.bind(socket, name); errors.Is(err, unix.EADDRINUSE) {
		c.MayBlock()
		s.held.sweep() // the name's owner may have been closed before it listened
		err = s.abstract.bind(socket, name)
	}
	if err != nil {
		return nil, err
	}
	if file := findSocketFile(socket.inode); file != "" {
		s.unixNames.set(file, name.address())
	}
	if file, err := s.openUnix(c, socket.kind, name); err == nil { // or else it has been removed already
		socket.file, _ = fileKey(file)
		_ = unix.Close(file)
	}
	return name.address(), nil
}

// openUnix returns an O_PATH descriptor of the stream that has a name.
func (s *Supervisor) openUnix(c call, kind int, name unixName) (int, error) {
	if name.isAbstract() {
		return s.abstract.open(kind, name)
	}
	return c.OpenSocketPath(c.Request, string(name))
}

func (s *Supervisor) connectUnix(c call, socket *heldSocket, address []byte, before socketNames) error {
	name, err := parseUnix(address)
	if err != nil {
		return err
	}
	target, err := s.openUnix(c, socket.kind, name)
	if err != nil {
		return err
	}
	defer unix.Close(target)
	if isBlocking(socket.fd) {
		c.MayBlock()
	}
	names := socketNames{local: before.local, peer: name.address(), client: c.Process(c.PID).PID}
	if key, err := fileKey(target); err == nil {
		names.server, _ = s.listeners.get(key)
	}
	s.names.set(socket.inode, names) // the server may ask for the client before connect returns
	if err = connect(socket.fd, descriptorPath(target).address()); err != nil {
		s.names.set(socket.inode, before)
	}
	return err
}

// acceptedUnixName returns the address of the listener that a socket was accepted from, or nil.
func (s *Supervisor) acceptedUnixName(inode uint64) []byte {
	if s.unixNames.empty() {
		return nil
	}
	name, _ := s.unixNames.get(findSocketFile(inode))
	return name
}

// abstractNames keeps the sandbox's abstract names as files in a directory that only the user
// can enter. The kernel's abstract names are shared by all of the host's programs, and open to them.
type abstractNames struct {
	path string

	mu  sync.Mutex
	dir *os.File // nil until a name is bound
}

// fileFor returns a path that is short enough for an address. Each kind of socket has names of its own.
func (a *abstractNames) fileFor(kind int, name unixName) unixName {
	return unixName(fmt.Sprintf("%s/%d-%x", descriptorPath(int(a.dir.Fd())), kind, sha256.Sum256([]byte(name))))
}

func (a *abstractNames) bind(socket *heldSocket, name unixName) (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.dir == nil {
		if err := errors.Join(os.RemoveAll(a.path), os.Mkdir(a.path, 0o700)); err != nil {
			return err
		}
		if a.dir, err = os.Open(a.path); err != nil {
			return err
		}
	}
	file := a.fileFor(socket.kind, name)
	if isAbandoned(file) {
		_ = unix.Unlink(string(file)) // bind reports the failure
	}
	return bind(socket.fd, file.address())
}

// isAbandoned reports whether the stream that was bound to a file has closed. One
// that is open refuses a datagram socket with another error, and does not notice.
func isAbandoned(file unixName) bool {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return errors.Is(connect(fd, file.address()), unix.ECONNREFUSED)
}

// open returns an O_PATH descriptor of the socket that has a name.
func (a *abstractNames) open(kind int, name unixName) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.dir == nil {
		return -1, unix.ECONNREFUSED
	}
	fd, err := unix.Open(string(a.fileFor(kind, name)), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		err = unix.ECONNREFUSED
	}
	return fd, err
}

func (a *abstractNames) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.dir != nil {
		_ = a.dir.Close()
		_ = os.RemoveAll(a.path) // the next keeper tries again
		a.dir = nil
	}
}
