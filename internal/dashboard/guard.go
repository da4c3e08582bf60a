package dashboard

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/escrow/escrow/internal/hint"
)

// With no Trusted Types policy allowed, the page cannot turn a string into markup at all.
var securityHeaders = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"X-Content-Type-Options":       "nosniff",
	"Referrer-Policy":              "same-origin",
	"Cache-Control":                "no-store",
}

const ticketLife = 2 * time.Minute

var (
	errSandboxed = errors.New("the dashboard does not answer a sandbox")
	errUnseen    = errors.New("the dashboard answers only your own programs outside any sandbox, and cannot see which one this is")
)

// checkSite keeps out other sites: by DNS rebinding, and from other local ports.
func (s *Server) checkSite(r *request) error {
	host := r.Host
	if host != fmt.Sprintf("127.0.0.1:%d", s.address.Port()) && host != fmt.Sprintf("localhost:%d", s.address.Port()) {
		return refuse(http.StatusForbidden, "the Host must be %s", s.address)
	}
	origins := r.Header.Values("Origin")
	if (len(origins) > 0 || r.Method == http.MethodPost) && !slices.Equal(origins, []string{"http://" + host}) {
		return refuse(http.StatusForbidden, "the Origin must be http://%s", host)
	}
	return nil
}

// checkClient judges the process at the other end of a connection.
func (s *Server) checkClient(c *connection) error {
	err := s.peers.check(c.peer, s.address)
	if errors.Is(err, errUnseen) {
		if s.TokenOnly {
			return nil
		}
		err = hint.Wrap(err, "through `ssh -L`, or from Windows to WSL, use `escrow ui --token-only`")
	}
	if err != nil {
		return statusError{http.StatusForbidden, err}
	}
	return nil
}

func (s *Server) checkToken(r *request) error {
	if given, found := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); !found || !sameSecret(given, s.token) {
		return hint.Wrap(refuse(http.StatusUnauthorized, "this page does not have the dashboard's token"), "open the whole address that `escrow ui` printed")
	}
	return nil
}

// redeem trades the ticket, which was in a browser's argv, for the token, which never is.
func (s *Server) redeem(in struct{ Ticket string }) (any, error) {
	if s.TokenOnly || !sameSecret(in.Ticket, s.ticket) || time.Since(s.started) > ticketLife || s.redeemed.Swap(true) {
		return nil, hint.Wrap(refuse(http.StatusUnauthorized, "this link has been used, or is too old"), "open the address that `escrow ui` printed")
	}
	return map[string]string{"token": s.token}, nil
}

func sameSecret(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
