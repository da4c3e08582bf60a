//go:build !linux

package dashboard

import "net/netip"

// SeesClients says whether this system tells which process made a connection.
const SeesClients = false

type peers struct{}

func (*peers) check(_, _ netip.AddrPort) error { return errUnseen }
