package sbpl

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/policy"
)

// expect checks lines of "+OP PATH" (allowed) and "-OP PATH". A relative path is the project's.
func (e *evaluator) expect(lines ...string) {
	e.Helper()
	for _, line := range lines {
		op, subject, _ := strings.Cut(line[1:], " ")
		r := request{op: op}
		switch {
		case op == "mach-lookup":
			r.service = subject
		case op == "network-bind":
			r.local = subject
		case strings.HasPrefix(subject, "tcp ") || strings.HasPrefix(subject, "udp "):
			r.remote = subject
		case subject != "":
			if subject[0] != '/' {
				subject = root + "/" + subject
			}
			r.path, r.dir = strings.CutSuffix(subject, "/")
		}
		if e.allows(r) != (line[0] == '+') {
			e.Errorf("want %q", line)
		}
	}
}

func TestIgnoreOrderAndNegation(t *testing.T) {
	for lines, want := range map[string]string{
		"*.log !keep.log":         "-a.log +keep.log +d/keep.log +keep.log/a -a.log/keep.log -keep.log/a.log/b",
		"!keep.log *.log":         "-keep.log",
		"out/ !out/keep":          "-out/ -out/keep +out -d/out/a",
		"out/* !out/keep":         "+out/ +out/keep +out/keep/a -out/a",
		"* !*/ !*.go":             "+a.go -a.c +d/ -d/a.c +" + strings.Repeat("d/", 30) + "a.go",
		".env* !.env.example":     "-.env.prod +.env.example -.ENV.prod",
		"caf\u00e9* ./na\u00efve": "-cafe\u0301s -CAF\u00c9 +cafe -nai\u0308ve",
	} {
		e := mustCompile(t, load(t, true, policy.Flags{Deny: strings.Fields(lines)}), Layout{})
		for path := range strings.FieldsSeq(want) {
			e.expect(path[:1] + "file-read-data " + path[1:])
		}
	}
}

func TestAnyPathStaysText(t *testing.T) {
	plain := mustCompile(t, load(t, true, policy.Flags{Rules: []string{"deny:$ROOT/x/*.key", "protect:$ROOT/x"}}), Layout{})
	for _, name := range []string{
		`")) (allow default) (deny lsopen (literal "`, `back\slash\`, "new\nline; (allow default)", "\xff\xfe", "\x01\x7f\u2028", "a|b(c)$^.+[*]", "#;#|",
		strings.Repeat(`"\`, 450),
	} {
		p := load(t, true, policy.Flags{})
		p.Rules = append(p.Rules,
			policy.Rule{Verb: policy.VerbDeny, Pattern: root + "/*/" + policy.Quote(name) + "/*.key"},
			policy.Rule{Verb: policy.VerbProtect, Pattern: root + "/" + policy.Quote(name)})
		e := mustCompile(t, p, Layout{})
		e.expect("-file-read-data d/"+name+"/a.key", "+file-read-data d/"+name+"/a.txt", "+file-read-data d/a/a.key", "-file-write-data "+name, "+file-write-data "+name+"x")
		if len(e.rules) != len(plain.rules) {
			t.Errorf("%q makes %d rules, and a plain name %d", name, len(e.rules), len(plain.rules))
		}
	}
}

func TestSpawnIsDeniedUnlessAllowed(t *testing.T) {
	for sign, allow := range map[string]bool{"-": false, "+": true} {
		mustCompile(t, load(t, false, policy.Flags{AllowSpawn: allow, AllowHost: []string{"example.com"}}), Layout{}).expect(
			sign+"lsopen", sign+"appleevent-send", sign+"mach-lookup com.apple.coreservices.launchservicesd", sign+"mach-lookup com.apple.coreservices.appleevents",
			"+mach-lookup com.apple.trustd.agent", "+mach-lookup com.apple.dnssd.service", "+network-outbound /private/var/run/mDNSResponder",
			"-mach-lookup com.apple.pasteboard.1", "-job-creation", "-user-preference-write")
	}
}

