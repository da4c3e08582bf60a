package sbpl

import (
	"fmt"
	"slices"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

func services(names ...string) filter { return anyString("global-name", names...) }

// Marks returns two made-up services. Only the processes of the sandbox with
// this tag may look up the first and not the second.
func Marks(tag string) (granted, refused string) { return tag + ".granted", tag + ".refused" }

// system allows what any program needs, and nothing that acts on its behalf outside.
func (c *compiler) system() {
	c.section("Processes and the system.")
	c.rule("allow", "process-fork pseudo-tty ipc-posix-sem ipc-posix-shm iokit-get-properties")
	// The default does not cover this, and it is enough for reading another process's environment, where the secrets are.
	c.rule("deny", "process-info*")
	c.rule("allow", "process-info* (target self)")
	c.rule("allow", "signal process-info* mach-priv-task-port (target same-sandbox)")
	c.allow("sysctl-read", anyString("sysctl-name-prefix",
		"hw.", "machdep.", "vm.", "net.routetable.", "sysctl.", "security.mac.lockdown_mode_state",
		"kern.argmax", "kern.boot", "kern.hostname", "kern.hv_", "kern.ipc.", "kern.max", "kern.ngroups", "kern.os",
		"kern.proc.pid.", "kern.proc.pgrp.", "kern.secure_kernel", "kern.tcsm_", "kern.usrstack", "kern.version"))
	// Java and V8 pass a buffer to these, which counts as writing.
	c.allow("sysctl-write", anyString("sysctl-name", "kern.grade_cputype", "kern.tcsm_enable"))
	c.allow("iokit-open", stringFilter("iokit-registry-entry-class", "RootDomainUserClient"))
	c.allow("mach-lookup", services(
		"com.apple.bsd.dirhelper", "com.apple.logd", "com.apple.system.logger", "com.apple.system.notification_center",
		"com.apple.system.opendirectoryd.libinfo", "com.apple.system.opendirectoryd.membership", "com.apple.PowerManagement.control"))
	if c.Tag != "" {
		granted, _ := Marks(c.Tag)
		c.allow("mach-lookup", services(granted))
	}
	if slices.Contains(c.policy.AllowCredentials, "keychain") {
		c.allow("mach-lookup", services("com.apple.SecurityServer", "com.apple.securityd.xpc"))
	}
	c.section("The default does not cover these. The two fcntls change a file through a read-only descriptor.")
	c.rule("deny", "file-link")
	c.rule("deny", "system-fcntl (fcntl-command 80 110)")

	c.section("LaunchServices and Apple Events start and steer programs outside the sandbox.")
	action := "deny"
	if c.policy.AllowSpawn {
		action = "allow"
	}
	c.rule(action, "lsopen appleevent-send")
	c.filtered(action, "mach-lookup", services(
		"com.apple.coreservices.launchservicesd", "com.apple.coreservices.appleevents", "com.apple.coreservices.quarantine-resolver",
		"com.apple.CoreServices.coreservicesd", "com.apple.lsd.mapdb", "com.apple.lsd.modifydb", "com.apple.lsd.open"))
}

// unproxiedAddresses lists the addresses that need no proxy: a filter can name only localhost, or every address.
func unproxiedAddresses(n policy.Net) (anyProtocol, tcp, listen []string) {
	switch {
	case n.Open():
		anyProtocol = []string{"*:*"}
	case n.Mode != policy.NetDeny && !deniesLoopback(n):
		anyProtocol = []string{"localhost:*"}
	}
	for _, port := range n.HostPorts {
		if loopbackAllowed(n, port) {
			tcp = append(tcp, local(port))
		}
	}
	for _, port := range n.Publish {
		listen = append(listen, local(port))
	}
	return anyProtocol, append(tcp, listen...), append(listen, anyProtocol...)
}

// proxiedPorts lists the ports of the loopback whose requests the proxy must read. Those that get a secret
// are reserved too: a server of the sandbox's there would be sent the real value.
func proxiedPorts(n policy.Net) (closed, reserved []uint16) {
	rules, err := n.Compile()
	if err != nil {
		return nil, nil // the proxy refuses to start
	}
	closed = rules.OpenedLocalPorts()
	return closed, slices.DeleteFunc(slices.Clone(closed), func(port uint16) bool { return !rules.GuardsLocalPort(port) })
}

func local(port uint16) string { return fmt.Sprintf("localhost:%d", port) }

// Withdrawn returns an address that a profile for before opens, and one for after does not, or "".
func Withdrawn(before, after policy.Net) string {
	wasAny, wasTCP, wasListening := unproxiedAddresses(before)
	isAny, isTCP, isListening := unproxiedAddresses(after)
	for _, right := range [][2][]string{{slices.Concat(wasAny, wasTCP), slices.Concat(isAny, isTCP)}, {wasListening, isListening}} {
		was, is := right[0], right[1]
		for _, address := range was {
			stillOpen := slices.Contains(is, address) || slices.Contains(is, "*:*") || address != "*:*" && slices.Contains(is, "localhost:*")
			if !stillOpen {
				return address
			}
		}
	}
	wasClosed, wasReserved := proxiedPorts(before)
	isClosed, isReserved := proxiedPorts(after)
	for _, port := range isClosed {
		couldConnect := !slices.Contains(wasClosed, port) && (len(wasAny) > 0 || slices.Contains(wasTCP, local(port)))
		couldListen := slices.Contains(isReserved, port) && !slices.Contains(wasReserved, port) && (len(wasAny) > 0 || slices.Contains(wasListening, local(port)))
		if couldConnect || couldListen {
			return local(port)
		}
	}
	if before.Online() && !after.Online() {
		return "name resolution"
	}
	return ""
}

func (c *compiler) network() {
	n := c.policy.Net
	c.section("The network.")
	c.rule("allow", "system-socket (socket-domain AF_UNIX)")
	connect, ports, listen := unproxiedAddresses(n)
	if c.ProxyPort != 0 {
		ports = append(ports, local(c.ProxyPort))
	}
	c.allow("network-outbound", anyOf(anyString("remote ip", connect...), anyString("remote tcp", ports...)))
	c.allow("network-bind network-inbound", anyString("local ip", listen...))
	closed, reserved := proxiedPorts(n)
	for _, port := range closed {
		c.deny("network-outbound", stringFilter("remote ip", local(port)))
	}
	for _, port := range reserved {
		c.deny("network-bind network-inbound", stringFilter("local ip", fmt.Sprintf("*:%d", port)))
	}
	if !n.Online() {
		return
	}
	c.section("Name resolution and the verification of certificates.")
	c.allow("network-outbound", literal("/private/var/run/mDNSResponder"))
	c.rule("allow", "system-socket (require-all (socket-domain AF_SYSTEM) (socket-protocol 2))")
	c.allow("mach-lookup", services(
		"com.apple.dnssd.service", "com.apple.networkd", "com.apple.SystemConfiguration.configd", "com.apple.SystemConfiguration.DNSConfiguration",
		"com.apple.trustd", "com.apple.trustd.agent", "com.apple.ocspd", "com.apple.SecurityServer"))
}

func loopbackAllowed(n policy.Net, port uint16) bool {
	return !slices.ContainsFunc([]string{"localhost", "127.0.0.1", "::1"}, func(host string) bool {
		return n.Decide(host, port).Decision != policy.Allowed
	})
}

// deniesLoopback reports whether net.deny names this host, on any port.
func deniesLoopback(n policy.Net) bool {
	return slices.ContainsFunc(n.Deny, func(entry policy.NetEntry) bool {
		pattern, err := entry.HostPattern()
		return err != nil || !entry.IsRequestRule() && slices.ContainsFunc([]string{"localhost", "127.0.0.1", "::1"}, func(name string) bool {
			host, _ := policy.ParseHost(name)
			return pattern.Covers(host)
		})
	})
}

// devices keeps the sandbox from disks and from the user's other terminals.
func (c *compiler) devices() {
	c.section("Devices.")
	use := "file-read* file-ioctl " + c.writeOps
	c.deny(use, without(subpath("/dev"), literal("/dev")))
	terminal := stringFilter("regex", "^/dev/ttys[0-9]+$")
	c.allow(use, anyOf(
		anyString("literal", "/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx", "/dev/dtracehelper", "/dev/autofs_nowait"),
		subpath("/dev/fd"),
		allOf(terminal, stringFilter("extension", "com.apple.sandbox.pty")), // one that the sandbox opened
	))
	c.allow("file-ioctl", terminal) // one that it was given
	granted := func(verb func(policy.Verb) bool) filter {
		return onHost.covering(c.policy.Rules, underMatch, func(r policy.Rule) bool { return verb(r.Verb) && tree.Within(r.Prefix(), "/dev") })
	}
	c.allow("file-read*", granted(grantsRead))
	c.allow(use, granted(func(v policy.Verb) bool { return v == policy.VerbPassthrough }))
}
