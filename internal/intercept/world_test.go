package intercept

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/escrow/escrow/internal/authority"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
)

const realKey = "sk-test-Zq81mVt4Xc/0Lw+6Hb2RkJ9sYdQ4"

var placeholder = standin.Shaped("seed", "key", realKey)

// A world is a Gate between a client and a server, joined by socket pairs. It uses no network.
type world struct {
	t      *testing.T
	gate   *Gate
	config Config
	rules  atomic.Pointer[policy.NetRules]
	server *http.Server
	own    *authority.Authority

	mutex  sync.Mutex
	events []Event
	heard  []*http.Request
}

type fixedSecrets []Secret

func (s fixedSecrets) Secrets() []Secret { return s }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func poolOf(a *authority.Authority) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(a.PEM())
	return pool
}

func verifyWith(roots *x509.CertPool) func(string, []*x509.Certificate) error {
	return func(host string, chain []*x509.Certificate) error {
		_, err := chain[0].Verify(x509.VerifyOptions{DNSName: host, Roots: roots})
		return err
	}
}

// newWorld has a secret for api.test, whose server is handler.
func newWorld(t *testing.T, handler http.HandlerFunc) *world {
	w := &world{t: t, own: must(authority.New([]string{"api.test"}))}
	public := must(authority.New([]string{"api.test"}))
	w.server = &http.Server{
		ErrorLog:  log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{*must(public.Certificate("api.test"))}, NextProtos: []string{"h2", "http/1.1"}},
		Handler: http.HandlerFunc(func(out http.ResponseWriter, request *http.Request) {
			w.mutex.Lock()
			w.heard = append(w.heard, request)
			w.mutex.Unlock()
			handler(out, request)
		}),
	}
	w.gate = New(w)
	t.Cleanup(w.gate.CloseIdle)
	w.allow([]string{"api.test"}, nil)
	w.config = Config{
		Sources:     []Source{fixedSecrets{{Name: "KEY", Placeholder: placeholder, Value: realKey, Scope: must(policy.ParseScope("api.test"))}}},
		Certificate: w.own.Certificate, Verify: verifyWith(poolOf(public)),
	}
	w.gate.Configure(w.config)
	return w
}

func (w *world) allow(hosts, deny []string) {
	entries := func(values []string) (list []policy.NetEntry) {
		for _, value := range values {
			list = append(list, policy.NetEntry{Value: value})
		}
		return list
	}
	w.rules.Store(must(policy.Net{Mode: policy.NetDeny, Hosts: entries(hosts), Deny: entries(deny)}.Compile()))
	w.gate.Enforce()
}

func (w *world) pair() (ends [2]net.Conn) {
	for i, fd := range must(syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)) {
		file := os.NewFile(uintptr(fd), "pair")
		ends[i] = must(net.FileConn(file))
		file.Close()
		w.t.Cleanup(func() { ends[i].Close() })
	}
	return ends
}

func (w *world) Rules() *policy.NetRules { return w.rules.Load() }

func (w *world) Dial(_ context.Context, to policy.Destination, localOnly bool) (net.Conn, error) {
	if localOnly {
		return nil, ErrNotLocal
	}
	ends := w.pair()
	if to.Port == 443 {
		ends[1] = tls.Server(ends[1], w.server.TLSConfig)
	}
	_ = w.server.Serve(&oneConnection{ends[1]})
	return ends[0], nil
}

func (w *world) Report(event Event) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.events = append(w.events, event)
}

// connect is a connection from the sandbox, before any TLS.
func (w *world) connect(port uint16) net.Conn {
	ends := w.pair()
	go func() {
		defer ends[1].Close()
		w.gate.Serve(w.t.Context(), ends[1], Peer{Destination: policy.Destination{Host: policy.Host{Name: "api.test"}, Port: port}})
	}()
	return ends[0]
}

func (w *world) connectTLS() net.Conn {
	return tls.Client(w.connect(443), &tls.Config{ServerName: "api.test", RootCAs: poolOf(w.own)})
}

func (w *world) client(http2 bool) *http.Transport {
	return &http.Transport{
		ForceAttemptHTTP2: http2, TLSClientConfig: &tls.Config{RootCAs: poolOf(w.own)}, DisableCompression: true,
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			return w.connect(must(policy.ParseDestination(address)).Port), nil
		},
	}
}

// An answer is a response that has been read.
type answer struct {
	*http.Response
	body string
}

func read(response *http.Response, err error) answer {
	defer must(response, err).Body.Close()
	return answer{response, string(must(io.ReadAll(response.Body)))}
}

// newRequest takes headers as "Name: value".
func newRequest(line string, body io.Reader, headers ...string) *http.Request {
	method, url, _ := strings.Cut(line, " ")
	request := must(http.NewRequest(method, url, body))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Add(name, value)
	}
	return request
}

func (w *world) do(line, body string, headers ...string) answer {
	return read(w.client(false).RoundTrip(newRequest(line, strings.NewReader(body), headers...)))
}

// raw sends bytes on one connection, and returns the statuses of the answers up to its end.
func (w *world) raw(requests string) (statuses []int) {
	conn := w.connectTLS()
	go io.WriteString(conn, requests) //nolint:errcheck // a refusal may close the connection first
	for reader := bufio.NewReader(conn); ; {
		response, err := http.ReadResponse(reader, nil)
		if err != nil {
			return statuses
		}
		statuses = append(statuses, read(response, nil).StatusCode)
	}
}

// take returns what has happened since the last call.
func (w *world) take() (heard []*http.Request, events []Event) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	heard, events, w.heard, w.events = w.heard, w.events, nil, nil
	return heard, events
}

// wantRefused checks the answer, the log, and that the server heard nothing.
func (w *world) wantRefused(got answer, status int, reason string) Refusal {
	w.t.Helper()
	heard, events := w.take()
	if got.StatusCode != status || !strings.Contains(got.body, reason) || len(heard) > 0 || len(events) != 1 || events[0].Refusal == nil {
		w.t.Errorf("got %d %q, %d requests at the server, and the events %+v; want %d for %q", got.StatusCode, got.body, len(heard), events, status, reason)
		return Refusal{}
	}
	return *events[0].Refusal
}

func (w *world) wantPassed(got answer) *http.Request {
	w.t.Helper()
	heard, _ := w.take()
	if got.StatusCode != http.StatusOK || len(heard) != 1 {
		w.t.Fatalf("got %d %q, and %d requests at the server", got.StatusCode, got.body, len(heard))
	}
	return heard[0]
}

func inBothVersions(t *testing.T, test func(t *testing.T, http2 bool)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, false) })
	t.Run("HTTP2", func(t *testing.T) { test(t, true) })
}

func ignore(_ http.ResponseWriter, request *http.Request) { _, _ = io.Copy(io.Discard, request.Body) }