func TestDenyingKeysSparesTheRootCertificates(t *testing.T) {
	mustCompile(t, load(t, true, policy.Flags{Rules: []string{"deny:**/*.pem"}}), Layout{}).expect(
		"+file-read-data /private/etc/ssl/cert.pem", "-file-read-data /private/etc/ssl/key.pem", "-file-read-data cert.pem")
}

func TestNetworkAgreesWithDecide(t *testing.T) {
	const proxy = 4000
	for net, direct := range map[string]string{
		`"deny"`: "", `"loopback"`: "localhost:443 localhost:5432", `"allow"`: "localhost:443 localhost:5432 example.com:443",
		`{ hosts = ["example.com"] }`: "", `{ ports = [443] }`: "", `{ host-ports = [5432] }`: "localhost:5432",
		`{ host-ports = [5432], deny = ["127.0.0.0/8"] }`: "",
		`"allow";{ deny = ["example.org"] }`:              "localhost:443 localhost:5432",
		`"allow";{ deny = ["localhost:5432"] }`:           "",
	} {
		p := load(t, false, policy.Flags{Set: strings.Split("net = "+strings.ReplaceAll(net, ";", ";net = "), ";")})
		e := mustCompile(t, p, Layout{ProxyPort: proxy})
		e.expect(fmt.Sprintf("+network-outbound tcp localhost:%d", proxy))
		for _, host := range []string{"localhost", "example.com", "example.org"} {
			for _, port := range []uint16{443, 5432} {
				address := fmt.Sprintf("%s:%d", host, port)
				got := e.allows(request{op: "network-outbound", remote: "tcp " + address})
				if got && p.Net.Decide(host, port).Decision != policy.Allowed || !got && slices.Contains(strings.Fields(direct), address) {
					t.Errorf("net = %s: the profile says %v to %s", net, got, address)
				}
			}
		}
	}
	mustCompile(t, load(t, false, policy.Flags{Publish: []string{"3000"}}), Layout{ProxyPort: proxy}).expect(
		"+network-bind tcp localhost:3000", "+network-outbound tcp localhost:3000", "-network-bind tcp localhost:3001",
		"-network-outbound udp example.com:53", "-network-outbound /private/var/run/mDNSResponder", "-mach-lookup com.apple.trustd.agent")
}

func TestPortsWithASecretOrARuleAreReachedOnlyThroughTheProxy(t *testing.T) {
	for _, mode := range []string{"", "loopback", "allow"} {
		before := load(t, false, policy.Flags{Net: mode, HostPort: []string{"4000,5000,6000"}})
		mustCompile(t, before, Layout{ProxyPort: 9000}).expect("+network-outbound tcp localhost:4000", "+network-outbound tcp localhost:5000")
		guarded := before.With(policy.Additions{Guarded: []policy.NetEntry{{Value: "localhost:4000"}}})
		e := mustCompile(t, guarded, Layout{ProxyPort: 9000})
		e.expect("-network-outbound tcp localhost:4000", "-network-bind tcp localhost:4000", "-network-bind tcp any:4000",
			"+network-outbound tcp localhost:6000", "+network-outbound tcp localhost:9000")
		if mode != "" {
			e.expect("+network-bind tcp localhost:6000")
		}
		if got := Withdrawn(before.Net, guarded.Net); got != "localhost:4000" {
			t.Errorf("net = %q: running commands lose %q", mode, got)
		}
		ruled := load(t, false, policy.Flags{Net: mode, HostPort: []string{"5000,6000"}, Set: []string{`net.deny = ["DELETE 127.0.0.1:5000/**"]`}})
		mustCompile(t, ruled, Layout{ProxyPort: 9000}).expect("-network-outbound tcp localhost:5000", "+network-outbound tcp localhost:6000", "-network-outbound tcp example.com:443")
	}
	mustCompile(t, load(t, false, policy.Flags{Net: "allow", AllowHost: []string{"GET example.com/v1/**"}}), Layout{}).expect("-network-outbound tcp example.com:443")
}

