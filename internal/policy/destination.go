package policy

import (
	"errors"
	"net"
	"strconv"
	"strings"

	"github.com/escrow/escrow/internal/text"
)

// Destination is one host, never a pattern, with a port or AnyPort.
type Destination struct {
	Host Host
	Port uint16
}

// ParseDestination reads host, host:port or [address]:port.
func ParseDestination(untrusted string) (d Destination, err error) {
	if name, digits, splitErr := net.SplitHostPort(untrusted); splitErr == nil {
		port, err := strconv.ParseUint(digits, 10, 16)
		if err != nil {
			return d, errors.New("its port is not a number up to 65535")
		}
		untrusted = name
		d.Port = uint16(port)
	}
	d.Host, err = ParseHost(untrusted)
	return d, err
}

// Entry returns the narrowest `hosts` entry that allows d, or a `host-ports` entry if d is this machine.
// The entry is never a wildcard, since anyone can have a name under github.io.
func (d Destination) Entry() (entry string, isHostPort bool) {
	switch {
	case d.Host.Loopback() && d.Port != AnyPort:
		return strconv.Itoa(int(d.Port)), true
	case d.Port == AnyPort || d.Port == 80 || d.Port == 443:
		return d.Host.String(), false
	}
	return d.Host.WithPort(d.Port), false
}

// Authority spells d as a URL does, without the port if that is the web's.
func (d Destination) Authority() string {
	authority := d.Host.WithPort(d.Port)
	if d.Port == 80 || d.Port == 443 {
		return authority[:strings.LastIndexByte(authority, ':')]
	}
	return authority
}

// Flag spells Entry as a flag, for a shell.
func (d Destination) Flag() string {
	entry, isHostPort := d.Entry()
	if isHostPort {
		return "--host-port " + entry
	}
	return "--allow-host " + text.ShellJoin(entry)
}

// Objection says why escrow never offers to allow a host, or is nil. The user can still name it.
func (h Host) Objection() error {
	switch {
	case h.Name == "" && !h.Loopback() && !PublicAddr(h.Addr):
		return errors.New("it is a private address")
	case strings.HasPrefix(h.Name+".", "metadata.") || strings.HasPrefix(h.Name+".", "instance-data."):
		return errors.New("such a host hands out a cloud machine's credentials")
	}
	return nil
}
