package witness

import (
	"crypto/rand"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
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
	var opened []uint16
	if compiled, err := rules.Compile(); err == nil {
		opened = compiled.OpenedLocalPorts()
	}
	named := func(rule, source, address string) {
		if endpoint, err := netip.ParseAddrPort(address); err == nil && slices.Contains(opened, endpoint.Port()) {
			l.unprobed = append(l.unprobed, Unprobed{rule, source, "escrow itself answers a connection to that port"})
		} else if !l.listen("tcp", address) {
			l.unprobed = append(l.unprobed, Unprobed{rule, source, "witness cannot listen there, and connects to no server but its own"})
		}
	}
	for _, port := range rules.HostPorts {
		named("net.host-ports:"+strconv.Itoa(int(port)), "net.host-ports", loopback+strconv.Itoa(int(port)))
	}
	listed := func(key string, entries []policy.NetEntry) {
		for _, entry := range entries {
			if entry.IsRequestRule() {
				l.unprobed = append(l.unprobed, Unprobed{key + entry.Value, entry.Source, "witness makes connections, and no requests"})
			} else {
				named(key+entry.Value, entry.Source, entry.Value)
			}
		}
	}
	listed("net.hosts:", rules.Hosts)
	listed("net.deny:", rules.Deny)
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
