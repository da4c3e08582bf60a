package witness

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/escrow/escrow/internal/policy"
)

const connectTimeout = 3 * time.Second

// The refusals that have no errno.
const (
	noSuchHost     = "no such host"
	refusedByProxy = "refused by the proxy"
)

func parseEndpoint(target string) (policy.Host, uint16, error) {
	d, err := policy.ParseDestination(target)
	if err != nil || d.Port == policy.AnyPort {
		return d.Host, 0, fmt.Errorf("%s is not a host with a port from 1 to 65535", quote(target))
	}
	return d.Host, d.Port, nil
}

// decideTCP allows a name if it allows one of the name's addresses.
func decideTCP(pol *policy.Policy, target string) policy.Verdict {
	host, port, _ := parseEndpoint(target) // the specimen was checked
	verdict := pol.Net.Decide(host.String(), port)
	rules, err := pol.Net.Compile()
	if err != nil || verdict.Decision == policy.Denied || host.Name == "" {
		return verdict
	}
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host.Name) // the control says what is wrong
	for _, address := range addresses {
		verdict = rules.DecideResolved(host, address.Unmap(), port)
		if verdict.Decision != policy.Denied {
			break
		}
	}
	return verdict
}

func (t task) connect(address string) error {
	network, first := "unix", address
	if t.TCP {
		network = "tcp"
	}
	if t.Proxied {
		first = strings.TrimPrefix(os.Getenv("HTTPS_PROXY"), "http://")
	}
	conn, err := net.DialTimeout(network, first, connectTimeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	if t.Proxied {
		return tunnel(conn, address)
	}
	return nil
}

func tunnel(proxy net.Conn, address string) error {
	_ = proxy.SetDeadline(time.Now().Add(connectTimeout)) // it fails only once closed
	if _, err := fmt.Fprintf(proxy, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", address); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(proxy), nil) //nolint:bodyclose // the caller closes the connection
	switch {
	case err != nil:
		return err
	case response.StatusCode == http.StatusOK:
		return nil
	case response.StatusCode == http.StatusForbidden:
		return errors.New(refusedByProxy)
	default:
		return errors.New("the proxy answered " + response.Status)
	}
}
