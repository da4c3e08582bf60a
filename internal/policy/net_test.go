package policy

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/hint"
)

func netEntries(values ...string) (entries []NetEntry) {
	for _, value := range values {
		entries = append(entries, NetEntry{Value: value, Source: "test"})
	}
	return entries
}

func TestHostsHaveOneSpelling(t *testing.T) {
	for want, spellings := range map[string][]string{
		"api.example.com":    {"API.Example.COM", "api.example.com.", "ａｐｉ。example.com"},
		"xn--bcher-kva.test": {"Bücher.test", "XN--BCHER-KVA.test"},
		"_a.0x7g":            {"_a.0x7g"},
		"127.0.0.1":          {"127.1", "0x7f.1", "0177.0.0.01", "2130706433", "0X7F000001", "127.0.0.1.", "::ffff:7f00:1", "[::ffff:127.0.0.1]", "0", "１２７.０.０.１"},
		"::1":                {"[::1]", "0:0::0001", "::"},
		"fe80::1":            {"FE80::1%eth0"},
		"":                   {"", ".", "a..b", "a.b..", "a b", "a/b", "a@b", "a\x00.b", "\xff", "1.2.3.256", "1.2.3.4.5", "08", "a.1", "a:80", strings.Repeat("a", 64), strings.Repeat("a.", 128)},
	} {
		for _, spelling := range spellings {
			if host, err := ParseHost(spelling); (err != nil) != (want == "") || err == nil && host.String() != want {
				t.Errorf("%q is %v, %v; want %q", spelling, host, err, want)
			}
		}
	}
}

func FuzzParseHost(f *testing.F) {
	for _, seed := range []string{"Bücher.test.", "0x7f.1", "[::ffff:1.2.3.4]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, spelling string) {
		host, err := ParseHost(spelling)
		if err != nil {
			return
		}
		if again, err := ParseHost(host.String()); again != host {
			t.Errorf("%q is %v, which is %v, %v", spelling, host, again, err)
		}
		if got := (Net{Hosts: netEntries(host.WithPort(7))}).Decide(spelling, 7); got.Decision != Allowed {
			t.Errorf("listing %s does not allow %q: %v", host.WithPort(7), spelling, got)
		}
	})
}

func TestCheckHost(t *testing.T) {
	for _, good := range []string{"a.test", "*.a.test:8443", "10.0.0.0/8:5432", "2001:db8::1", "[2001:db8::1]:22", "2001:db8::/32", "2001:db8::/32:22", "[2001:db8::]/32:22"} {
		if err := CheckHost(good); err != nil {
			t.Error(err)
		}
	}
	for bad, fix := range map[string]string{
		"https://me@a.test:8443/x": `"a.test:8443"`, "*": "ports:80,443",
		"": "*.name", "a*.test": "*.name", "a.*.test": "*.name", "*.1.2.3.4": "*.name", "a.test/x": "GET a.test/x",
		"a.test:0": "port", "a.test:65536": "port", "a.test:": "port", "10.0.0.0/33": "CIDR", "a.test,b.test": "name",
	} {
		if err := CheckHost(bad); err == nil || !strings.Contains(hint.Of(err), fix) {
			t.Errorf("%q gave %v, with the hint %q", bad, err, hint.Of(err))
		}
	}
}

