package intercept

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
)

func basic(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }

var bearer = "Authorization: Bearer " + placeholder

func TestPlaceholderIsSwappedInHeadersOnly(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		var body []byte
		w := newWorld(t, func(_ http.ResponseWriter, request *http.Request) { body, _ = io.ReadAll(request.Body) })
		request := newRequest("POST https://api.test/v1/"+placeholder+"?a=1;b=%zz", strings.NewReader(placeholder),
			"Authorization: "+basic("shop:"+placeholder), `X-Any: key="`+placeholder+`"`)
		got := read(w.client(http2).RoundTrip(request))
		heard := w.wantPassed(got)
		if heard.Header.Get("Authorization") != basic("shop:"+realKey) || heard.Header.Get("X-Any") != `key="`+realKey+`"` {
			t.Errorf("the server got the headers %v", heard.Header)
		}
		if heard.RequestURI != "/v1/"+placeholder+"?a=1;b=%zz" || string(body) != placeholder || heard.Host != "api.test" {
			t.Errorf("the server got %s%s with %q", heard.Host, heard.RequestURI, body)
		}
		if (got.ProtoMajor == 2) != http2 || (heard.ProtoMajor == 2) != http2 {
			t.Errorf("the client spoke %s, and the server %s", got.Proto, heard.Proto)
		}
	})
}

func TestPlaceholderOfAnEarlierValueStillWorks(t *testing.T) {
	w := newWorld(t, ignore)
	earlier := standin.Shaped("seed", "key", "eyJhbGciOiJIUzI1NiJ9.eyJleHAiOjF9.c2lnbmF0dXJlLW9mLXRoZS1vbGQtb25l")
	if heard := w.wantPassed(w.do("GET https://api.test/", "", "Authorization: Bearer "+earlier)); heard.Header.Get("Authorization") != "Bearer "+realKey {
		t.Errorf("the server got %v", heard.Header)
	}
}

func TestSecretNeedsTLSAndAVerifiedServer(t *testing.T) {
	w := newWorld(t, ignore)
	w.wantPassed(w.do("GET http://api.test/", ""))
	w.wantRefused(w.do("GET http://api.test/", "", bearer), 403, "without TLS")

	w.config.Verify = verifyWith(x509.NewCertPool())
	w.gate.Configure(w.config)
	got := w.do("GET https://api.test/", "", bearer)
	if heard, _ := w.take(); got.StatusCode != http.StatusBadGateway || !strings.Contains(got.body, "unknown authority") || len(heard) > 0 {
		t.Errorf("got %d %q, and the server heard %d requests", got.StatusCode, got.body, len(heard))
	}
}

func TestOtherCredentialsAreRefused(t *testing.T) {
	const other = "sk-test-somebodyElses0123456789"
	w := newWorld(t, func(out http.ResponseWriter, _ *http.Request) {
		out.Header().Set("Set-Cookie", "visit=own; Path=/")
		out.Header().Set("Content-Type", "application/json")
		fmt.Fprint(out, `{"access_token": "given-by-the-host"}`)
	})
	for _, headers := range [][]string{
		{"Authorization: Bearer " + other}, {"X-Api-Key: " + other, bearer}, {"X_Goog_Api_Key: " + other}, {bearer, "Authorization: Bearer " + other},
		{"Authorization: Bearer " + other + "," + placeholder}, {"Authorization: " + basic(other+":"+placeholder)}, {"Authorization: " + basic("a:b")},
		{"Cookie: visit=own"}, {"Authorization: Bearer given-by-the-host"}, {"Sec-WebSocket-Protocol: chat, insecure-api-key." + other},
		{"Authorization: Bearer " + standin.Shaped("another session", "key", realKey)},
	} {
		if refusal := w.wantRefused(w.do("POST https://api.test/files", "stolen", headers...), 403, "this session"); !refusal.Alert {
			t.Errorf("%v raised no alert", headers)
		}
	}
	for _, query := range []string{"key=" + other, "a=1;access%5Ftoken=x"} {
		w.wantRefused(w.do("POST https://api.test/files?"+query, "stolen", bearer), 403, "in the query")
	}
	w.wantPassed(w.do("POST https://api.test/token?key=colour", "", bearer, "Idempotency-Key: 7"))
	w.wantPassed(w.do("GET https://api.test/", "", "Cookie: visit=own", "Authorization: Bearer given-by-the-host"))
	w.wantRefused(w.do("GET https://api.test/", "", "Cookie: visit=own; session=other"), 403, "a cookie")

	scope := must(policy.ParseScope("api.test"))
	w.config.Guards = []Guard{{Scope: scope, Strict: true, Public: []string{"public"}, HandOverFlag: "--allow-cred it"}}
	w.gate.Configure(w.config)
	w.wantRefused(w.do("GET https://api.test/", "", "Authorization: "+basic("name:"+placeholder)), 403, "can add --allow-cred it")
	w.wantPassed(w.do("GET https://api.test/", "", "Authorization: Bearer public"))
	w.config.Guards = append(w.config.Guards, Guard{Scope: scope, Off: true})
	w.gate.Configure(w.config)
	w.wantPassed(w.do("GET https://api.test/", "", "Authorization: Bearer "+other))
}