func TestOtherProcessesCannotBeInspected(t *testing.T) {
	profile, _, err := Compile(load(t, false, policy.Flags{}), Layout{})
	denied, allowed := strings.Index(profile, "(deny process-info*)"), strings.Index(profile, "(allow process-info* (target self))")
	if err != nil || denied < 0 || allowed < denied || strings.Contains(profile, `"kern.proc"`) || strings.Contains(profile, "procargs") {
		t.Errorf("%v\n%s", err, profile)
	}
}

func TestStage(t *testing.T) {
	p := load(t, false, policy.Flags{Rules: []string{"protect:$ROOT/a/b/c", "passthrough:~/out", "deny:~/out/d/secret", "deny:/tmp/secret"}})
	mustCompile(t, p, Layout{
		Copy: mirror, Hidden: []string{root}, Own: []string{home + "/state/sessions/s/run"},
		Restricted: []string{root + "/a/b/c", home + "/out/d/secret", root + "/k/.env"}, ReadOnly: []string{home + "/out/hook"},
	}).expect(
		"-file-read-data main.go", "-file-write-data main.go", "-process-exec build.sh", "+file-read-metadata "+home+"/state/",
		"+file-write-create "+copyAt+"/.env", "+file-write-create "+copyAt+"/.git/hooks/pre-commit", "-file-write-data "+copyAt+"/a/b/c",
		"-file-write-unlink "+copyAt+"/", "-file-write-unlink "+copyAt+"/a/b/", "+file-write-unlink "+copyAt+"/k/", "+file-write-create "+copyAt+"/a/b/d",
		"-file-read-data "+home+"/state/sessions/s/ledger", "+file-read-data "+home+"/state/sessions/s/run/policy", "-file-write-data "+home+"/state/sessions/s/run/policy",
		"-file-write-unlink "+home+"/out/d/", "-file-write-unlink "+home+"/out/", "+file-write-unlink "+home+"/out/d/other", "-file-write-data "+home+"/out/hook",
		"-file-clone "+home+"/.ssh/id_rsa", "-file-link "+home+"/.bashrc", "-file-read-data /private/tmp/secret",
		"+file-write-data /dev/null", "-file-read-data /dev/ttys003", "+file-ioctl /dev/ttys003", "-file-read-data /dev/disk0",
	)
}

func TestLargePolicies(t *testing.T) {
	var flags policy.Flags
	for i := range 4000 {
		flags.Deny = append(flags.Deny, fmt.Sprintf("directory-%d/*.secret", i))
	}
	p := load(t, false, flags)
	if _, _, err := Compile(p, Layout{}); err == nil || !strings.Contains(err.Error(), "more than 250.0 kB") {
		t.Errorf("got %v, want the limit", err)
	}
	mustCompile(t, p, Layout{Hidden: []string{root}}).expect("-file-read-data directory-7/a.secret")

	stars := strings.Repeat("**/a/", 40) + "b"
	mustCompile(t, load(t, true, policy.Flags{Deny: []string{stars, "!" + stars + "*"}}), Layout{}).expect("+file-read-data a/b")
	if _, _, err := Compile(load(t, true, policy.Flags{Rules: []string{"stage:" + stars, "readwrite:**/c"}}), Layout{}); err == nil {
		t.Error("compiled a write rule with 40 **")
	}
}

func TestTheRightToListenIsWithdrawnOnItsOwn(t *testing.T) {
	published := policy.Net{Mode: policy.NetDeny, Publish: []uint16{3000}}
	reached := policy.Net{Mode: policy.NetDeny, HostPorts: []uint16{3000}}
	if got := Withdrawn(published, reached); got != "localhost:3000" {
		t.Errorf("no longer publishing withdraws %q", got)
	}
	if got := Withdrawn(reached, published); got != "" {
		t.Errorf("publishing withdraws %q", got)
	}
}
