package intercept

import (
	"bufio"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"time"
)

// client is one connection from the sandbox.
type client struct {
	net.Conn
	ctx    context.Context
	peer   Peer
	reader *bufio.Reader
	isTLS  bool
	heads  *headChecker // nil for HTTP/2

	closing sync.Once
	closed  chan struct{}
}

// clientKey finds the client in a request's context.
type clientKey struct{}

func newClient(ctx context.Context, conn net.Conn, peer Peer) *client {
	return &client{Conn: conn, ctx: ctx, peer: peer, reader: bufio.NewReader(conn), closed: make(chan struct{})}
}

// clientOf finds the client beneath whatever greet has put around it.
func clientOf(conn net.Conn) *client {
	switch outer := conn.(type) {
	case *tls.Conn:
		return clientOf(outer.NetConn())
	case *headChecker:
		return clientOf(outer.Conn)
	}
	return conn.(*client)
}

func (c *client) Read(into []byte) (int, error) { return c.reader.Read(into) }

func (c *client) Close() error {
	defer c.closing.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// greet does the TLS handshake, if the client starts one, and returns the connection on which HTTP is spoken.
func (c *client) greet(config *tls.Config) (net.Conn, error) {
	const handshakeRecord = 22
	_ = c.SetDeadline(time.Now().Add(greetingTimeout))
	defer c.SetDeadline(time.Time{}) //nolint:errcheck // it fails only if the connection is closed
	first, err := c.reader.Peek(1)
	if err != nil {
		return nil, err
	}
	var plain net.Conn = c
	if c.isTLS = first[0] == handshakeRecord; c.isTLS {
		secure := tls.Server(c, config)
		if err := secure.Handshake(); err != nil || secure.ConnectionState().NegotiatedProtocol == "h2" {
			return secure, err
		}
		plain = secure
	}
	c.heads = newHeadChecker(plain)
	return c.heads, nil
}

// oneConnection is a listener that has a single connection to give.
type oneConnection struct{ conn net.Conn }

func (l *oneConnection) Accept() (net.Conn, error) {
	conn := l.conn
	if l.conn = nil; conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (*oneConnection) Close() error   { return nil }
func (*oneConnection) Addr() net.Addr { return &net.TCPAddr{} }
