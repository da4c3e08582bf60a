package egress

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/escrow/escrow/internal/policy"
)

// requestTimeout is how long a Proxy's client has to send the head of its request.
const requestTimeout = 30 * time.Second

// Proxy serves a sandbox that has neither a network namespace nor a supervisor. It is an HTTP
// proxy on the host's loopback, and forwards what the policy allows.
type Proxy struct {
	forwarder
	listener *net.TCPListener
	waiting  atomic.Int64 // clients whose socket is not yet attached to a connection
	online   atomic.Bool  // the policy allows some host
}

// StartProxy starts a Proxy.
func StartProxy(config Config) (*Proxy, error) {
	p := &Proxy{}
	p.init(config)
	err := p.Update(config.Net)
	if err != nil {
		return nil, err
	}
	if p.listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopback4(), 0))); err != nil {
		return nil, fmt.Errorf("start the sandbox's proxy: %w", err)
	}
	go p.acceptClients()
	return p, nil
}

// Addr is where the Proxy listens.
func (p *Proxy) Addr() netip.AddrPort { return addrOf(p.listener.Addr()) }

func addrOf(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
}

// Environ returns env with the variables that send programs to the Proxy in place of any others.
func (p *Proxy) Environ(env []string) []string {
	direct := "localhost,127.0.0.1,::1"
	if rules := p.router.rules.Load(); len(rules.OpenedLocalPorts()) > 0 {
		direct = listLocalPorts(rules.DirectLocalPorts())
	}
	url := "http://" + p.Addr().String()
	env = append(Environ(env), "http_proxy="+url, "HTTP_PROXY="+url, "https_proxy="+url, "HTTPS_PROXY="+url, "no_proxy="+direct, "NO_PROXY="+direct)
	env = append(env, "YARN_HTTPS_PROXY="+url) // Yarn 2 and later read no other
	if p.online.Load() {
		env = append(env, "NODE_USE_ENV_PROXY=1") // some versions of Node warn of it
	}
	return env
}

// listLocalPorts spells ports of the loopback for no_proxy, which has no way to leave one port out.
func listLocalPorts(ports []uint16) string {
	var entries []string
	for _, port := range ports {
		entries = append(entries, fmt.Sprintf("localhost:%d,127.0.0.1:%[1]d,[::1]:%[1]d", port))
	}
	return strings.Join(entries, ",")
}

// Update puts a new policy in force and cuts the connections that it does not
// allow. On an error the old policy stays.
func (p *Proxy) Update(next policy.Net) error {
	p.updating.Lock()
	defer p.updating.Unlock()
	rules, err := next.Compile()
	if err == nil {
		p.online.Store(next.Online())
		p.enforce(rules)
	}
	return err
}

// Close passes on what the sandbox has already sent, and then ends every connection.
func (p *Proxy) Close() {
	p.drain(func() bool { return p.waiting.Load() > 0 || readable(p.listener) })
	_ = p.listener.Close()
	p.closeConnections()
}

func (p *Proxy) acceptClients() {
	for {
		conn, err := p.listener.AcceptTCP()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
		case p.waiting.Add(1) > int64(p.capacity):
			p.waiting.Add(-1)
			reset(conn)
		default:
			go p.handleClient(conn)
		}
	}
}

func (p *Proxy) handleClient(conn *net.TCPConn) {
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
	request := &proxyRequest{}
	to, err := request.read(conn)
	_ = conn.SetReadDeadline(time.Time{})
	c := &connection{request: request, to: to}
	if err != nil {
		writeStatus(conn, http.StatusBadRequest, err.Error())
	}
	if err != nil || !p.register(c, OpConnect) {
		p.waiting.Add(-1)
		_ = conn.Close()
		return
	}
	c.attach(&c.inside, conn)
	p.waiting.Add(-1)
	p.serve(c)
}
