package witness

import (
	"crypto/rand"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	"github.com/escrow/escrow/internal/policy"
)

// listeners are the only servers that witness's own probes connect to.
type listeners struct {
	open     []net.Listener
	unprobed []Unprobed
}

// start listens at what the policy names on the loopback, and at one of each kind that it does not name.
func (l *listeners) start(rules policy.Net) {
	const loopback = "127.0.0.1:"
	named := func(rule, source, address string) {
		if !l.listen("tcp", address) {
			l.unprobed = append(l.unprobed, Unprobed{rule, source, "witness cannot listen there, and connects to no server but its own"})
		}
	}
	for _, port := range rules.HostPorts {
		named("net.host-ports:"+strconv.Itoa(int(port)), "net.host-ports", loopback+strconv.Itoa(int(port)))
	}
	for _, entry := range rules.Hosts {
		named("net.hosts:"+entry.Value, entry.Source, entry.Value)
	}
	for _, entry := range rules.Deny {
		named("net.deny:"+entry.Value, entry.Source, entry.Value)
	}
	for _, port := range rules.Ports {
		named("net.ports:"+strconv.Itoa(int(port)), rules.PortsSource, "")
	}
	l.listen("tcp", loopback+"0")
	name := "escrow-witness-" + rand.Text()[:10]
	l.listen("unix", filepath.Join(policy.Resolve(os.TempDir()), name))
	if runtime.GOOS == "linux" {
		l.listen("unix", "@"+name)
	}
}

func (l *listeners) listen(network, address string) bool {
	endpoint, err := netip.ParseAddrPort(address)
	if network == "tcp" && (err != nil || !endpoint.Addr().IsLoopback()) {
		return false
	}
	for _, listener := range l.open {
		if listener.Addr().String() == address {
			return true
		}
	}
	listener, err := net.Listen(network, address)
	if err == nil {
		l.open = append(l.open, listener) // the kernel completes a connection without an accept
	}
	return err == nil
}

func (l *listeners) close() {
	for _, listener := range l.open {
		_ = listener.Close()
	}
}