func TestSecretNeverComesBack(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		forms := []string{realKey, url.QueryEscape(realKey), strings.ReplaceAll(realKey, "/", `\/`), strings.ReplaceAll(realKey, "+", `\u002B`), basic("a:" + realKey), basic("ab:" + realKey), basic("abc:" + realKey)}
		w := newWorld(t, func(out http.ResponseWriter, request *http.Request) {
			out.Header().Set("Link", realKey)
			out.WriteHeader(http.StatusEarlyHints)
			out.Header().Set("Trailer", "X-Last")
			var body io.Writer = out
			if request.URL.Path != "/plain" {
				out.Header().Set("Content-Encoding", request.URL.Path[1:])
				zipped := gzip.NewWriter(out)
				defer zipped.Close()
				body = zipped
			}
			fmt.Fprint(body, strings.Join(forms, "\n"))
			out.Header().Set("X-Last", realKey)
		})
		for _, path := range []string{"/plain", "/gzip"} {
			// A request without the secret could still fetch what an earlier one has stored.
			got := read(w.client(http2).RoundTrip(newRequest("GET https://api.test"+path, nil, "Accept-Encoding: br, gzip")))
			if accepted := w.wantPassed(got).Header.Get("Accept-Encoding"); accepted != "gzip" {
				t.Errorf("the server was offered %q", accepted)
			}
			lines := strings.Split(got.body, "\n")
			if got.Header.Get("Link") != placeholder || got.Trailer.Get("X-Last") != placeholder || lines[0] != placeholder {
				t.Errorf("%s gave %v, %q and %v", path, got.Header, got.body, got.Trailer)
			}
			for i, line := range lines {
				decoded, _ := decodeBasic(line)
				if len(line) != len(forms[i]) || strings.Contains(line+decoded, "Hb2RkJ") {
					t.Errorf("%s: %q came back as %q", path, forms[i], line)
				}
			}
		}
		if got := w.do("GET https://api.test/br", ""); got.StatusCode != http.StatusBadGateway || !strings.Contains(got.body, "cannot be searched") {
			t.Errorf("an unknown encoding gave %d %q", got.StatusCode, got.body)
		}
	})
}

// However a stream is cut, it keeps its length and its other bytes, and at most the first bytes of a secret pass.
func TestScrubbingDoesNotDependOnThePieces(t *testing.T) {
	const secret, cover = "abcabcabd0123456789", "COVERED-COVERED-COV"
	random := rand.New(rand.NewPCG(16, 16))
	for range 5000 {
		var stream string
		for range random.IntN(12) {
			stream += []string{secret, secret[:random.IntN(len(secret))], strings.Repeat("-", random.IntN(40))}[random.IntN(3)]
		}
		var got bytes.Buffer
		scrubber := streamScrubber{needles: newNeedles([]replacement{{real: secret, shown: cover}}), to: &got}
		for rest := []byte(stream); len(rest) > 0; {
			size := 1 + random.IntN(min(len(rest), 1+random.IntN(60)))
			must(scrubber.Write(rest[:size]))
			rest = rest[size:]
		}
		scrubber.finish()
		mended := got.String()
		for passed := gramSize - 1; passed > 0; passed-- {
			mended = strings.ReplaceAll(mended, secret[:passed]+cover[passed:], cover)
		}
		if want := strings.ReplaceAll(stream, secret, cover); mended != want {
			t.Fatalf("%q became %q", stream, got.String())
		}
	}
}

func TestShortWordIsCoveredOnlyIfItWasDeclared(t *testing.T) {
	w := newWorld(t, func(out http.ResponseWriter, _ *http.Request) { fmt.Fprint(out, "run ollama") })
	for declared, want := range map[bool]string{false: "run ollama", true: "run escrow"} {
		w.config.Sources = []Source{fixedSecrets{{Placeholder: standin.Shaped("", "", "ollama"), Value: "ollama", Declared: declared, Scope: must(policy.ParseScope("api.test"))}}}
		w.gate.Configure(w.config)
		if got := w.do("GET https://api.test/", ""); got.body != want {
			t.Errorf("got %q, want %q", got.body, want)
		}
	}
}

