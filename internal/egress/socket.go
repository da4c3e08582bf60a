package egress

import (
	"errors"
	"io"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// socket is a TCP connection: a *net.TCPConn outside, an *os.File inside.
type socket interface {
	io.ReadWriteCloser
	syscall.Conn
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// withFD runs f on the descriptor, unless it is closed.
func withFD(conn syscall.Conn, f func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	if err := raw.Control(func(fd uintptr) { result = f(int(fd)) }); err != nil {
		return err
	}
	return result
}

// reset closes a connection so that its peer sees a failure, not an end.
func reset(conn socket) {
	_ = withFD(conn, func(fd int) error { // it fails only if already closed
		return syscall.SetsockoptLinger(fd, syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1})
	})
	conn.Close()
}

func closeWrite(conn socket) error {
	return withFD(conn, func(fd int) error { return syscall.Shutdown(fd, syscall.SHUT_WR) })
}

// writeError is a failure of the side that was being written to.
type writeError struct{ error }

// pollReadable reports whether data, a connection, an end or an error waits on fd.
func pollReadable(fd int) bool {
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	return ready > 0 || errors.Is(err, unix.EINTR)
}

func readable(conn syscall.Conn) (waiting bool) {
	_ = withFD(conn, func(fd int) error { // nothing waits on what is closed
		waiting = pollReadable(fd)
		return nil
	})
	return waiting
}
