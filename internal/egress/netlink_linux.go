package egress

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"
)

// loopbackIndex is the same in every network namespace.
const loopbackIndex = 1

// netlink is a netlink socket for one request at a time. The kernel answers
// within the send, so nothing here blocks.
type netlink int

func openNetlink(protocol int) (netlink, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	return netlink(fd), err
}

func (n netlink) close() {
	if n >= 0 {
		unix.Close(int(n))
	}
}

// request sends one message and reads one: data, an acknowledgement or an error.
func (n netlink) request(kind, flags uint16, parts ...[]byte) error {
	message := make([]byte, unix.NLMSG_HDRLEN, 128)
	for _, part := range parts {
		message = append(message, part...)
	}
	binary.NativeEndian.PutUint32(message, uint32(len(message)))
	binary.NativeEndian.PutUint16(message[4:], kind)
	binary.NativeEndian.PutUint16(message[6:], flags|unix.NLM_F_REQUEST)
	if _, err := unix.Write(int(n), message); err != nil {
		return err
	}
	var reply [unix.NLMSG_HDRLEN + 4]byte // the rest is not needed
	if _, err := unix.Read(int(n), reply[:]); err != nil {
		return err
	}
	replyKind := binary.NativeEndian.Uint16(reply[4:])
	errno := -int32(binary.NativeEndian.Uint32(reply[unix.NLMSG_HDRLEN:]))
	if replyKind == unix.NLMSG_ERROR && errno != 0 {
		return unix.Errno(errno)
	}
	return nil
}

func (n netlink) create(kind uint16, parts ...[]byte) error {
	return n.request(kind, unix.NLM_F_ACK|unix.NLM_F_CREATE, parts...)
}

func attribute(kind uint16, value []byte) []byte {
	out := binary.NativeEndian.AppendUint16(nil, uint16(unix.SizeofRtAttr+len(value)))
	out = append(binary.NativeEndian.AppendUint16(out, kind), value...)
	return append(out, make([]byte, -len(out)&3)...)
}

func nativeUint32(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }

func family(addr netip.Addr) byte {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func (n netlink) raiseLoopback() error {
	// struct ifinfomsg: family and type, index, flags, which flags to change.
	return n.request(unix.RTM_NEWLINK, unix.NLM_F_ACK, nativeUint32(0), nativeUint32(loopbackIndex), nativeUint32(unix.IFF_UP), nativeUint32(unix.IFF_UP))
}

// addAddress makes the whole prefix local, because the interface is loopback.
func (n netlink) addAddress(prefix netip.Prefix) error {
	header := []byte{family(prefix.Addr()), byte(prefix.Bits()), 0, unix.RT_SCOPE_UNIVERSE}
	return n.create(unix.RTM_NEWADDR, header, nativeUint32(loopbackIndex), attribute(unix.IFA_LOCAL, prefix.Addr().AsSlice()))
}

func (n netlink) addLocalRoute(addr netip.Addr) error {
	header := []byte{family(addr), byte(addr.BitLen()), 0, 0, unix.RT_TABLE_LOCAL, unix.RTPROT_STATIC, unix.RT_SCOPE_HOST, unix.RTN_LOCAL}
	return n.create(unix.RTM_NEWROUTE, header, nativeUint32(0), attribute(unix.RTA_DST, addr.AsSlice()), attribute(unix.RTA_OIF, nativeUint32(loopbackIndex)))
}

// confineUDP makes UDP to anything but the given loopback prefixes
// unreachable. Without it, a datagram to a synthetic address would vanish and
// its sender wait for an answer.
func (n netlink) confineUDP(own ...netip.Prefix) error {
	rule := func(priority uint32, action, dstBits byte) []byte {
		header := []byte{family(own[0].Addr()), dstBits, 0, 0, unix.RT_TABLE_LOCAL, 0, 0, action, 0, 0, 0, 0}
		return append(header, attribute(unix.FRA_PRIORITY, nativeUint32(priority))...)
	}
	for _, prefix := range own {
		if err := n.create(unix.RTM_NEWRULE, rule(1, unix.FR_ACT_TO_TBL, byte(prefix.Bits())), attribute(unix.FRA_DST, prefix.Addr().AsSlice())); err != nil {
			return err
		}
	}
	if err := errors.Join(
		n.create(unix.RTM_NEWRULE, rule(2, unix.FR_ACT_UNREACHABLE, 0), attribute(unix.FRA_IP_PROTO, []byte{unix.IPPROTO_UDP})),
		n.create(unix.RTM_NEWRULE, rule(3, unix.FR_ACT_TO_TBL, 0)),
	); err != nil {
		return err
	}
	// The kernel's own rule for the local table would match before these. Delete it now that rule 3 replaces it.
	return n.request(unix.RTM_DELRULE, unix.NLM_F_ACK, rule(0, unix.FR_ACT_TO_TBL, 0))
}

// listening asks sock_diag(7) whether a connection to addr would find a
// listener. A kernel without it answers no.
func (n netlink) listening(addr netip.AddrPort) bool {
	// struct inet_diag_req_v2, for a peer that cannot exist: the lookup falls through to listeners.
	request := make([]byte, 56)
	request[0], request[1] = family(addr.Addr()), unix.IPPROTO_TCP
	binary.BigEndian.PutUint16(request[8:], addr.Port())
	copy(request[12:], addr.Addr().AsSlice())
	const noCookie = ^uint64(0)
	binary.NativeEndian.PutUint64(request[48:], noCookie)
	return n.request(unix.SOCK_DIAG_BY_FAMILY, 0, request) == nil
}
