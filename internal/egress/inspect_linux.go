package egress

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// ConnectingOn is Connecting for a caller that knows the socket's descriptor
// in process pid. It tells UDP from TCP, and a new connection from a program
// that calls connect again to see how the first call went.
func (r *Relay) ConnectingOn(pid, fd int, process string, to netip.AddrPort) {
	kind, inUse, err := inspectSocket(pid, fd)
	switch {
	case err == nil && kind == unix.SOCK_DGRAM:
		r.ConnectingUDP(pid, process, to)
	case err != nil || !inUse:
		r.Connecting(pid, process, to)
	}
}

// inspectSocket returns the type of another process's socket and, for TCP, whether it is connecting or connected.
func inspectSocket(pid, fd int) (kind int, inUse bool, err error) {
	process, err := unix.PidfdOpen(pid, unix.PIDFD_THREAD)
	if err != nil { // before Linux 6.9, only a thread group's leader has a pidfd
		if process, err = unix.PidfdOpen(pid, 0); err != nil {
			return 0, false, err
		}
	}
	defer unix.Close(process)
	sock, err := unix.PidfdGetfd(process, fd, 0)
	if err != nil {
		return 0, false, err
	}
	defer unix.Close(sock)
	kind, err = unix.GetsockoptInt(sock, unix.SOL_SOCKET, unix.SO_TYPE)
	if err != nil || kind != unix.SOCK_STREAM {
		return kind, false, err
	}
	info, err := unix.GetsockoptTCPInfo(sock, unix.IPPROTO_TCP, unix.TCP_INFO)
	return kind, err == nil && info.State != unix.BPF_TCP_CLOSE, err
}
