package app

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/escrow/escrow/internal/credential"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/intercept"
	"github.com/escrow/escrow/internal/policy"
)

// isURL reports whether a target is a URL, or a request as the log spells it, and not a path.
func isURL(target string) bool {
	if scheme, _, ok := strings.Cut(target, "://"); ok {
		return !strings.Contains(scheme, "/")
	}
	method, _, hasMethod := strings.Cut(target, " ")
	_, err := os.Lstat(target)
	return hasMethod && method == strings.ToUpper(method) && policy.CheckHost(target) == nil && err != nil
}

// parseURL reads `[METHOD ]URL`. The method is "" if none was given.
func parseURL(target string) (method string, parsed *url.URL, port uint16, err error) {
	address := target
	if first, rest, found := strings.Cut(target, " "); found && !strings.Contains(first, "://") {
		method, address = strings.ToUpper(first), strings.TrimSpace(rest)
		if strings.ContainsAny(method, "|,*") || method == "READ" || policy.CheckHost(method+" example.com") != nil {
			return "", nil, 0, hint.Wrap(fmt.Errorf("%q is not a request's method", first), "write one request, as in 'POST https://HOST/PATH'")
		}
		if !strings.Contains(address, "://") {
			address = "https://" + address
		}
	}
	parsed, err = url.Parse(address)
	if err != nil || parsed.Hostname() == "" {
		return "", nil, 0, hint.Wrap(fmt.Errorf("%q is not a URL with a host", target), "write it as https://HOST or tcp://HOST:PORT")
	}
	number := map[string]uint64{"http": 80, "ws": 80, "https": 443, "wss": 443, "ssh": 22, "git": 9418}[parsed.Scheme]
	if parsed.Port() != "" {
		number, err = strconv.ParseUint(parsed.Port(), 10, 16)
	}
	if err != nil || number == 0 {
		return "", nil, 0, hint.Wrap(fmt.Errorf("%q has no port from 1 to 65535", target), "write it as %s://HOST:PORT", parsed.Scheme)
	}
	return method, parsed, uint16(number), nil
}

func (a *App) explainURL(p *policy.Policy, target string) (Explanation, error) {
	method, parsed, port, err := parseURL(target)
	if err != nil {
		return Explanation{}, err
	}
	e := Explanation{Target: target, Connect: new(p.Net.Decide(parsed.Hostname(), port))}
	host, hostErr := policy.ParseHost(parsed.Hostname())
	rules, rulesErr := p.Net.Compile()
	if hostErr != nil || rulesErr != nil {
		return e, nil //nolint:nilerr // the verdict has the reason
	}
	to := policy.Destination{Host: host, Port: port}
	if e.Connect.Decision == policy.Denied {
		e.Lift = p.Net.Lift(parsed.Hostname(), port)
		if offer, found := credential.FindOffers(p, a.Environ).For(to); found && e.Connect.Verb != policy.VerbDeny {
			e.Use = offer.Flags()
		}
		return e, nil
	}
	isOpened := rules.Opens(host, port)
	if names := rules.SecretsOf(host, port); len(names) > 0 {
		e.Notes = append(e.Notes, "escrow reads the requests to this host, and holds for it: "+strings.Join(names, ", "))
	}
	isWeb := slices.Contains([]string{"http", "https", "ws", "wss"}, parsed.Scheme)
	switch isRequest := method != "" || isWeb && parsed.Path != ""; {
	case isRequest && isOpened:
		e.Request, e.Lift = explainRequest(rules, to, cmp.Or(method, http.MethodGet), parsed)
	case isRequest:
		e.Request = e.Connect
	case isOpened:
		e.Notes = append(e.Notes, "each request has a verdict of its own: ask as in 'POST https://"+to.Authority()+"/PATH'")
	}
	return e, nil
}

func explainRequest(rules *policy.NetRules, to policy.Destination, method string, address *url.URL) (_ *policy.Verdict, lift string) {
	request, err := intercept.Describe(method, address)
	if err != nil {
		return &policy.Verdict{Decision: policy.Denied, Rule: err.Error(), Source: "builtin"}, ""
	}
	request.Reads = request.Reads && !strings.HasPrefix(address.Scheme, "ws")
	verdict := rules.DecideRequest(to.Host, to.Port, request)
	if verdict.Decision == policy.Denied {
		lift = cmp.Or(verdict.RequestFlag(to, request), verdict.Lift())
	}
	return &verdict, lift
}
