package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
)

const (
	mockPublic  = "203.0.113.10"
	mockPublic6 = "2001:db8::10"
	mockPrivate = "10.0.0.5"
	// The mocks take the names of the agents' own hosts too.
	agentHosts = "api.anthropic.com platform.claude.com api.openai.com auth.openai.com chatgpt.com " +
		"oauth2.googleapis.com www.googleapis.com cloudcode-pa.googleapis.com"
)

// A netWorld is a Machine whose whole network is mocks. Its DNS server gives
// mockPublic for every name under .test but private.*; a web server answers
// "hello NAME" on ports 80, 443 and 8080 of every address.
type netWorld struct {
	*harness.Machine
	t   *testing.T
	web *http.ServeMux

	mu    sync.Mutex
	asked []string

	issue   func(names ...string) tls.Certificate
	adopted sync.Map // a *tls.Certificate for each name that was given to adopt
}

// newNetWorld returns nil in the process that only starts the isolated one.
func newNetWorld(t *testing.T, tools ...string) *netWorld {
	t.Helper()
	testenv.Need(t, append(tools, "ip")...)
	if !harness.Isolate(t) {
		return nil
	}
	w := &netWorld{Machine: harness.New(t), t: t, web: http.NewServeMux()}
	for _, ip := range []string{mockPublic, mockPublic6, mockPrivate} {
		w.must(exec.Command("ip", "address", "add", ip, "dev", "lo").Run())
	}
	for name, content := range map[string]string{
		"resolv.conf": "nameserver " + mockPrivate + "\n",
		"hosts":       "127.0.0.1 localhost\n::1 localhost\n" + mockPrivate + " wiki.lan\n" + mockPublic + " " + agentHosts + "\n",
		"passwd":      fmt.Sprintf("test:x:%d:%d::%s:/bin/sh\n", os.Getuid(), os.Getgid(), w.Home), // ssh needs an entry
	} {
		w.Write(w.Work+"/"+name, content)
		w.must(unix.Mount(w.Work+"/"+name, "/etc/"+name, "", unix.MS_BIND, ""))
	}
	w.serveDNS()
	w.web.HandleFunc("/{$}", func(out http.ResponseWriter, request *http.Request) {
		_, _ = io.WriteString(out, "hello "+request.Host+"\n")
	})
	w.serveHTTP(w.listen("tcp", ":80"), w.web)
	w.serveHTTP(w.listen("tcp", ":8080"), w.web)
	w.serveHTTP(tls.NewListener(w.listen("tcp", ":443"), &tls.Config{Certificates: []tls.Certificate{w.trustedCertificate()}, GetCertificate: w.adoptedCertificate}), w.web)
	return w
}

// adopt makes the mock answer for more names.
func (w *netWorld) adopt(names ...string) {
	w.Write(w.Work+"/hosts", w.Read(w.Work+"/hosts")+mockPublic+" "+strings.Join(names, " ")+"\n")
	for _, name := range names {
		w.adopted.Store(name, new(w.issue(name)))
	}
}

// adoptedCertificate gives nil for any other name, which then gets the usual one.
func (w *netWorld) adoptedCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	found, _ := w.adopted.Load(hello.ServerName)
	certificate, _ := found.(*tls.Certificate)
	return certificate, nil
}

func (w *netWorld) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *netWorld) listen(network, address string) net.Listener {
	w.t.Helper()
	listener, err := net.Listen(network, address)
	w.must(err)
	w.t.Cleanup(func() { listener.Close() })
	return listener
}

func (w *netWorld) serveHTTP(listener net.Listener, handler http.Handler) {
	server := http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	go server.Serve(listener) //nolint:errcheck // it ends when the listener is closed
}

func (w *netWorld) trustedCertificate() tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	w.must(err)
	template := &x509.Certificate{
		DNSNames: strings.Fields("api.test other.test " + agentHosts), NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	template.Subject.CommonName = "mock"
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	w.must(err)
	w.Write("~/mock.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	for _, name := range []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"} {
		w.Env = append(w.Env, name+"="+w.Path("~/mock.crt"))
	}
	// Rust's TLS does not take an authority's own certificate from a server.
	w.issue = func(names ...string) tls.Certificate {
		leaf := &x509.Certificate{DNSNames: names, NotBefore: template.NotBefore, NotAfter: template.NotAfter}
		leaf.Subject.CommonName = names[0]
		der, err := x509.CreateCertificate(rand.Reader, leaf, template, key.Public(), key)
		w.must(err)
		return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
	}
	return w.issue(template.DNSNames...)
}

func (w *netWorld) serveDNS() {
	conn, err := net.ListenPacket("udp", mockPrivate+":53")
	w.must(err)
	w.t.Cleanup(func() { conn.Close() })
	go func() {
		for packet := make([]byte, 1500); ; {
			var query dnsmessage.Message
			size, client, err := conn.ReadFrom(packet)
			if err != nil || query.Unpack(packet[:size]) != nil {
				return
			}
			if reply, err := w.answer(query.ID, query.Questions[0]).Pack(); err == nil {
				_, _ = conn.WriteTo(reply, client)
			}
		}
	}()
}

func (w *netWorld) answer(id uint16, q dnsmessage.Question) *dnsmessage.Message {
	w.mu.Lock()
	defer w.mu.Unlock()
	name, ip := q.Name.String(), mockPublic
	w.asked = append(w.asked, name)
	if strings.HasPrefix(name, "private.") {
		ip = mockPrivate
	}
	reply := &dnsmessage.Message{Header: dnsmessage.Header{ID: id, Response: true, RecursionAvailable: true}, Questions: []dnsmessage.Question{q}}
	if !strings.HasSuffix(name, ".test.") {
		reply.RCode = dnsmessage.RCodeNameError
	} else if q.Type == dnsmessage.TypeA {
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class},
			Body:   &dnsmessage.AResource{A: [4]byte(net.ParseIP(ip).To4())},
		}}
	}
	return reply
}

func (w *netWorld) lookedUp(name string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Contains(w.asked, name+".")
}

// wantLogged checks the network events, each as "process verdict op target".
func (w *netWorld) wantLogged(want ...string) {
	w.t.Helper()
	var got []string
	for row := range strings.Lines(w.Escrow("log", "--kind", "network", "--format", "csv").Want(0).Stdout) {
		cells := strings.Split(row, ",")
		got = append(got, strings.Join([]string{cells[4], cells[8], cells[6], cells[7]}, " "))
	}
	for _, event := range want {
		if !slices.Contains(got, event) {
			w.t.Errorf("no event %q among:\n%s", event, strings.Join(got, "\n"))
		}
	}
}
