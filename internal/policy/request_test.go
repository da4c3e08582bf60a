package policy

import (
	"slices"
	"strings"
	"testing"
)

func TestRequestRules(t *testing.T) {
	own := func(values ...string) (entries []NetEntry) {
		for _, value := range values {
			entries = append(entries, NetEntry{Value: strings.TrimPrefix(value, "implied "), Implied: strings.HasPrefix(value, "implied ")})
		}
		return entries
	}
	for _, c := range []struct {
		net             Net
		allows, refuses []string
	}{
		{Net{Hosts: own("GET a.test/v1/**")}, []string{"GET /v1", "GET /v1/", "HEAD /v1/a/b", "GET /%761/a"}, []string{"POST /v1/a", "GET /v10", "GET /V1/a", "GET //v1/a", "GET /v1/a%2fb"}},
		{Net{Hosts: own("put|POST a.test/*/x*.json", "* a.test/open/*")}, []string{"PUT /a/x1.json", "DELETE /open/a"}, []string{"GET /a/x.json", "PUT /a/b/x.json", "GET /open/a/b"}},
		{Net{Hosts: own("GET a.test/projects/*%2f*/**")}, []string{"GET /projects/a%2Fb/issues"}, []string{"GET /projects/a/b"}},
		{Net{Hosts: own("a.test"), Deny: own("POST a.test/files/**")}, []string{"GET /files", "POST /other"}, []string{"POST /files", "POST //Files;v=1/", "POST /a%2fb"}},
		// The user's rule narrows the host, however else that is allowed.
		{Net{Mode: NetAllow, Hosts: own("a.test", "implied a.test", "GET a.test")}, []string{"GET /"}, []string{"POST /"}},
		{Net{Hosts: own("GET a.test/x", "implied GET a.test")}, []string{"GET /x"}, []string{"GET /"}},
		// One that came with a credential does not.
		{Net{Hosts: own("a.test", "implied GET a.test")}, []string{"POST /"}, nil},
	} {
		rules, err := c.net.Compile()
		if err != nil {
			t.Fatal(err)
		}
		host := Host{Name: "a.test"}
		if !rules.Opens(host, 443) || rules.Opens(host, 8443) || rules.Opens(Host{Name: "b.test"}, 443) || rules.Decide(host, 443).Decision != Allowed || c.net.Open() {
			t.Errorf("%v opens or allows the wrong connections", c.net)
		}
		for _, line := range slices.Concat(c.allows, c.refuses) {
			method, escaped, _ := strings.Cut(line, " ")
			path, err := CanonicalPath(escaped)
			if verdict := rules.DecideRequest(host, 443, Request{Method: method, Path: path}); err != nil || (verdict.Decision == Allowed) != slices.Contains(c.allows, line) {
				t.Errorf("%v: %s gives %v, %v", c.net, line, verdict, err)
			}
		}
	}
}

func TestBadRequestRules(t *testing.T) {
	for entry, want := range map[string]string{
		"FETCH a.test/x": "is not a method", "GET POST a.test": "join methods", "GET a.test/x?y=1": "without a query",
		"GET a.test/../x": ". or ..", "GET https://a.test/x": "it is a URL", "GET /x": "bad host", "10.0.0.0/x": "not a CIDR",
	} {
		if err := CheckHost(entry); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", entry, err, want)
		}
	}
}
