package egress

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	netproxy "golang.org/x/net/proxy"

	"github.com/escrow/escrow/internal/policy"
)

const (
	proxyTimeout  = 30 * time.Second
	maxSOCKSField = 255 // RFC 1929
)

// proxySettings is the host's proxy settings, as its environment gives them.
type proxySettings struct {
	http, https string
	bypass      []policy.HostPattern
}

func proxySettingsFrom(environ []string) proxySettings {
	get := func(names ...string) string {
		for _, name := range names {
			for _, entry := range slices.Backward(environ) {
				if value, found := strings.CutPrefix(entry, name); found && value != "" {
					return value
				}
			}
		}
		return ""
	}
	all := get("all_proxy=", "ALL_PROXY=")
	p := proxySettings{http: cmp.Or(get("http_proxy=", "HTTP_PROXY="), all), https: cmp.Or(get("https_proxy=", "HTTPS_PROXY="), all)}
	if p.http+p.https == "" {
		return p
	}
	for entry := range strings.FieldsFuncSeq(get("no_proxy=", "NO_PROXY="), func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		if entry == "*" {
			return proxySettings{}
		}
		// As curl reads it: a name covers itself and its subdomains, and a bad entry is ignored.
		entry = strings.TrimLeft(entry, "*.")
		for _, spelling := range []string{entry, "*." + entry} {
			if pattern, err := policy.ParseHostPattern(spelling); err == nil {
				p.bypass = append(p.bypass, pattern)
			}
		}
	}
	return p
}

// CheckProxies says why a proxy that the environment names cannot be used, or returns nil.
func CheckProxies(environ []string) error {
	p := proxySettingsFrom(environ)
	for _, rawURL := range []string{p.https, p.http} {
		if _, err := parseProxy(rawURL); rawURL != "" && err != nil {
			return err
		}
	}
	return nil
}

// forTarget returns the URL of the proxy to use, or "" to go direct. The
// relay sees ports and not schemes, so the port chooses.
func (p proxySettings) forTarget(to target) string {
	bypassed := slices.ContainsFunc(p.bypass, func(pattern policy.HostPattern) bool {
		return pattern.Covers(to.host) && (pattern.Port() == 0 || pattern.Port() == to.port)
	})
	switch {
	case bypassed || to.host.Loopback():
		return ""
	case to.port == 80:
		return p.http
	case to.port == 443:
		return p.https
	}
	return cmp.Or(p.https, p.http)
}

// upstreamProxy is an HTTP or SOCKS5 proxy that the host's environment names.
type upstreamProxy struct {
	address        string
	isSOCKS        bool
	user, password string
}

func (p upstreamProxy) hasLogin() bool { return p.user+p.password != "" }

func (p upstreamProxy) addLogin(header http.Header) {
	if p.hasLogin() {
		header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(p.user+":"+p.password)))
	}
}

// parseProxy keeps the URL, which may hold a password, out of its errors.
func parseProxy(rawURL string) (upstreamProxy, error) {
	if !strings.Contains(rawURL, "://") {
		rawURL = "http://" + rawURL
	}
	parsed, err := url.Parse(rawURL)
	if err != nil || parsed.Hostname() == "" {
		return upstreamProxy{}, errors.New("the proxy variable is not a URL; percent-encode its password")
	}
	// Data is spliced from socket to socket, which rules out the TLS of an https:// proxy.
	defaultPort, supported := map[string]string{"http": "80", "socks5": "1080", "socks5h": "1080"}[parsed.Scheme]
	if !supported {
		return upstreamProxy{}, fmt.Errorf("%s:// proxies are not supported, only http:// and socks5://", parsed.Scheme)
	}
	p := upstreamProxy{address: net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), defaultPort)), isSOCKS: parsed.Scheme != "http", user: parsed.User.Username()}
	p.password, _ = parsed.User.Password()
	if p.isSOCKS && max(len(p.user), len(p.password)) > maxSOCKSField {
		return upstreamProxy{}, fmt.Errorf("a SOCKS5 proxy takes a user and a password of at most %d bytes", maxSOCKSField)
	}
	return p, nil
}

// statusError is the HTTP status with which a proxy refused.
type statusError int

func (s statusError) Error() string {
	if s == http.StatusProxyAuthRequired {
		return "the proxy wants a valid user and password (407)"
	}
	return fmt.Sprintf("the proxy answered %d", int(s))
}

// refusesTunnels reports whether err is how a proxy says "CONNECT is for port 443 only".
func refusesTunnels(err error) bool {
	status, _ := errors.AsType[statusError](err)
	return status == http.StatusForbidden || status == http.StatusMethodNotAllowed || status == http.StatusNotImplemented
}

// tunnel returns a connection through the proxy to the target.
func (p upstreamProxy) tunnel(ctx context.Context, to target) (*net.TCPConn, error) {
	ctx, cancel := context.WithTimeout(ctx, proxyTimeout)
	defer cancel()
	conn, err := dial(ctx, p.address)
	if err != nil {
		return nil, fmt.Errorf("the proxy cannot be reached: %w", err)
	}
	disarm := context.AfterFunc(ctx, func() { conn.Close() })
	if p.isSOCKS {
		err = p.connectBySOCKS(conn, to)
	} else {
		err = p.connectByHTTP(conn, to)
	}
	if !disarm() {
		err = errors.New("the proxy did not answer")
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (p upstreamProxy) connectByHTTP(conn io.ReadWriter, to target) error {
	request := &http.Request{Method: http.MethodConnect, Proto: "HTTP/1.1", Host: to.String(), Header: http.Header{}}
	p.addLogin(request.Header)
	if _, err := io.WriteString(conn, formatHead(request, to.String())); err != nil {
		return err
	}
	_, status, err := readResponse(conn)
	if err == nil && status/100 != 2 {
		return statusError(status)
	}
	return err
}

// connectBySOCKS leaves a name for the proxy to resolve, as an HTTP proxy does.
func (p upstreamProxy) connectBySOCKS(conn net.Conn, to target) error {
	var login *netproxy.Auth
	if p.user != "" {
		login = &netproxy.Auth{User: p.user, Password: p.password}
	}
	dialer, err := netproxy.SOCKS5("tcp", p.address, login, existingConnDialer{conn})
	if err == nil {
		_, err = dialer.Dial("tcp", to.String())
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return fmt.Errorf("the SOCKS5 proxy made no connection: %w", failure.Err)
	}
	return err
}

// existingConnDialer is a dialer that returns a connection which is already open.
type existingConnDialer struct{ conn net.Conn }

func (c existingConnDialer) Dial(_, _ string) (net.Conn, error) { return c.conn, nil }