// Each side waits for the other's line before it sends the next, so whatever was held back would stop the test.
func TestBodiesStreamBothWaysAtOnce(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		w := newWorld(t, func(out http.ResponseWriter, request *http.Request) {
			control := http.NewResponseController(out)
			_ = control.EnableFullDuplex()
			out.Header().Set("Content-Type", "text/event-stream")
			_ = control.Flush()
			for lines := bufio.NewScanner(request.Body); lines.Scan(); {
				fmt.Fprint(out, lines.Text())
				_ = control.Flush()
			}
		})
		body, send := io.Pipe()
		response := must(w.client(http2).RoundTrip(newRequest("POST https://api.test/", body, bearer))) //nolint:bodyclose // it is closed below
		defer response.Body.Close()
		for _, event := range []string{"data: one", "ends as the key starts: Zq8", "data: three"} {
			fmt.Fprintln(send, event)
			got := make([]byte, len(event))
			if must(io.ReadFull(response.Body, got)); string(got) != event {
				t.Errorf("got %q, want %q", got, event)
			}
		}
		w.allow([]string{"GET api.test"}, nil)
		if _, err := io.ReadAll(response.Body); err == nil {
			t.Error("a request that the new rules refuse ended as if it were whole")
		}
		send.Close()
	})
}

func TestLargeBodiesArriveWhole(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		large := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), 20<<20) }
		digest := func(data io.Reader) string {
			sum := sha256.New()
			must(io.Copy(sum, data))
			return fmt.Sprintf("%x", sum.Sum(nil))
		}
		w := newWorld(t, func(out http.ResponseWriter, request *http.Request) {
			out.Header().Set("X-Got", digest(request.Body))
			_, _ = io.Copy(out, large())
		})
		response := must(w.client(http2).RoundTrip(newRequest("PUT https://api.test/", large(), bearer, "Expect: 100-continue"))) //nolint:bodyclose // it is closed below
		defer response.Body.Close()
		if want := digest(large()); response.Header.Get("X-Got") != want || digest(response.Body) != want {
			t.Error("a body changed on its way")
		}
	})
}

func TestStoredGzipFileKeepsItsBytes(t *testing.T) {
	var stored bytes.Buffer
	w := newWorld(t, func(out http.ResponseWriter, _ *http.Request) {
		out.Header().Set("Content-Encoding", "gzip")
		_, _ = out.Write(stored.Bytes())
	})
	for _, middle := range []string{"harmless", realKey} {
		stored.Reset()
		zipped := gzip.NewWriter(&stored)
		// The middle lies across the end of what one read unpacks.
		fmt.Fprint(zipped, strings.Repeat("x", 64<<10-20), middle)
		must(io.CopyN(zipped, rand.NewChaCha8([32]byte{}), 100<<10))
		zipped.Close()
		response := must(w.client(false).RoundTrip(newRequest("GET https://api.test/a.tar.gz", nil))) //nolint:bodyclose // it is closed below
		got, err := io.ReadAll(response.Body)
		response.Body.Close()
		plain, _ := io.ReadAll(must(gzip.NewReader(bytes.NewReader(got))))
		if isWhole := err == nil && bytes.Equal(got, stored.Bytes()); isWhole != (middle != realKey) || bytes.Contains(plain, []byte("Zq81")) {
			t.Errorf("with %s in it, %d of %d bytes came (%v)", middle, len(got), stored.Len(), err)
		}
	}
}

func TestBodyThatIsCutShortDoesNotPassForWhole(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		w := newWorld(t, func(out http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(out, "the first half")
			_ = http.NewResponseController(out).Flush()
			panic(http.ErrAbortHandler)
		})
		response, err := w.client(http2).RoundTrip(newRequest("GET https://api.test/", nil))
		if err == nil {
			defer response.Body.Close()
			_, err = io.ReadAll(response.Body)
		}
		if err == nil && response.StatusCode == http.StatusOK {
			t.Error("the client saw no error")
		}
	})
}

