package egress

import (
	"context"
	"fmt"
	"io"

	"github.com/escrow/escrow/internal/policy"
)

// Pipe joins in and out to a destination, through the proxy that environ names. It runs inside a
// sandbox that has a Proxy, for a program that ignores the proxy variables, and returns when the server closes.
func Pipe(environ []string, to policy.Destination, in io.Reader, out io.Writer) error {
	proxy, err := parseProxy(proxySettingsFrom(environ).https)
	if err != nil {
		return err
	}
	server := target{to.Host, to.Port}
	conn, err := proxy.tunnel(context.Background(), server)
	if err != nil {
		return fmt.Errorf("connect to %s: %w", server, err)
	}
	defer conn.Close()
	go func() {
		_, _ = io.Copy(conn, in) // a broken connection ends the other direction too
		_ = conn.CloseWrite()
	}()
	_, err = io.Copy(out, conn)
	return err
}
