package sshagent

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/text"
)

const sshPort = 22

// recentDestinations holds the latest distinct destinations, oldest first.
type recentDestinations struct {
	mutex sync.Mutex
	list  []policy.Destination
}

func (r *recentDestinations) add(d policy.Destination) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.list = append(slices.DeleteFunc(r.list, func(old policy.Destination) bool { return old == d }), d)
	r.list = r.list[max(0, len(r.list)-maxRemembered):]
}

func (r *recentDestinations) latestFirst() []policy.Destination {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	list := slices.Clone(r.list)
	slices.Reverse(list)
	return list
}

// allowedServer finds the host and port that have a host key, and the rule that allows them.
// With an error, server is the one that would have to be allowed, if that is known.
func allowedServer(hostKey ssh.PublicKey, files []string, network policy.Net, connected []policy.Destination) (server, rule string, _ error) {
	rules, err := network.Compile()
	if err != nil {
		return "", "", err
	}
	known := readKnownHosts(files)
	named := known.namesOf(hostKey)
	// A server behind a jump host is not among the connected ones. A wildcard or `ports` does not
	// allow it, because those grants depend on the address that its name has.
	candidates := slices.Concat(connected, listedDestinations(network))
	if network.Mode == policy.NetAllow {
		candidates = append(candidates, named...)
	}
	for _, d := range candidates {
		// A port whose requests escrow reads is allowed for HTTP alone.
		if verdict := rules.Decide(d.Host, d.Port); verdict.Decision == policy.Allowed && !rules.Opens(d.Host, d.Port) && known.gives(hostKey, d) {
			return d.Host.WithPort(d.Port), verdict.Rule, nil
		}
	}
	// ssh also accepts the key that it knows for port 22 on any other port.
	for _, d := range connected {
		named = append(named, d, policy.Destination{Host: d.Host, Port: sshPort})
	}
	for _, d := range named {
		if !known.gives(hostKey, d) {
			continue
		}
		if verdict := rules.Decide(d.Host, d.Port); verdict.Verb == policy.VerbDeny {
			return d.Host.WithPort(d.Port), "", errors.New(verdict.Rule)
		}
		return d.Host.WithPort(d.Port), "", hint.Wrap(errors.New("the policy does not allow that host and port"), "allow: %s", flagFor(d))
	}
	return "", "", hint.Wrap(fmt.Errorf("your known_hosts gives the server's key %s for no allowed host", ssh.FingerprintSHA256(hostKey)),
		"connect to it once outside the sandbox, and allow it with --allow-host HOST:22")
}

func flagFor(d policy.Destination) string {
	if d.Host.Loopback() {
		return d.Flag()
	}
	return "--allow-host " + text.ShellJoin(d.Host.WithPort(d.Port))
}

// listedDestinations returns the entries of `hosts` that name one host and one port.
func listedDestinations(network policy.Net) (listed []policy.Destination) {
	for _, entry := range network.Hosts {
		if d, err := policy.ParseDestination(entry.Value); err == nil && d.Port != policy.AnyPort {
			listed = append(listed, d)
		}
	}
	return listed
}

// knownHosts is the host's known_hosts files as they are now.
type knownHosts struct {
	check ssh.HostKeyCallback
	lines []byte
}

// readKnownHosts passes over a file that it cannot read or that has no valid line, as ssh does.
func readKnownHosts(files []string) knownHosts {
	var known knownHosts
	var usable []string
	for _, file := range files {
		data, err := readFile(file)
		if err == nil {
			_, err = knownhosts.New(file)
		}
		if err == nil {
			usable, known.lines = append(usable, file), append(append(known.lines, data...), '\n')
		}
	}
	known.check, _ = knownhosts.New(usable...) // if a file has changed meanwhile, no host is known
	return known
}

func (k knownHosts) gives(hostKey ssh.PublicKey, d policy.Destination) bool {
	if k.check == nil {
		return false
	}
	addresses := []string{d.Host.WithPort(d.Port)}
	if d.Host.Loopback() { // the relay sees the address, whatever ssh was given
		addresses = append(addresses, policy.Host{Name: "localhost"}.WithPort(d.Port))
	}
	forms := []ssh.PublicKey{hostKey}
	if certificate, ok := hostKey.(*ssh.Certificate); ok {
		forms = append(forms, certificate.Key)
	}
	for _, address := range addresses {
		for _, key := range forms {
			if k.check(address, &net.TCPAddr{}, key) == nil {
				return true
			}
		}
	}
	return false
}

// namesOf returns the hosts that a certificate or an entry that is not hashed names for a key. They are yet to be checked.
func (k knownHosts) namesOf(hostKey ssh.PublicKey) (named []policy.Destination) {
	var names []string
	if certificate, ok := hostKey.(*ssh.Certificate); ok {
		names, hostKey = slices.Clone(certificate.ValidPrincipals), certificate.Key
	}
	blob := hostKey.Marshal()
	for line := range bytes.Lines(k.lines) {
		if _, hosts, key, _, _, err := ssh.ParseKnownHosts(line); err == nil && bytes.Equal(key.Marshal(), blob) {
			names = append(names, hosts...)
		}
	}
	for _, name := range names {
		if d, err := policy.ParseDestination(name); err == nil {
			named = append(named, policy.Destination{Host: d.Host, Port: cmp.Or(d.Port, sshPort)})
		}
	}
	return named
}