func TestWebSocketPassesAndIsScrubbed(t *testing.T) {
	w := newWorld(t, func(out http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Upgrade") == "" {
			return
		}
		conn, buffers, _ := http.NewResponseController(out).Hijack()
		defer conn.Close()
		fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nX-Echo: %s\r\n\r\n", realKey)
		line, _ := buffers.ReadString('\n')
		fmt.Fprint(conn, request.Header.Get("Authorization")+request.Header.Get("Sec-WebSocket-Extensions")+" "+line)
	})
	response := must(w.client(false).RoundTrip(newRequest("GET https://api.test/", nil, bearer, "Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Extensions: permessage-deflate"))) //nolint:bodyclose // it is closed below
	defer response.Body.Close()
	fmt.Fprintln(response.Body.(io.Writer), "ping")
	if line, _ := bufio.NewReader(response.Body).ReadString('\n'); line != "Bearer "+placeholder+" ping\n" || response.Header.Get("X-Echo") != placeholder {
		t.Errorf("got %v and %q", response.Header, line)
	}
	if heard, _ := w.take(); heard[0].Header.Get("Authorization") != "Bearer "+realKey {
		t.Errorf("the server got %v", heard[0].Header)
	}
	if heard := w.wantPassed(w.do("GET https://api.test/", "", "Connection: Upgrade", "Upgrade: h2c")); heard.Header.Get("Upgrade") != "" {
		t.Errorf("another protocol was offered: %v", heard.Header)
	}
}

func TestAmbiguousRequestsAreRefused(t *testing.T) {
	w := newWorld(t, ignore)
	const (
		rest = " HTTP/1.1\r\nHost: api.test\r\n"
		last = "Connection: close\r\n\r\n"
		// These come first on each connection, so the bad head has to be found behind bodies that look like heads.
		good = "POST /a" + rest + "Content-Length: 7\r\n\r\nGET\r\n\r\n" + "POST /b" + rest + "Transfer-Encoding: chunked\r\n\r\n4;x\r\n\r\n\r\n\r\n0\r\nT: 1\r\n\r\n"
	)
	for request, status := range map[string]int{
		"GET /c%20d/@scope%2fname" + rest + last:                                       200,
		"POST /" + rest + "Content-Length: 1\r\nContent-Length: 1\r\n" + last + "x":    400,
		"POST /" + rest + "Content-Length: 1\r\nContent-Length: 2\r\n" + last + "xy":   400,
		"POST /" + rest + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n" + last: 400,
		"POST /" + rest + "Content-Length : 5\r\n" + last:                              400,
		"GET /" + rest + "Host: other.test\r\n" + last:                                 400,
		"GET /v1/../admin" + rest + last:                                               400,
		"GET /v1/%2e%2E/admin" + rest + last:                                           400,
		"GET /v1/..;/admin" + rest + last:                                              400,
		"GET /v1/..%2fadmin" + rest + last:                                             400,
		"GET /v1/%252e%252e/admin" + rest + last:                                       400,
		"GET /v1/a%5cb" + rest + last:                                                  400,
		"GET /v1/a%00" + rest + last:                                                   400,
		"GET /v1/a%2Fb" + rest + last:                                                  403,
		"GET /" + rest + "X-HTTP-Method-Override: DELETE\r\n" + last:                   400,
		"GET /?_method=DELETE" + rest + last:                                           400,
		"OPTIONS *" + rest + last:                                                      400,
		"TRACE /" + rest + last:                                                        405,
		"GET https://other.test/" + rest + last:                                        421,
		"GET / HTTP/1.1\r\nHost: api.test:8443\r\n" + last:                             421,
		"GET /" + rest + "X-Long: " + strings.Repeat("x", 32<<10) + "\r\n" + last:      431,
	} {
		statuses := w.raw(good + request)
		heard, events := w.take()
		wantHeard := 2
		if status == http.StatusOK {
			wantHeard = 3
		}
		if !slices.Equal(statuses, []int{200, 200, status}) || len(heard) != wantHeard || len(events) != 3 {
			t.Errorf("%.80q: got %v, %d requests at the server and %d events; want %d", request, statuses, len(heard), len(events), status)
		}
	}
}