func TestNetDecide(t *testing.T) {
	listed := Net{
		Hosts:     netEntries("api.test", "*.docs.test", "git.test:22", "10.1.0.0/16:5432", "localhost:8080", "*.localhost"),
		Deny:      netEntries("secret.docs.test", "api.test:80", "10.1.2.3"),
		HostPorts: []uint16{6379},
	}
	open := Net{Mode: NetAllow, Deny: netEntries("*.evil.test", "203.0.113.0/24", "127.0.0.1:22")}
	for _, c := range []struct {
		net  Net
		host string
		port uint16
		want string
	}{
		{Net{}, "api.test", 443, "denied net:deny"},
		{Net{Hosts: []NetEntry{}, Ports: []uint16{}}, "api.test", AnyPort, "denied net:deny"},
		{listed, "API.test.", 443, "allowed net.hosts:api.test"},
		{listed, "api.test", AnyPort, "allowed net.hosts:api.test"},
		{listed, "api.test", 80, "denied net.deny:api.test:80"},
		{listed, "api.test", 22, "denied not in net.hosts"},
		{listed, "x.api.test", 443, "denied not in net.hosts"},
		{listed, "a.b.docs.test", 80, "allowed net.hosts:*.docs.test"},
		{listed, "docs.test", 80, "denied not in net.hosts"},
		{listed, "xdocs.test", 80, "denied not in net.hosts"},
		{listed, "secret.docs.test", AnyPort, "denied net.deny:secret.docs.test"},
		{listed, "git.test", 22, "allowed net.hosts:git.test:22"},
		{listed, "git.test", 443, "denied not in net.hosts"},
		{listed, "10.1.9", 5432, "allowed net.hosts:10.1.0.0/16:5432"},
		{listed, "::ffff:10.1.2.3", 5432, "denied net.deny:10.1.2.3"},
		{listed, "::1", 8080, "allowed net.hosts:localhost:8080"},
		{listed, "localhost", 6379, "allowed net.host-ports:6379"},
		{listed, "a.localhost", 80, "denied not in net.host-ports"},
		{Net{Mode: NetLoopback}, "127.0.0.2", 1, "allowed net:loopback"},
		{Net{Mode: NetLoopback}, "10.0.0.1", 1, "denied net:loopback"},
		{Net{Ports: []uint16{443}}, "any.test", 443, "allowed net.ports:443"},
		{Net{Ports: []uint16{443}}, "localhost", 443, "denied net:deny"},
		{open, "10.0.0.1", 9, "allowed net:allow"},
		{open, "a.evil.test", 9, "denied net.deny:*.evil.test"},
		{open, "64:ff9b::203.0.113.7", 9, "denied net.deny:203.0.113.0/24"},
		{open, "0.0.0.0", 22, "denied net.deny:127.0.0.1:22"},
		{open, "a b", 80, "denied not a valid host"},
		{Net{Mode: NetAllow, Deny: netEntries("a b")}, "api.test", 80, "denied bad host"},
	} {
		if got := c.net.Decide(c.host, c.port); !strings.HasPrefix(string(got.Decision)+" "+got.Rule, c.want) {
			t.Errorf("%s port %d: %v, want %s", c.host, c.port, got, c.want)
		}
	}
}

func TestOnlyWhatIsListedLeadsToAPrivateAddress(t *testing.T) {
	rules, err := Net{Hosts: netEntries("exact.test", "*.wild.test"), Ports: []uint16{8080}}.Compile()
	if err != nil {
		t.Fatal(err)
	}
	for want, ips := range map[Decision]string{
		Allowed: "203.0.113.1 172.32.0.1 100.128.0.1 198.18.0.9 2001:db8::1 64:ff9b::203.0.113.1",
		Denied: "0.0.0.0 0.1.2.3 127.8.8.8 10.0.0.1 172.31.0.1 192.168.1.1 169.254.169.254 100.100.100.200 192.0.0.192 168.63.129.16 224.0.0.1 " +
			"255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 fe80::1 fec0::1 fd00:ec2::254 ff02::1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1::1 2001::1",
	} {
		for ip := range strings.FieldsSeq(ips) {
			addr := netip.MustParseAddr(ip)
			for _, got := range []Verdict{
				rules.DecideResolved(Host{Name: "a.wild.test"}, addr, 443),
				rules.DecideResolved(Host{Name: "any.test"}, addr, 8080),
				rules.Decide(HostOfAddr(addr), 8080),
			} {
				if got.Decision != want {
					t.Errorf("%s: %v", ip, got)
				}
			}
			if got := rules.DecideResolved(Host{Name: "exact.test"}, addr, 443); got.Decision != Allowed {
				t.Errorf("an exact name at %s: %v", ip, got)
			}
		}
	}
}
