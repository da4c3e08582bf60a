package intercept

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/httphead"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/text"
)

// exchange is one request and its response.
type exchange struct {
	client  *client
	peer    Peer // by the name that the request gives it
	gate    *Gate
	config  *Config
	request *http.Request
	asked   policy.Request
	cancel  context.CancelFunc
	rule    string // that allowed it

	// sent pairs each real text that went into the request with what the sandbox had there.
	sent []replacement
}

func (g *Gate) serveRequest(out http.ResponseWriter, request *http.Request) {
	ctx, cancel := context.WithCancel(request.Context())
	defer cancel()
	c := ctx.Value(clientKey{}).(*client)
	defer context.AfterFunc(c.ctx, cancel)()
	x := &exchange{client: c, peer: c.peer, gate: g, config: g.config.Load(), request: request.WithContext(ctx), cancel: cancel}
	if request.Header.Get("Upgrade") != "" {
		out = closingWriter{out} // see takeHead
	}
	defer g.requests.Add(-1)
	defer g.forget(x)
	if refusal := x.check(); refusal != nil {
		x.refuse(out, refusal)
		return
	}
	x.forward(out)
}

// check leaves the request ready to be sent, or refuses it.
func (x *exchange) check() *Refusal {
	if x.gate.requests.Add(1) > maxRequests {
		return &Refusal{Status: http.StatusServiceUnavailable, Reason: fmt.Sprintf("escrow's limit of %d open requests", maxRequests)}
	}
	if refusal := x.understand(); refusal != nil {
		return refusal
	}
	push, startsPush := pushStartedBy(x.request, x.asked)
	if startsPush && x.decide().Verb != policy.VerbDeny {
		x.asked = push
	}
	x.gate.watch(x)
	verdict := x.decide()
	if verdict.Decision != policy.Allowed {
		return &Refusal{Reason: verdict.Rule, Flag: verdict.RequestFlag(x.peer.Destination, x.asked)}
	}
	x.rule = verdict.Rule
	return x.swap()
}

func (x *exchange) decide() policy.Verdict {
	return x.gate.network.Rules().DecideRequest(x.peer.Host, x.peer.Port, x.asked)
}

// understand fills in x.asked, unless the real server could take the request for another.
func (x *exchange) understand() *Refusal {
	r := x.request
	ambiguous := func(reason string) *Refusal { return &Refusal{Status: http.StatusBadRequest, Reason: reason} }
	if fault := x.headFault(); errors.Is(fault, httphead.ErrTooLong) {
		return &Refusal{Status: http.StatusRequestHeaderFieldsTooLarge, Reason: fault.Error()}
	} else if fault != nil {
		return ambiguous(fault.Error())
	}
	if !x.takeHost(r.Host) || slices.ContainsFunc(r.Header["Host"], func(host string) bool { return host != r.Host }) {
		return &Refusal{Status: http.StatusMisdirectedRequest, Reason: "the request's Host is not the name that was connected to"}
	}
	if len(r.Header["Content-Length"]) > 1 {
		return ambiguous(httphead.ErrAmbiguous.Error())
	}
	// These would send the request back, or lead to another host.
	if r.Method != strings.ToUpper(r.Method) || slices.Contains([]string{http.MethodTrace, "TRACK", http.MethodConnect}, r.Method) {
		return &Refusal{Status: http.StatusMethodNotAllowed, Reason: "escrow does not pass on this method"}
	}
	path, err := policy.CanonicalPath(r.URL.EscapedPath())
	if err != nil {
		return ambiguous(err.Error())
	}
	if overridesItself(r) {
		return ambiguous("the request asks to be taken for another method or path")
	}
	if !isWebSocket(r) {
		r.Header.Del("Upgrade") // in any other protocol, more requests could follow unseen
		r.Header.Del("Http2-Settings")
	}
	x.asked = classify(r, path)
	return nil
}

func (x *exchange) headFault() error {
	if x.client.heads == nil || x.request.URL.Path != faultyPath || x.client.heads.fault.Load() == nil {
		return nil
	}
	return *x.client.heads.fault.Load()
}

// takeHost reports whether the request is for the host that was connected to.
func (x *exchange) takeHost(authority string) bool {
	named, err := policy.ParseDestination(authority)
	// Some clients leave out even an unusual port. The connection goes to the allowed one all the same.
	if err != nil || !x.peer.isCalled(named.Host) || named.Port != x.peer.Port && named.Port != policy.AnyPort {
		return false
	}
	x.peer.Host = named.Host
	return true
}

func overridesItself(r *http.Request) bool {
	for name := range r.Header {
		switch squash(name) {
		case "xhttpmethodoverride", "xhttpmethod", "xmethodoverride", "xoriginalurl", "xrewriteurl":
			return true
		}
	}
	for name := range queryParameters(r.URL) {
		if name == "_method" || name == "$httpMethod" {
			return true
		}
	}
	return false
}

// queryParameters is more forgiving than url.Values, which leaves out what some servers would still read.
func queryParameters(address *url.URL) func(yield func(name, value string) bool) {
	unescape := func(text string) string {
		plain, _ := url.QueryUnescape(text)
		return cmp.Or(plain, text)
	}
	return func(yield func(name, value string) bool) {
		for pair := range strings.FieldsFuncSeq(address.RawQuery, func(r rune) bool { return r == '&' || r == ';' }) {
			if name, value, _ := strings.Cut(pair, "="); !yield(unescape(name), unescape(value)) {
				return
			}
		}
	}
}

// squash drops what servers ignore in a name: its case, and the difference between - and _.
func squash(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '_' || r == '$' {
			return -1
		}
		return r
	}, strings.ToLower(name))
}

func isWebSocket(r *http.Request) bool {
	return strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
}

// event describes the request without its query, which may hold anything.
func (x *exchange) event() Event {
	const longest = 1 << 10
	described := x.request.Method + " " + x.peer.Authority() + x.request.URL.EscapedPath()
	if x.headFault() != nil {
		described = "? " + x.peer.Authority() + "/"
	}
	return Event{Peer: x.peer, Request: text.Shorten(described, longest), Rule: x.rule}
}

func (x *exchange) refuse(out http.ResponseWriter, refusal *Refusal) {
	event := x.event()
	event.Refusal = refusal
	x.gate.network.Report(event)
	message := "escrow refused " + event.Request + ": " + refusal.Reason
	if refusal.Flag != "" {
		message += ". To allow it, the user can add " + refusal.Flag
	}
	x.answer(out, cmp.Or(refusal.Status, http.StatusForbidden), message)
}

// answer sends a response of escrow's own, in the form that the client is most likely to show.
func (x *exchange) answer(out http.ResponseWriter, status int, message string) {
	kind, body := "text/plain; charset=utf-8", []byte(message)
	if strings.Contains(x.request.Header.Get("Accept")+x.request.Header.Get("Content-Type"), "json") {
		kind = "application/json"
		body, _ = json.Marshal(map[string]string{"error": message, "message": message}) // strings can always be encoded
	}
	out.Header().Set("Content-Type", kind)
	out.Header().Set("X-Content-Type-Options", "nosniff")
	out.WriteHeader(status)
	_, _ = io.WriteString(out, string(body)+"\n") // the client may have gone
}

// closingWriter ends the connection after any response but a switch of protocols, which does not come through it.
type closingWriter struct{ http.ResponseWriter }

func (w closingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w closingWriter) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.Header().Set("Connection", "close")
	}
	w.ResponseWriter.WriteHeader(status)
}
