package landlock

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// abstractListeners returns the inodes of the sockets that listen under an abstract name.
func abstractListeners(name []byte) (inodes []uint64) {
	const listening = "00010000"
	table, _ := os.ReadFile("/proc/net/unix")
	// A socket name with a newline can forge a line of the table. That is safe: it
	// only adds to the sockets that the caller requires to be the sandbox's.
	suffix := " " + string(bytes.ReplaceAll(name, []byte{0}, []byte("@"))) + "\n"
	for line := range strings.Lines(string(table)) {
		if head, ok := strings.CutSuffix(line, suffix); ok {
			if fields := strings.Fields(head); len(fields) == 7 && fields[3] == listening {
				inode, _ := strconv.ParseUint(fields[6], 10, 64)
				inodes = append(inodes, inode)
			}
		}
	}
	return inodes
}

// tcpListeners asks sock_diag(7) for the inodes of the sockets that could take a connection to addr.
func tcpListeners(addr netip.AddrPort) (inodes []uint64, err error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		err := dumpListeners(fd, family, addr.Port(), func(local netip.Addr, inode uint64) {
			if local == addr.Addr() || local.IsUnspecified() && (local.Is6() || addr.Addr().Is4()) {
				inodes = append(inodes, inode)
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return inodes, nil
}

func dumpListeners(fd int, family byte, port uint16, found func(local netip.Addr, inode uint64)) error {
	const requestSize, replySize = 56, 72 // inet_diag_req_v2, inet_diag_msg
	request := make([]byte, unix.NLMSG_HDRLEN+requestSize)
	binary.NativeEndian.PutUint32(request, uint32(len(request)))
	binary.NativeEndian.PutUint16(request[4:], unix.SOCK_DIAG_BY_FAMILY)
	binary.NativeEndian.PutUint16(request[6:], unix.NLM_F_REQUEST|unix.NLM_F_DUMP)
	body := request[unix.NLMSG_HDRLEN:]
	body[0], body[1] = family, unix.IPPROTO_TCP
	binary.NativeEndian.PutUint32(body[4:], 1<<unix.BPF_TCP_LISTEN)
	binary.BigEndian.PutUint16(body[8:], port)
	if _, err := unix.Write(fd, request); err != nil {
		return err
	}
	buffer := make([]byte, 32<<10)
	for {
		n, err := unix.Read(fd, buffer)
		if err != nil {
			return err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return err
		}
		for _, m := range messages {
			switch {
			case m.Header.Type == unix.NLMSG_DONE && bytes.Equal(m.Data, make([]byte, len(m.Data))):
				return nil
			case m.Header.Type != unix.SOCK_DIAG_BY_FAMILY || len(m.Data) < replySize:
				return unix.EPROTO
			case binary.BigEndian.Uint16(m.Data[4:]) != port:
			case family == unix.AF_INET:
				found(netip.AddrFrom4([4]byte(m.Data[8:])), uint64(binary.NativeEndian.Uint32(m.Data[68:])))
			default:
				found(netip.AddrFrom16([16]byte(m.Data[8:])).Unmap(), uint64(binary.NativeEndian.Uint32(m.Data[68:])))
			}
		}
	}
}
