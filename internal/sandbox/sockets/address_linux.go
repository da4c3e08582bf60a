package sockets

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Addresses in the kernel's form, a sockaddr of any family, are byte slices here.

func isInet(domain int) bool { return domain == unix.AF_INET || domain == unix.AF_INET6 }

func familyOf(address []byte) int { return int(binary.NativeEndian.Uint16(address)) }

func withFamily(family int, rest ...byte) []byte {
	return append(binary.NativeEndian.AppendUint16(nil, uint16(family)), rest...)
}

// readAddress copies an address from the caller. It is long enough to have a family.
func (c call) readAddress(pointer uint64, size int) ([]byte, error) {
	const longest = 128
	if size < 2 || size > longest {
		return nil, unix.EINVAL
	}
	address := make([]byte, size)
	return address, c.Read(pointer, address)
}

// writeAddress gives the caller as much of an address as it has room for, and the whole length.
func (c call) writeAddress(address []byte, pointer, sizePointer uint64) error {
	room, err := c.readInt(sizePointer)
	if err != nil {
		return err
	} else if room < 0 {
		return unix.EINVAL
	}
	if err := c.Write(pointer, address[:min(room, len(address))]); err != nil {
		return err
	}
	return c.writeInt(sizePointer, len(address))
}

func (c call) readInt(pointer uint64) (int, error) {
	var raw [4]byte
	err := c.Read(pointer, raw[:])
	return int(int32(binary.NativeEndian.Uint32(raw[:]))), err
}

func (c call) writeInt(pointer uint64, value int) error { return c.Write(pointer, intBytes(value)) }

func intBytes(value int) []byte { return binary.NativeEndian.AppendUint32(nil, uint32(value)) }

// parseInet reads an address for a socket of a domain. An IPv4 address that is mapped into IPv6 comes out as IPv4.
func parseInet(address []byte, domain int) (netip.AddrPort, error) {
	const withoutScope = 24
	switch family := familyOf(address); {
	case family != domain:
		return netip.AddrPort{}, unix.EAFNOSUPPORT
	case family == unix.AF_INET && len(address) >= unix.SizeofSockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(address[4:])), binary.BigEndian.Uint16(address[2:])), nil
	case family == unix.AF_INET6 && len(address) >= withoutScope:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(address[8:])).Unmap(), binary.BigEndian.Uint16(address[2:])), nil
	}
	return netip.AddrPort{}, unix.EINVAL
}

func formatInet(addr netip.AddrPort, domain int) []byte {
	address := binary.BigEndian.AppendUint16(withFamily(domain), addr.Port())
	if domain == unix.AF_INET {
		return append(append(address, addr.Addr().AsSlice()...), make([]byte, 8)...)
	}
	wide := addr.Addr().As16()
	return append(append(append(address, 0, 0, 0, 0), wide[:]...), 0, 0, 0, 0)
}

func domainOf(addr netip.Addr) int {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

// localhost returns the loopback address of addr's family.
func localhost(addr netip.Addr) netip.Addr {
	if addr.Is4() {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.IPv6Loopback()
}

func wildcard(domain int) netip.Addr {
	if domain == unix.AF_INET {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

// specific takes the wildcard address for localhost, as the kernel does in a destination.
func specific(addr netip.AddrPort) netip.AddrPort {
	if addr.Addr().IsUnspecified() {
		return netip.AddrPortFrom(localhost(addr.Addr()), addr.Port())
	}
	return addr
}

// The calls below take and give addresses as they are. Package unix would rewrite them.

func bind(fd int, address []byte) error { return callWithAddress(unix.SYS_BIND, fd, address) }

func connect(fd int, address []byte) error { return callWithAddress(unix.SYS_CONNECT, fd, address) }

func callWithAddress(number uintptr, fd int, address []byte) error {
	for {
		switch _, _, errno := unix.Syscall(number, uintptr(fd), uintptr(unsafe.Pointer(&address[0])), uintptr(len(address))); errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return errno
		}
	}
}

func socketName(fd int) []byte { return askAddress(unix.SYS_GETSOCKNAME, fd) }

func peerName(fd int) []byte { return askAddress(unix.SYS_GETPEERNAME, fd) }

// askAddress returns an address of no family if the socket has none.
func askAddress(number uintptr, fd int) []byte {
	var address [128]byte
	size := uint32(len(address))
	if _, _, errno := unix.Syscall(number, uintptr(fd), uintptr(unsafe.Pointer(&address)), uintptr(unsafe.Pointer(&size))); errno != 0 {
		return withFamily(unix.AF_UNSPEC)
	}
	return address[:size]
}

// inetOf returns the zero value for an address that is not an Internet one.
func inetOf(address []byte) netip.AddrPort {
	addr, _ := parseInet(address, familyOf(address))
	return addr
}

func isSet(fd, level, option int) bool {
	value, _ := unix.GetsockoptInt(fd, level, option) // an option that the socket lacks is not set
	return value != 0
}

func setFlag(fd, level, option int, on bool) error {
	if on {
		return unix.SetsockoptInt(fd, level, option, 1)
	}
	return unix.SetsockoptInt(fd, level, option, 0)
}
