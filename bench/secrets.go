package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/escrow/escrow/internal/authority"
	"github.com/escrow/escrow/internal/text"
)

const (
	helperTLSClient = "tls-client"

	mockTLSPort = ":8443"
	secretVar   = "MOCK_KEY"
	secretValue = "mock-0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJ"
)

// benchSecrets compares requests whose TLS escrow opens, to put a secret in, with the same requests made directly.
func benchSecrets(u *user) error {
	listener, err := serveMockAPI(u)
	if err != nil {
		return err
	}
	defer listener.Close()
	u.env = append(u.env, secretVar+"="+secretValue)
	opened := []string{"escrow", "run", "--secret", secretVar + "=" + mockName + mockTLSPort, "--"}
	// These come first, while the session's log is short.
	if err := benchStartWithSecret(u, opened); err != nil {
		return err
	}

	bulk := scaled(300_000_000)
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2.0"} {
		for _, work := range []struct {
			title, name string
			size        int
		}{
			{"A session's first connection, with its request", "connect", 1},
			{"A new connection, with its request", "connect", scaled(100) + 1},
			{"A request on an open connection", "request", scaled(1000)},
			{"From a request to its first streamed event", "event", scaled(300)},
			{"Download " + text.Size(int64(bulk)), "download", bulk},
			{"Upload " + text.Size(int64(bulk)), "upload", bulk},
		} {
			client := func(prefix []string) func() (time.Duration, error) {
				return func() (time.Duration, error) {
					result, err := u.run(slices.Concat(prefix, []string{u.self, helperTLSClient, protocol, work.name, strconv.Itoa(work.size)})...)
					if err != nil {
						return 0, err
					}
					return time.ParseDuration(result.stdout)
				}
			}
			if err := compare(work.title+", "+protocol, 9, contender{"direct", client(nil)}, contender{"escrow, with a secret", client(opened)}); err != nil {
				return err
			}
		}
	}
	return nil
}

func benchStartWithSecret(u *user, opened []string) error {
	withKey := *u
	withKey.env = append(slices.Clone(u.env), "ANTHROPIC_API_KEY=sk-ant-api03-"+secretValue)
	return errors.Join(
		compare("Start true", 300,
			contender{"one host allowed", u.timed("escrow", "run", "--allow-host", mockName+mockTLSPort, "--", "true")},
			contender{"with a secret for it", u.timed(append(opened, "true")...)}),
		compare("Start true under the claude profile", 300,
			contender{"the key handed over", withKey.timed("escrow", "run", "--agent", "claude", "--allow-cred", "claude", "--allow-cred", "anthropic", "--", "true")},
			contender{"the key held outside", withKey.timed("escrow", "run", "--agent", "claude", "--", "true")}),
	)
}

// serveMockAPI starts a server that wants the secret, and makes the user trust it.
func serveMockAPI(u *user) (net.Listener, error) {
	issuer, err := authority.New([]string{mockName})
	if err != nil {
		return nil, err
	}
	trusted := filepath.Join(u.home, "mock.crt")
	u.env = append(u.env, "SSL_CERT_FILE="+trusted)
	certificate, err := issuer.Certificate(mockName)
	if err := errors.Join(err, os.WriteFile(trusted, issuer.PEM(), 0o600)); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", mockIP+mockTLSPort)
	if err != nil {
		return nil, err
	}
	server := http.Server{
		Handler: http.HandlerFunc(answerMockAPI), ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{*certificate}, MinVersion: tls.VersionTLS12},
	}
	go server.ServeTLS(listener, "", "") //nolint:errcheck // it ends when the listener is closed
	return listener, nil
}

// prose is what bulk transfers carry. escrow searches responses for secrets, and zeros would flatter that search.
type prose struct{ left, offset int }

var proseSample = sync.OnceValue(func() (sample []byte) {
	for i := 0; len(sample) < 64<<10; i++ {
		sample = fmt.Appendf(sample, `{"id":"msg_%x","model":"mock-1","text":"The quick brown fox jumps over %d lazy dogs."}`+"\n", i*2654435761, i)
	}
	return sample
})

func (p *prose) Read(buffer []byte) (int, error) {
	if p.left == 0 {
		return 0, io.EOF
	}
	n := copy(buffer[:min(len(buffer), p.left)], proseSample()[p.offset:])
	p.left, p.offset = p.left-n, (p.offset+n)%len(proseSample())
	return n, nil
}

func answerMockAPI(out http.ResponseWriter, request *http.Request) {
	if request.Header.Get("Authorization") != "Bearer "+secretValue {
		out.WriteHeader(http.StatusUnauthorized)
		return
	}
	switch request.URL.Path {
	case "/event":
		// The stream stays open, so an event that is held back never arrives.
		out.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(out, "data: first\n\n")
		_ = http.NewResponseController(out).Flush()
		<-request.Context().Done()
	case "/download":
		size, _ := strconv.Atoi(request.URL.RawQuery)
		out.Header().Set("Content-Length", request.URL.RawQuery)
		_, _ = io.Copy(out, &prose{left: size})
	default:
		_, _ = io.Copy(io.Discard, request.Body)
		_, _ = io.WriteString(out, "ok\n")
	}
}

// tlsClient prints the time of one transfer, or the median of many requests.
func tlsClient(args []string) error {
	protocol, work := args[0], args[1]
	size, err := strconv.Atoi(args[2])
	if err != nil {
		return err
	}
	var protocols http.Protocols
	protocols.SetHTTP1(protocol == "HTTP/1.1")
	protocols.SetHTTP2(protocol == "HTTP/2.0")
	roots, err := x509.SystemCertPool() // loaded before the clock starts
	if err != nil {
		return err
	}
	transport := &http.Transport{Protocols: &protocols, TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}
	client := apiClient{&http.Client{Transport: transport, Timeout: time.Minute}, protocol}

	requests := size
	if work == "download" || work == "upload" {
		requests = 1
	}
	times := make([]time.Duration, requests)
	for i := range times {
		if work == "connect" {
			transport.CloseIdleConnections()
		} else if _, err := client.time("warm", 0); err != nil {
			return err
		}
		if times[i], err = client.time(work, size); err != nil {
			return err
		}
	}
	slices.Sort(times)
	fmt.Println(times[len(times)/2])
	return nil
}

type apiClient struct {
	*http.Client
	protocol string
}

// time makes one request.
func (c apiClient) time(work string, size int) (time.Duration, error) {
	method, body := http.MethodGet, io.Reader(nil)
	if work == "upload" {
		method, body = http.MethodPost, &prose{left: size}
	}
	request, err := http.NewRequest(method, fmt.Sprintf("https://%s/%s?%d", mockName+mockTLSPort, work, size), body)
	if err != nil {
		return 0, err
	}
	request.Header.Set("Authorization", "Bearer "+os.Getenv(secretVar))
	start := time.Now()
	response, err := c.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK || response.Proto != c.protocol {
		return 0, fmt.Errorf("the answer is %s %s", response.Proto, response.Status)
	}
	if work == "event" {
		_, err = bufio.NewReader(response.Body).ReadString('\n')
	} else {
		_, err = io.Copy(io.Discard, response.Body)
	}
	return time.Since(start), err
}
