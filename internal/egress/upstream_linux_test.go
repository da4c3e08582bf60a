package egress

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/escrow/escrow/internal/httphead"
)

const proxyURL = "http://alice:p%40ss@" + proxyIP + ":3128"

// startProxy tunnels to port 443 only, as many do, and quotes the request in its error page.
func startProxy(t *testing.T) (requests func() []string) {
	var mu sync.Mutex
	var seen []string
	serve(t, listen(t, proxyIP+":3128"), func(conn *net.TCPConn) {
		for from := bufio.NewReader(conn); ; {
			request, err := http.ReadRequest(from)
			if err != nil {
				return
			}
			body, _ := io.ReadAll(request.Body)
			mu.Lock()
			seen = append(seen, strings.TrimSpace(fmt.Sprintf("%s %s %s", request.Method, request.RequestURI, body)))
			mu.Unlock()
			switch password := request.Header.Get("Proxy-Authorization"); {
			case password != "Basic "+base64.StdEncoding.EncodeToString([]byte("alice:p@ss")):
				fmt.Fprint(conn, "HTTP/1.1 407 Who\r\n\r\n")
			case request.Method == http.MethodConnect && strings.HasSuffix(request.Host, ":443"):
				fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\ntunnel to "+request.Host)
			case request.Method == http.MethodConnect:
				fmt.Fprint(conn, "HTTP/1.1 403 No\r\n\r\n")
			case request.URL.Path == "/broken":
				fmt.Fprint(conn, "HTTP/1.1 503 Broken\r\n\r\nyou sent "+password)
			default:
				fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
				_ = conn.CloseWrite()
				continue
			}
			return
		}
	})
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(seen)
	}
}

func TestProxyTunnels(t *testing.T) {
	requests := startProxy(t)
	serve(t, listen(t, ":443"), greet("direct"))
	b := newBox(t, allowing("*.test", "loop.example", "localhost"), "HTTPS_PROXY="+proxyURL, "NO_PROXY=.near.test")
	b.wantGreeting("api.test:443", "tunnel to api.test:443")
	b.wantGreeting("missing.test:443", "tunnel to missing.test:443") // only the proxy can resolve it
	b.wantGreeting("a.near.test:443", "direct")
	b.wantGreeting("loop.example:443", "direct")
	b.wantGreeting("127.0.0.1:443", "direct")
	b.wantFailure("private.test:443", noSuchName)
	b.wantFailure("other.example:443", noSuchName)
	if got := requests(); len(got) != 2 {
		t.Errorf("the proxy was asked %q", got)
	}
}

// startSOCKS wants a password, refuses api.test, and greets with the destination that it was sent.
func startSOCKS(t *testing.T) {
	serve(t, listen(t, proxyIP+":1080"), func(conn *net.TCPConn) {
		hear := func() string {
			message := make([]byte, 1024)
			size, _ := conn.Read(message)
			return string(message[:size])
		}
		for _, step := range [][3]string{{"\x05\x02\x00\x02", "\x05\x02", "\x05\xff"}, {"\x01\x05alice\x04p@ss", "\x01\x00", "\x01\x01"}} {
			if hear() != step[0] {
				fmt.Fprint(conn, step[2])
				return
			}
			fmt.Fprint(conn, step[1])
		}
		if request := hear(); strings.Contains(request, "api.test") {
			fmt.Fprint(conn, "\x05\x02\x00\x01\x00\x00\x00\x00\x00\x00")
		} else {
			fmt.Fprint(conn, "\x05\x00"+request[2:]+request[3:])
		}
	})
}

func TestSOCKSTunnels(t *testing.T) {
	startSOCKS(t)
	b := newBox(t, allowing("missing.test", publicIP, publicIP6), "ALL_PROXY=socks5h://alice:p%40ss@"+proxyIP)
	b.wantGreeting("missing.test:80", "\x03\x0cmissing.test\x00\x50")
	b.wantGreeting(publicIP+":443", "\x01\xcb\x00\x71\x0a\x01\xbb")
	b.wantGreeting("["+publicIP6+"]:443", "\x04"+string(net.ParseIP(publicIP6))+"\x01\xbb")
}

func TestProxyFailuresAreExplainedWithoutThePassword(t *testing.T) {
	startProxy(t)
	startSOCKS(t)
	serve(t, listen(t, ":443"), greet("direct"))
	for url, want := range map[string]string{
		"http://alice:hunter2@" + proxyIP + ":3128":  "valid user and password",
		"http://alice:hunter2@" + proxyIP + ":3129":  "cannot be reached",
		"https://alice:hunter2@" + proxyIP + ":3128": "https:// proxies are not supported",
		"socks5://alice:hunter2@" + proxyIP:          "password authentication failed",
		"socks5://" + proxyIP:                        "no acceptable authentication",
		"socks5://alice:p%40ss@" + proxyIP:           "made no connection",
		"http://alice:hunter2%@" + proxyIP:           "not a URL",
	} {
		b := newBox(t, allowing("api.test"), "all_proxy="+url)
		b.wantFailure("api.test:443", resetByPeer)
		if refused := b.Refused(); len(refused) != 1 || !strings.Contains(refused[0].Rule, want) || strings.Contains(fmt.Sprint(b.log()), "hunter2") {
			t.Errorf("with %s: %v\n%q", url, refused, b.log())
		}
	}
}

func TestPlainHTTPThroughAProxyThatRefusesTunnels(t *testing.T) {
	const second = "GET http://other.example/ HTTP/1.1\r\nHost: other.example\r\n\r\n"
	requests := startProxy(t)
	b := newBox(t, allowing("api.test"), "HTTP_PROXY="+proxyURL)
	for _, c := range []struct{ request, reply, forwarded string }{
		{"GET /a?b HTTP/1.1\r\nHost: other.example\r\n\r\n" + second, "\r\n\r\nok", "GET http://api.test/a?b"},
		{"POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi" + second, "\r\n\r\nok", "POST http://api.test/ hi"},
		{"PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nhi\r\n1\r\n!\r\n0\r\n\r\n" + second, "\r\n\r\nok", "PUT http://api.test/ hi!"},
		{"GET /broken HTTP/1.1\r\n\r\n", "Content-Length: 0\r\n\r\n", "GET http://api.test/broken"},
		{second, "", "CONNECT api.test:80"},
		{"TRACE / HTTP/1.1\r\n\r\n", "", "CONNECT api.test:80"},
		{"POST / HTTP/1.1\r\nContent-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n", "", "CONNECT api.test:80"},
		{"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", "", "CONNECT api.test:80"},
		{"POST / HTTP/1.1\r\nContent-Length : 2\r\n\r\n", "", "CONNECT api.test:80"},
		{"GET / HTTP/1.1\r\nA: " + strings.Repeat("b", httphead.MaxSize) + "\r\n\r\n", "", "CONNECT api.test:80"},
	} {
		conn := b.mustDial("api.test:80")
		_, err := io.WriteString(conn, c.request)
		check(t, err)
		reply, _ := io.ReadAll(conn)
		if seen := requests(); !strings.HasSuffix(string(reply), c.reply) || c.reply == "" && len(reply) > 0 || seen[len(seen)-1] != c.forwarded {
			t.Errorf("%q got %q, and the proxy saw %q", c.request, reply, seen[len(seen)-1])
		}
	}
	if seen := fmt.Sprint(requests()); strings.Contains(seen, "other.example") {
		t.Errorf("the proxy saw %s", seen)
	}
}
