package egress

import (
	"maps"
	"slices"
	"testing"

	"github.com/escrow/escrow/internal/policy"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func entries(values ...string) (list []policy.NetEntry) {
	for _, value := range values {
		list = append(list, policy.NetEntry{Value: value})
	}
	return list
}

func allowing(hosts ...string) policy.Net { return policy.Net{Hosts: entries(hosts...)} }

func TestEnviron(t *testing.T) {
	env := []string{"HTTPS_PROXY=http://a:b@proxy.test", "GOPROXY=off", "no_proxy=x", "npm_config_https_proxy=y", "PATH=/bin"}
	if got := Environ(env); !slices.Equal(got, []string{"GOPROXY=off", "PATH=/bin"}) || len(env[4]) == 0 {
		t.Errorf("got %q from %q", got, env)
	}
}

func TestFilesReplaceOnlyWhatWouldAnswerFirst(t *testing.T) {
	const plainHosts = "127.0.0.1 localhost\n127.0.1.1 box.lan box # me\nff02::1 ip6-allnodes\n#10.0.0.1 old\n"
	for _, c := range []struct {
		hosts, nsswitch string
		want            []string
	}{
		{plainHosts, "hosts:  files dns myhostname\n", []string{"/etc/resolv.conf"}},
		{"", "", []string{"/etc/resolv.conf"}},
		{plainHosts + "10.0.0.5 db", "", []string{"/etc/hosts", "/etc/resolv.conf"}},
		{plainHosts + "127.0.0.1 myapp.test", "", []string{"/etc/hosts", "/etc/resolv.conf"}},
		{plainHosts, "hosts: files mdns4_minimal [NOTFOUND=return] dns\n", []string{"/etc/nsswitch.conf", "/etc/resolv.conf"}},
	} {
		if got := slices.Sorted(maps.Keys(resolverFiles([]byte(c.hosts), []byte(c.nsswitch), "box"))); !slices.Equal(got, c.want) {
			t.Errorf("%q and %q: got %q", c.hosts, c.nsswitch, got)
		}
	}
	if got, _ := askOnlyDNS([]byte("passwd: files sss\nhosts: resolve\nrpc: db\n")); string(got) != "passwd: files sss\nhosts: files dns\nrpc: db\n" {
		t.Errorf("nsswitch.conf became %q", got)
	}
}

func TestProxyChoice(t *testing.T) {
	p := proxySettingsFrom([]string{"HTTP_PROXY=upper", "http_proxy=plain", "HTTPS_PROXY=secure", "all_proxy=any", "NO_PROXY=near.test, .lan.test,10.0.0.0/8 git.test:22,<local>"})
	for _, c := range []struct {
		host string
		port uint16
		want string
	}{
		{"api.test", 80, "plain"}, {"api.test", 443, "secure"}, {"api.test", 22, "secure"}, {"xnear.test", 443, "secure"}, {"git.test", 443, "secure"},
		{"near.test", 443, ""}, {"a.near.test", 443, ""}, {"lan.test", 80, ""}, {"10.1.2.3", 443, ""}, {"git.test", 22, ""}, {"::1", 80, ""},
	} {
		host, err := policy.ParseHost(c.host)
		check(t, err)
		if got := p.forTarget(target{host, c.port}); got != c.want {
			t.Errorf("%s:%d goes by %q, want %q", c.host, c.port, got, c.want)
		}
	}
	if all := proxySettingsFrom([]string{"HTTPS_PROXY=secure", "no_proxy=*"}); all.https != "" {
		t.Error("no_proxy=* left a proxy")
	}
}
