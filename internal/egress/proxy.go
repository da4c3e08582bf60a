package egress

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/escrow/escrow/internal/policy"
)

// requestTimeout is how long a Proxy's client has to send the head of its request.
const requestTimeout = 30 * time.Second

// Proxy serves a sandbox that has no network namespace of its own. It is an HTTP
// proxy on the host's loopback, and forwards what the policy allows.
type Proxy struct {
	forwarder
	listener *net.TCPListener
	waiting  atomic.Int64 // clients whose socket is not yet attached to a connection
	online   atomic.Bool  // the policy allows some host
	callers  sync.Map     // the caller behind each source port
}

// StartProxy starts a Proxy. It ignores config.Inside.
func StartProxy(config Config) (*Proxy, error) {
	p := &Proxy{}
	p.init(config, nil)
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
// trapped says that the isolation sends a program's own connections to the Proxy too.
func (p *Proxy) Environ(env []string, trapped bool) []string {
	direct := "localhost,127.0.0.1,::1"
	if rules := p.router.rules.Load(); !trapped && len(rules.OpenedLocalPorts()) > 0 {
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

// Introduce says which process has connected to the Proxy from a port.
func (p *Proxy) Introduce(port uint16, pid int, process string) {
	p.callers.Store(port, caller{pid, process})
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
	if known, ok := p.callers.LoadAndDelete(addrOf(conn.RemoteAddr()).Port()); ok {
		c.by, _ = known.(caller)
	}
	if err != nil {
		writeStatus(conn, http.StatusBadRequest, err.Error())
	}
	if err != nil || !p.register(c, OpConnect) {
		p.waiting.Add(-1)
		_ = conn.Close()
		return
	}
	p.attachAndServe(c, conn)
}

func (p *Proxy) attachAndServe(c *connection, conn *net.TCPConn) {
	c.attach(&c.inside, conn)
	p.waiting.Add(-1)
	p.serve(c)
}

// Admit checks a connection that a process wants to make by address. If the policy
// allows it, Admit returns a loopback address that forwards one connection there.
func (p *Proxy) Admit(pid int, process string, to netip.AddrPort) (netip.AddrPort, error) {
	c := &connection{by: caller{pid, process}, to: target{policy.HostOfAddr(to.Addr()), to.Port()}}
	refusal := syscall.ENETUNREACH
	if c.to.host.Loopback() {
		refusal = syscall.ECONNREFUSED
	}
	if to.Port() == policy.AnyPort {
		return to, refusal
	}
	if verdict := p.router.rules.Load().Decide(c.to.host, c.to.port); verdict.Decision != policy.Allowed {
		p.report.denied(c.by, OpConnect, c.to, verdict)
		return to, refusal
	}
	if !p.register(c, OpConnect) {
		return to, refusal
	}
	local := loopback4()
	if to.Addr().Unmap().Is6() {
		local = netip.IPv6Loopback()
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(local, 0)))
	if err != nil {
		p.unregister(c)
		return to, err
	}
	p.waiting.Add(1)
	go func() {
		_ = listener.SetDeadline(time.Now().Add(time.Second)) // the caller connects at once
		conn, err := listener.AcceptTCP()
		_ = listener.Close()
		if err != nil {
			p.waiting.Add(-1)
			p.unregister(c)
			return
		}
		p.attachAndServe(c, conn)
	}()
	return addrOf(listener.Addr()), nil
}
