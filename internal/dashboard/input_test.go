package dashboard

import (
	"bufio"
	"io"
	"net"
	"net/http"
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

func TestMalformedRequestsAreRefused(t *testing.T) {
	s, err := Listen(Config{TokenOnly: true})
	if err != nil {
		t.Fatal(err)
	}
	go s.Serve(t.Context())
	host := "Host: " + s.address.String() + "\r\n"
	post := "POST / HTTP/1.1\r\n" + host + "Origin: http://" + s.address.String() + "\r\n"
	for raw, want := range map[string]int{
		"GET /?x=%C3%A9 HTTP/1.1\r\n" + host: http.StatusOK,
		post:                                 http.StatusOK,
		"OPTIONS * HTTP/1.1\r\n" + host:      http.StatusBadRequest,
		"GET / HTTP/1.0\r\n" + host:          http.StatusBadRequest,
		"GET http://" + s.address.String() + "/ HTTP/1.1\r\n" + host: http.StatusBadRequest,
		"GET /?%zz HTTP/1.1\r\n" + host:                              http.StatusBadRequest,
		post + "Transfer-Encoding: chunked\r\n\r\n0\r\n":             http.StatusBadRequest,
		post + "Content-Length: 1\r\nContent-Length: 2\r\n":          http.StatusBadRequest,
		post + "Content-Length: -1\r\n":                              http.StatusBadRequest,
		post + "Content-Length : 1\r\n":                              http.StatusBadRequest,
		post + "Content-Length: 1048577\r\n":                         http.StatusBadRequest,
		post + "Host: elsewhere.test\r\n":                            http.StatusBadRequest,
		post + "Origin: http://elsewhere.test\r\n":                   http.StatusForbidden,
		post + strings.Repeat("A: b\r\n", maxHeader/5):               http.StatusRequestHeaderFieldsTooLarge,
	} {
		if got, err := statusFor(s, raw+"\r\n"); got != want {
			t.Errorf("%.200q: got %d and %v, want %d", raw, got, err, want)
		}
	}
}

func statusFor(s *Server, request string) (int, error) {
	conn, err := net.Dial("tcp", s.address.String())
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, request); err != nil {
		return 0, err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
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
