package sockets

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// askDiag asks sock_diag(7) about one socket. It returns nil if there is none such.
func askDiag(request []byte) ([]byte, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	message := append(make([]byte, unix.NLMSG_HDRLEN), request...)
	binary.NativeEndian.PutUint32(message, uint32(len(message)))
	binary.NativeEndian.PutUint16(message[4:], unix.SOCK_DIAG_BY_FAMILY)
	binary.NativeEndian.PutUint16(message[6:], unix.NLM_F_REQUEST)
	if _, err := unix.Write(fd, message); err != nil {
		return nil, err
	}
	reply := make([]byte, 256) // the kernel answers within the write, and the rest is not needed
	size, err := unix.Read(fd, reply)
	if err != nil || size < unix.NLMSG_HDRLEN || binary.NativeEndian.Uint16(reply[4:]) != unix.SOCK_DIAG_BY_FAMILY {
		return nil, err
	}
	return reply[unix.NLMSG_HDRLEN:size], nil
}

const noCookie = ^uint64(0)

// tcpSocket is what the kernel says of one. The inode is 0 until it is accepted, and after it is closed.
type tcpSocket struct {
	domain, state int
	inode         uint64
}

// findTCP returns the socket that takes what peer sends to local over the loopback device. With no
// connection between them it is the listener, and with no listener it is the zero value.
func findTCP(local, peer netip.AddrPort) (tcpSocket, error) {
	const loopbackIndex, replySize = 1, 72 // inet_diag_msg
	request := make([]byte, 56)            // inet_diag_req_v2
	request[0], request[1] = byte(domainOf(local.Addr())), unix.IPPROTO_TCP
	binary.BigEndian.PutUint16(request[8:], local.Port())
	binary.BigEndian.PutUint16(request[10:], peer.Port())
	copy(request[12:], local.Addr().AsSlice())
	copy(request[28:], peer.Addr().AsSlice())
	binary.NativeEndian.PutUint32(request[44:], loopbackIndex)
	binary.NativeEndian.PutUint64(request[48:], noCookie)
	reply, err := askDiag(request)
	if len(reply) < replySize {
		return tcpSocket{}, err
	}
	return tcpSocket{int(reply[0]), int(reply[1]), uint64(binary.NativeEndian.Uint32(reply[68:]))}, nil
}

// findSocketFile returns what identifies the file that a Unix socket, or the listener that it came from, is bound to, or "".
func findSocketFile(inode uint64) string {
	const showFile, fileAttribute, fileSize = 2, 1, 8 // UDIAG_SHOW_VFS, UNIX_DIAG_VFS, unix_diag_vfs
	return string(askAboutUnix(inode, showFile, fileAttribute, fileSize))
}

// findUnixPeer returns the inode of the other end of a Unix stream, or 0 if that has closed.
func findUnixPeer(inode uint64) uint64 {
	const showPeer, peerAttribute, peerSize = 4, 2, 4 // UDIAG_SHOW_PEER, UNIX_DIAG_PEER
	if peer := askAboutUnix(inode, showPeer, peerAttribute, peerSize); peer != nil {
		return uint64(binary.NativeEndian.Uint32(peer))
	}
	return 0
}

// askAboutUnix returns one attribute of a Unix socket, or nil.
func askAboutUnix(inode uint64, show uint32, attribute uint16, size int) []byte {
	const replySize = 16        // unix_diag_msg
	request := make([]byte, 24) // unix_diag_req
	request[0] = unix.AF_UNIX
	binary.NativeEndian.PutUint32(request[8:], uint32(inode))
	binary.NativeEndian.PutUint32(request[12:], show)
	binary.NativeEndian.PutUint64(request[16:], noCookie)
	reply, _ := askDiag(request) // the program is then left with the kernel's answer
	if len(reply) < replySize+unix.SizeofRtAttr+size || binary.NativeEndian.Uint16(reply[replySize+2:]) != attribute {
		return nil
	}
	return reply[replySize+unix.SizeofRtAttr:][:size]
}
