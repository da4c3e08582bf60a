package authority

import (
	"crypto/x509"
	"errors"
	"fmt"
	"testing"
	"time"
)

func mustNew(t *testing.T, names ...string) *Authority {
	t.Helper()
	a, err := New(names)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

// chainFor has the authority sign for host, whether or not it covers it.
func chainFor(t *testing.T, a *Authority, host string) []*x509.Certificate {
	t.Helper()
	certificate, err := sign(serverTemplate(canonical(host), time.Now(), serverLifetime), a)
	if err != nil {
		t.Fatal(err)
	}
	return []*x509.Certificate{certificate.Leaf}
}

func verify(a *Authority, leaf *x509.Certificate, host string, at time.Time) error {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(a.PEM())
	_, err := leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: pool, CurrentTime: at})
	return err
}

func TestAuthorityVouchesOnlyForItsNames(t *testing.T) {
	for _, c := range []struct{ names, covered, excluded []string }{
		{[]string{"API.test.", "*.example.com"}, []string{"api.test", "Api.Test.", "a.example.com", "a.b.example.com"}, []string{"other.test", "myapi.test", "10.0.0.1", "::1"}},
		{[]string{"10.1.0.0/16", "192.0.2.7"}, []string{"10.1.2.3", "::ffff:192.0.2.7"}, []string{"10.2.0.1", "192.0.2.8", "2001:db8::1", "api.test"}},
		{[]string{"2001:db8::1", "api.test"}, []string{"[2001:db8::1]", "api.test"}, []string{"2001:db8::2", "10.0.0.1"}},
		{nil, nil, []string{"api.test", "10.0.0.1"}},
	} {
		a := mustNew(t, c.names...)
		for _, host := range c.covered {
			certificate, err := a.Certificate(host)
			if err == nil {
				err = verify(a, certificate.Leaf, canonical(host), time.Now())
			}
			if err != nil || !a.Covers(host) {
				t.Errorf("%v does not cover %s: %v", c.names, host, err)
			}
		}
		for _, host := range c.excluded {
			if _, err := a.Certificate(host); err == nil || a.Covers(host) {
				t.Errorf("%v covers %s", c.names, host)
			}
			var invalid x509.CertificateInvalidError
			if err := verify(a, chainFor(t, a, host)[0], host, time.Now()); !errors.As(err, &invalid) || invalid.Reason != x509.CANotAuthorizedForThisName {
				t.Errorf("the constraints for %v let the key sign for %s: %v", c.names, host, err)
			}
		}
	}
	a := mustNew(t, "api.test", "*.example.com")
	for _, host := range []string{"", "example.com", "sub.api.test", "*.example.com", "a b.example.com"} {
		if a.Covers(host) {
			t.Errorf("%q is covered", host)
		}
	}
}

func TestBadNames(t *testing.T) {
	for _, name := range []string{"", "*", "a.*.test", "api.test:443", "a..test", "10.0.0.0/33"} {
		if _, err := New([]string{name}); err == nil {
			t.Errorf("%q was accepted", name)
		}
	}
}

func TestCertificatesFollowTheClock(t *testing.T) {
	a, start := mustNew(t, "api.test"), time.Now()
	for _, days := range []int{0, 44, 89, 400, 1} {
		now := start.AddDate(0, 0, days)
		a.now = func() time.Time { return now }
		certificate, err := a.Certificate("api.test")
		if err != nil {
			t.Fatal(err)
		}
		if err := errors.Join(verify(a, certificate.Leaf, "api.test", now.Add(-day)), verify(a, certificate.Leaf, "api.test", now.Add(30*day))); err != nil {
			t.Errorf("after %d days: %v", days, err)
		}
		if again, _ := a.Certificate("API.test"); again != certificate {
			t.Errorf("after %d days the certificate is not kept", days)
		}
	}
}

func TestCacheIsBounded(t *testing.T) {
	a := mustNew(t, "*.test")
	for i := range maxCached + 1 {
		if _, err := a.Certificate(fmt.Sprint("h", i, ".test")); err != nil || len(a.issued) > maxCached {
			t.Fatalf("%d are kept: %v", len(a.issued), err)
		}
	}
}
