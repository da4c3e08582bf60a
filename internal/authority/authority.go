// Package authority makes the certificates with which the keeper ends TLS, and makes programs in the sandbox trust them.
//
// An [Authority] has its key in memory only, and can vouch only for the names that it was made for. [Roots] are the
// authorities that the host trusts. The keeper verifies real servers with them, and the sandbox gets a copy of them with
// escrow's own added:
//
//	own, err := authority.New([]string{"api.example.com"})
//	roots := authority.HostRoots(home, os.Environ())
//	files := roots.Files([]*authority.Authority{own}, false) // to be put in dir, with roots.Settings(dir)
//	env = roots.Environ(env, dir, false, netip.AddrPort{})
//
// Nothing here writes a file.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	day = 24 * time.Hour
	// backdating allows for a clock that is set back during a session.
	backdating        = 2 * day
	authorityLifetime = 3650 * day
	// serverLifetime is well below the most that Apple's systems accept. A certificate is replaced when half of it has passed.
	serverLifetime = 90 * day
	// pinnedLifetime is the most that Apple's systems accept from a private authority, less the backdating.
	pinnedLifetime = 820 * day
	// maxCached bounds what a command can make the keeper hold by asking for ever more names under a wildcard.
	maxCached = 1024
)

// An Authority issues certificates for a fixed set of names.
type Authority struct {
	names names
	key   *ecdsa.PrivateKey
	// template stands in for the parsed certificate, which a start has no time to parse.
	template *x509.Certificate
	der      []byte
	now      func() time.Time
	// pinned has a self-signed certificate for each single address, which is trusted as it is. BoringSSL, and so Bun and
	// Claude Code, refuses an address from an authority that has any constraint on addresses.
	pinned map[string]*tls.Certificate

	mu     sync.Mutex
	issued map[string]*tls.Certificate
}

// New makes an authority in memory, name-constrained to names: DNS names, "*.example.com", or IP addresses and CIDRs.
// Everything else is excluded.
func New(names []string) (*Authority, error) {
	covered, err := parseNames(names)
	if err != nil {
		return nil, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("making a key for the session's certificate authority: %w", err)
	}
	// Verifiers look an issuer up by its name and its key's identifier, and a session may have several authorities.
	id := rand.Text()[:20]
	now := time.Now()
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"escrow"}, CommonName: "escrow session " + id},
		SubjectKeyId:          []byte(id),
		NotBefore:             now.Add(-backdating),
		NotAfter:              now.Add(authorityLifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	covered.constrain(template)
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, fmt.Errorf("making the session's certificate authority: %w", err)
	}
	a := &Authority{
		names: covered, key: key, template: template, der: der, now: time.Now,
		pinned: map[string]*tls.Certificate{}, issued: map[string]*tls.Certificate{},
	}
	for _, address := range covered.addresses {
		if a.pinned[address], err = sign(serverTemplate(address, now, pinnedLifetime), nil); err != nil {
			return nil, fmt.Errorf("making a certificate for %s: %w", address, err)
		}
	}
	return a, nil
}

// Covers reports whether the authority issues certificates for host, a name or an address without a port.
func (a *Authority) Covers(host string) bool { return a.names.cover(canonical(host)) }

// PEM returns the certificates that a program must trust.
func (a *Authority) PEM() []byte {
	text := encodePEM(a.der)
	for _, address := range a.names.addresses {
		text = append(text, encodePEM(a.pinned[address].Leaf.Raw)...)
	}
	return text
}

// Certificate returns a server's certificate for host. It is safe for concurrent use.
func (a *Authority) Certificate(host string) (*tls.Certificate, error) {
	host = canonical(host)
	if !a.names.cover(host) {
		return nil, fmt.Errorf("the session's certificate authority does not cover %q", host)
	}
	if pinned := a.pinned[host]; pinned != nil {
		return pinned, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	now := a.now()
	if cached := a.issued[host]; cached != nil && now.After(cached.Leaf.NotBefore) && cached.Leaf.NotAfter.Sub(now) > serverLifetime/2 {
		return cached, nil
	}
	certificate, err := sign(serverTemplate(host, now, serverLifetime), a)
	if err != nil {
		return nil, fmt.Errorf("making a certificate for %s: %w", host, err)
	}
	if len(a.issued) >= maxCached {
		clear(a.issued)
	}
	a.issued[host] = certificate
	return certificate, nil
}

func serverTemplate(host string, now time.Time, lifetime time.Duration) *x509.Certificate {
	id := rand.Text()[:20]
	template := &x509.Certificate{
		// OpenSSL and GnuTLS would hold a common name against the constraints on DNS names, even if it is an address.
		Subject:               pkix.Name{Organization: []string{"escrow"}, OrganizationalUnit: []string{id}},
		SubjectKeyId:          []byte(id),
		NotBefore:             now.Add(-backdating),
		NotAfter:              now.Add(lifetime),
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	if address, err := netip.ParseAddr(host); err == nil {
		template.IPAddresses = []net.IP{address.AsSlice()}
	} else {
		template.DNSNames = []string{host}
	}
	return template
}

// sign makes a server's certificate with a new key. Without an issuer, it is self-signed.
func sign(template *x509.Certificate, issuer *Authority) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	parent, signer := template, key
	if issuer != nil {
		parent, signer = issuer.template, issuer.key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