func TestRulesAreNamedAndRequestsLogged(t *testing.T) {
	w := newWorld(t, ignore)
	w.allow([]string{"GET api.test/v1/**"}, []string{"GET api.test/v1/admin/**"})
	if refusal := w.wantRefused(w.do("DELETE https://api.test/v1/x", ""), 403, "allows only GET api.test/v1/**"); refusal.Flag != "--allow-host 'DELETE api.test/v1/x'" {
		t.Errorf("the flag is %q", refusal.Flag)
	}
	w.wantRefused(w.do("GET https://api.test/v1/%41dmin/", "", "Accept: application/json"), 403, `{"error":"escrow refused GET api.test/v1/%41dmin/: net.deny:GET api.test/v1/admin/**"`)
	w.wantRefused(w.do("GET https://api.test/v1/admin/info/refs?service=git-receive-pack", ""), 403, "net.deny")
	w.do("GET https://api.test/v1/x?private=1", "")
	if _, events := w.take(); len(events) != 1 || events[0].Request != "GET api.test/v1/x" || events[0].Rule != "net.hosts:GET api.test/v1/**" {
		t.Errorf("the events are %+v", events)
	}

	w.allow([]string{"api.test"}, nil)
	w.config.Sources = []Source{fixedSecrets{{Name: "KEY", Placeholder: placeholder, Value: realKey, Scope: must(policy.ParseScope("READ api.test")), WiderFlag: "--wider"}}}
	w.gate.Configure(w.config)
	w.wantPassed(w.do("POST https://api.test/", ""))
	w.wantRefused(w.do("POST https://api.test/", "", bearer), 403, "KEY goes only to READ api.test. To allow it, the user can add --wider")
}

func TestRequestIsLoggedBeforeItsAnswer(t *testing.T) {
	var w *world
	w = newWorld(t, func(out http.ResponseWriter, request *http.Request) {
		ignore(out, request)
		_, events := w.take()
		fmt.Fprint(out, len(events))
	})
	if got := w.do("POST https://api.test/", "an upload"); got.body != "1" {
		t.Errorf("the log had %s events when the server had the body", got.body)
	}
}

func TestWhatOnlyReads(t *testing.T) {
	var body []byte
	w := newWorld(t, func(_ http.ResponseWriter, request *http.Request) { body, _ = io.ReadAll(request.Body) })
	w.allow([]string{"READ api.test/**"}, nil)
	const asJSON = "Content-Type: application/json"
	for _, c := range []struct {
		reads              bool
		line, body, header string
	}{
		{true, "GET /r.git/info/refs?service=git-upload-pack", "", asJSON},
		{true, "POST /r.git/git-upload-pack", "0000", "Content-Type: application/x-git-upload-pack-request"},
		{false, "POST /repos/r/labels/git-upload-pack", "{}", asJSON},
		{false, "GET /r.git/info/refs?service=git-receive-pack", "", asJSON},
		{false, "POST /r.git/git-receive-pack", "0000", asJSON},
		{true, "POST /r.git/info/lfs/objects/batch", `{"operation":"download"}`, "Content-Type: application/vnd.git-lfs+json; charset=utf-8"},
		{false, "POST /r.git/info/lfs/objects/batch", `{"operation":"upload"}`, asJSON},
		{true, "POST /-/npm/v1/security/advisories/bulk", "{}", asJSON},
		{true, "POST /graphql", `{"variables":{"q":"mutation"},"query":"query A { issue { viewerSubscription, mutations(of: \"a mutation\") } }"}`, asJSON},
		{false, "POST /graphql", `{"query":"mutation { merge }"}`, asJSON},
		{false, "POST /graphql", `{"query":"query A { a } ,\ufeff\u006dutation B { merge }","operationName":"B"}`, asJSON},
		{false, "POST /graphql", `{"query":"\"described\" mutation { merge }"}`, asJSON},
		{false, "POST /graphql", `{"query":"# a\nmutation{merge}"}`, asJSON},
		{false, "POST /graphql", `{"query":"{a}","Query":"mutation{merge}"}`, asJSON},
		{false, "POST /graphql", `[{"query":"{a}"}]`, asJSON},
		{false, "POST /graphql?query=mutation", `{"query":"{a}"}`, asJSON},
		{false, "POST /graphql", `{"query":"{a}","x":"&query=mutation{merge}&"}`, "Content-Type: application/x-www-form-urlencoded"},
		{false, "GET /socket", "", "Upgrade: websocket"},
		{false, "PUT /package", "{}", asJSON},
	} {
		got := w.do(strings.Replace(c.line, " ", " https://api.test", 1), c.body, c.header)
		if heard, _ := w.take(); (got.StatusCode == http.StatusOK) != c.reads || (len(heard) == 1) != c.reads || c.reads && string(body) != c.body {
			t.Errorf("%s with %s: got %d %q, and the server %q", c.line, c.body, got.StatusCode, got.body, body)
		}
	}
}

func TestOpenRequestsAreLimited(t *testing.T) {
	w := newWorld(t, ignore)
	w.gate.requests.Add(maxRequests)
	w.wantRefused(w.do("GET https://api.test/", ""), 503, "limit of 1024 open requests")
	w.gate.requests.Add(-2)
	w.wantPassed(w.do("GET https://api.test/", ""))
}
