package sockets

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// options are the values of a datagram socket's options that a Unix socket does not have. On the loopback most have
// no effect, so they are only kept for getsockopt. The exchange's lock guards them.
type options map[option][]byte

type option struct{ level, name int }

func (o options) isSet(level, name int) bool {
	return slices.ContainsFunc(o[option{level, name}], func(b byte) bool { return b != 0 })
}

// isKept reports whether an option is among a socket's options. UDP's own change what a datagram is, so they are not offered.
func (o option) isKept(domain int) bool {
	const highest = 255
	return domain != unix.AF_UNIX && o.name >= 0 && o.name <= highest &&
		(o == option{unix.SOL_SOCKET, unix.SO_REUSEPORT} || o.level == unix.IPPROTO_IP || o.level == unix.IPPROTO_IPV6 && domain == unix.AF_INET6)
}

// leavesLoopback reports whether an option lets a TCP socket send past the device that it is bound to. To join
// a multicast group sends a report, with addresses of the caller's choice, from any interface. A source route is followed by a host that forwards.
func (o option) leavesLoopback() bool {
	switch o.level {
	case unix.IPPROTO_IP:
		return o.name == unix.IP_OPTIONS || o.name >= unix.IP_ADD_MEMBERSHIP && o.name <= unix.MCAST_MSFILTER
	case unix.IPPROTO_IPV6:
		return o.name >= unix.MCAST_JOIN_GROUP && o.name <= unix.MCAST_MSFILTER ||
			slices.Contains([]int{unix.IPV6_ADD_MEMBERSHIP, unix.IPV6_RTHDR, unix.IPV6_2292PKTOPTIONS}, o.name)
	}
	return false
}

func setOption(c call, socket *datagramSocket) error {
	const longest = 512
	key, size := option{c.Int(1), c.Int(2)}, c.Int(4)
	if !key.isKept(socket.domain) {
		return unix.ENOPROTOOPT
	} else if size < 0 || size > longest {
		return unix.EINVAL
	}
	value, err := c.Bytes(3, size)
	if err != nil {
		return err
	}
	socket.exchange.mu.Lock()
	defer socket.exchange.mu.Unlock()
	if socket.options == nil {
		socket.options = options{}
	}
	socket.options[key] = value
	return nil
}

func getOption(c call, socket *datagramSocket) error {
	key := option{c.Int(1), c.Int(2)}
	if key.level != unix.SOL_SOCKET && !key.isKept(socket.domain) {
		return unix.ENOPROTOOPT
	}
	socket.exchange.mu.Lock()
	value := socket.options[key]
	socket.exchange.mu.Unlock()
	if value == nil {
		value = intBytes(key.initial(socket.domain))
	}
	room, err := c.readInt(c.Address(4))
	if err != nil {
		return err
	}
	return c.writeAddress(value[:max(min(room, len(value)), 0)], c.Address(3), c.Address(4))
}

// initial returns the value that an option has until it is set.
func (o option) initial(domain int) int {
	switch o {
	case option{unix.SOL_SOCKET, unix.SO_TYPE}:
		return unix.SOCK_DGRAM
	case option{unix.SOL_SOCKET, unix.SO_DOMAIN}:
		return domain
	case option{unix.SOL_SOCKET, unix.SO_PROTOCOL}:
		if domain != unix.AF_UNIX {
			return unix.IPPROTO_UDP
		}
	case option{unix.IPPROTO_IP, unix.IP_TTL}, option{unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS}:
		return 64
	case option{unix.IPPROTO_IP, unix.IP_MTU}, option{unix.IPPROTO_IPV6, unix.IPV6_MTU}:
		return 65535
	case option{unix.IPPROTO_IP, unix.IP_MULTICAST_TTL}, option{unix.IPPROTO_IP, unix.IP_MULTICAST_LOOP},
		option{unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS}, option{unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_LOOP}:
		return 1
	}
	return 0
}

// getInterfaceAddress makes an ioctl that reads an interface's address, which Java does to list the interfaces.
func getInterfaceAddress(c call) error {
	const nameAndAddress = unix.IFNAMSIZ + unix.SizeofSockaddrInet4
	request := uint32(c.Int(1))
	if !slices.Contains([]uint32{unix.SIOCGIFADDR, unix.SIOCGIFDSTADDR, unix.SIOCGIFBRDADDR, unix.SIOCGIFNETMASK}, request) {
		return unix.ENOTTY
	}
	var ifreq [64]byte
	if err := c.Read(c.Address(2), ifreq[:nameAndAddress]); err != nil {
		return err
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), uintptr(request), uintptr(unsafe.Pointer(&ifreq))); errno != 0 {
		return errno
	}
	return c.Write(c.Address(2), ifreq[:nameAndAddress])
}
