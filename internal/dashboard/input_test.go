package dashboard

import (
	"bufio"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/policy"
)

func TestArgvOf(t *testing.T) {
	for line, want := range map[string][]string{
		" ":                              nil,
		`claude -p "fix it's bug" --x=1`: {"claude", "-p", "fix it's bug", "--x=1"},
		`printf  '' 'a $b'c`:             {"printf", "", "a $bc"},
	} {
		if got := argvOf(line); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
	for _, line := range []string{"a && b", "ls *.go", `echo "$HOME"`, "X=1 make", "cat ~/x", "echo 'open"} {
		if got := argvOf(line); !slices.Equal(got, []string{"sh", "-c", line}) {
			t.Errorf("%s needs a shell, and got %q", line, got)
		}
	}
}

func TestReadRequest(t *testing.T) {
	reader := func(raw string) *bufio.Reader { return bufio.NewReaderSize(strings.NewReader(raw), maxLine) }
	in := reader("POST /a?x=%C3%A9 HTTP/1.1\r\nHOST:  h \r\nContent-Length: 2\r\n\r\n{}GET /b HTTP/1.1\r\n\r\n")
	if r, err := readRequest(in); err != nil || r.path != "/a" || r.query.Get("x") != "é" || r.header["host"] != "h" || string(r.body) != "{}" {
		t.Errorf("the first request is %+v, %v", r, err)
	}
	if r, err := readRequest(in); err != nil || r.path != "/b" {
		t.Errorf("the second request is %+v, %v", r, err)
	}
	const post = "POST / HTTP/1.1\r\n"
	for _, raw := range []string{
		"OPTIONS / HTTP/1.1\r\n", "GET / HTTP/1.0\r\n", "GET http://elsewhere.test/ HTTP/1.1\r\n", "GET /?%zz HTTP/1.1\r\n",
		post + "Transfer-Encoding: chunked\r\n", post + "Content-Length: 1\r\nContent-Length: 2\r\n", post + "Content-Length: -1\r\n",
		post + "Content-Length : 1\r\n", post + strings.Repeat("A: b\r\n", maxHeaders), post + "A: " + strings.Repeat("b", maxLine),
		post + strings.Repeat("A: "+strings.Repeat("b", maxLine/2)+"\r\n", 4),
	} {
		_, err := readRequest(reader(raw + "\r\n"))
		if refusal, ok := errors.AsType[statusError](err); !ok || refusal.status != statusBadRequest {
			t.Errorf("%.60q: got %v", raw, err)
		}
	}
}

func TestGrantFor(t *testing.T) {
	rules := policy.Net{Hosts: []policy.NetEntry{{Value: "*.ok.test"}}, Deny: []policy.NetEntry{{Value: "never.test"}}}.Compile
	for _, c := range []struct {
		target, rule, flag string
		granted            bool
	}{
		{target: "api.test", flag: "--allow-host api.test"},
		{target: "api.test:443", flag: "--allow-host api.test"},
		{target: "[2a00::1]:22", flag: "--allow-host '[2a00::1]:22'"},
		{target: "169.254.169.254:80"},
		{target: "metadata.google.internal"},
		{target: "10.0.0.5:5432"},
		{target: "127.0.0.1:5432", flag: "--host-port 5432"},
		{target: "a.ok.test", rule: "not in net.hosts", flag: "--allow-host a.ok.test", granted: true},
		{target: "a.ok.test:80", rule: "net.hosts:*.ok.test does not cover the private address 10.0.0.5"},
		{target: "never.test"},
		{target: "*.test"},
		{target: "10.0.0.0/8"},
		{target: "a.test,b.test"},
	} {
		event := audit.Event{Kind: audit.Network, Verdict: audit.Denied, Target: c.target, Rule: c.rule}
		if flag, granted := grantFor(event, rules); flag != c.flag || granted != c.granted {
			t.Errorf("%s: got %q, %v", c.target, flag, granted)
		}
	}
}
