package control

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/app"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/session"
)

func lockSession(s *session.Session) (*os.File, error) {
	lock, err := os.OpenFile(s.Path("serve.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		return lock, nil
	}
	_ = lock.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = hint.Wrap(fmt.Errorf("session %s is being served already", s.Name), "stop that `escrow serve`, or choose another name")
	}
	return nil, err
}

type socket struct {
	*net.UnixListener
	address string
	dir     *os.File    // held open for an address that goes through it
	bound   fs.FileInfo // tells this socket from whatever takes its name
}

func bind(a *app.App, dir, name string) (*socket, error) {
	dir, err := a.Abs(dir)
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return nil, err
	}
	s := &socket{address: filepath.Join(dir, name)}
	if s.dir, err = os.Open(dir); err != nil {
		return nil, err
	}
	if err := s.listen(name); err != nil {
		_ = s.dir.Close()
		return nil, err
	}
	return s, nil
}

func (s *socket) listen(name string) (err error) {
	if longest := len(unix.RawSockaddrUnix{}.Path) - 1; len(s.address) > longest {
		// The user's other processes can reach the directory through this one's descriptor.
		alias := fmt.Sprintf("/proc/%d/fd/%d/", os.Getpid(), s.dir.Fd())
		if _, err := os.Stat(alias); err != nil || len(alias+name) > longest {
			return hint.Wrap(fmt.Errorf("%s is too long for a socket's address", s.address), "name a shorter directory with --dir")
		}
		s.address = alias + name
	}
	if err := s.removeStale(); err != nil {
		return err
	}
	if s.UnixListener, err = net.ListenUnix("unix", &net.UnixAddr{Name: s.address}); err != nil {
		return err
	}
	s.SetUnlinkOnClose(false)
	if s.bound, err = os.Lstat(s.address); err != nil {
		_ = s.Close()
		return err
	}
	// A sandbox may be able to put a link there. Where the mode cannot be set without
	// following one it stays as it is, since checkPeer is what keeps others out.
	_ = unix.Fchmodat(int(s.dir.Fd()), name, 0o600, unix.AT_SYMLINK_NOFOLLOW)
	return nil
}

// removeStale removes a socket that a killed server left, and nothing else.
func (s *socket) removeStale() error {
	found, err := os.Lstat(s.address)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if found.Mode().Type() == fs.ModeSocket {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: s.address})
		if errors.Is(err, unix.ECONNREFUSED) {
			return os.Remove(s.address)
		} else if err == nil {
			_ = conn.Close()
		}
	}
	return hint.Wrap(fmt.Errorf("%s is in use", s.address), "name another directory with --dir")
}

func (s *socket) close() {
	if found, err := os.Lstat(s.address); err == nil && os.SameFile(found, s.bound) {
		_ = os.Remove(s.address)
	}
	_ = s.Close()
	_ = s.dir.Close()
}
