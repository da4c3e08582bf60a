package egress

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/escrow/escrow/internal/policy"
)

// callerPatience is how long a connection that was announced, or its request, may take to come.
const callerPatience = 30 * time.Second

// Proxy is the network of a sandbox that has none of its own: an HTTP proxy on
// the host's loopback, which carries what the policy allows.
type Proxy struct {
	carrier
	listener *net.TCPListener
	waiting  atomic.Int64 // connections that are not links yet
	granting atomic.Bool  // the policy allows some host
	callers  sync.Map     // by their port
}

// StartProxy starts a Proxy. It has no use for config.Inside.
func StartProxy(config Config) (*Proxy, error) {
	p := &Proxy{}
	p.prepare(config, nil)
	err := p.Update(config.Net)
	if err != nil {
		return nil, err
	}
	if p.listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopback4(), 0))); err != nil {
		return nil, fmt.Errorf("start the sandbox's proxy: %w", err)
	}
	go p.accept()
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
	const direct = "localhost,127.0.0.1,::1"
	url := "http://" + p.Addr().String()
	env = append(Environ(env), "http_proxy="+url, "HTTP_PROXY="+url, "https_proxy="+url, "HTTPS_PROXY="+url, "no_proxy="+direct, "NO_PROXY="+direct)
	if p.granting.Load() {
		env = append(env, "NODE_USE_ENV_PROXY=1") // some versions of Node warn of it
	}
	return env
}

// Update puts a new policy in force and cuts the connections that it does not
// allow. On an error the old policy stays.
func (p *Proxy) Update(next policy.Net) error {
	p.updating.Lock()
	defer p.updating.Unlock()
	rules, err := next.Compile()
	if err == nil {
		p.granting.Store(next.Online())
		p.enforce(rules)
	}
	return err
}

// Close passes on what the sandbox has already sent, and then ends every connection.
func (p *Proxy) Close() {
	p.drain(func() bool { return p.waiting.Load() > 0 || readable(p.listener) })
	_ = p.listener.Close()
	p.endLinks()
}

// Introduce says which process has connected to the Proxy from a port.
func (p *Proxy) Introduce(port uint16, pid int, process string) {
	p.callers.Store(port, caller{pid, process})
}

func (p *Proxy) accept() {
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
			go p.answer(conn)
		}
	}
}

func (p *Proxy) answer(conn *net.TCPConn) {
	_ = conn.SetReadDeadline(time.Now().Add(callerPatience))
	asked := &request{}
	to, err := asked.read(conn)
	_ = conn.SetReadDeadline(time.Time{})
	l := &link{request: asked, to: to}
	if known, ok := p.callers.LoadAndDelete(addrOf(conn.RemoteAddr()).Port()); ok {
		l.by, _ = known.(caller)
	}
	if err != nil {
		writeStatus(conn, http.StatusBadRequest, err.Error())
	}
	if err != nil || !p.register(l, OpConnect) {
		p.waiting.Add(-1)
		_ = conn.Close()
		return
	}
	p.carryFrom(l, conn)
}

func (p *Proxy) carryFrom(l *link, conn *net.TCPConn) {
	l.attach(&l.inside, conn)
	p.waiting.Add(-1)
	p.serve(l)
}

// Admit judges a connection that a process wants to make by address. If it is
// allowed, Admit returns a port of the loopback that leads there, once.
func (p *Proxy) Admit(pid int, process string, to netip.AddrPort) (netip.AddrPort, error) {
	l := &link{by: caller{pid, process}, to: target{policy.HostOfAddr(to.Addr()), to.Port()}}
	refusal := syscall.ENETUNREACH
	if l.to.host.Loopback() {
		refusal = syscall.ECONNREFUSED
	}
	if to.Port() == policy.AnyPort {
		return to, refusal
	}
	if verdict := p.outside.rules.Load().Decide(l.to.host, l.to.port); verdict.Decision != policy.Allowed {
		p.report.denied(l.by, OpConnect, l.to, verdict)
		return to, refusal
	}
	if !p.register(l, OpConnect) {
		return to, refusal
	}
	local := loopback4()
	if to.Addr().Unmap().Is6() {
		local = netip.IPv6Loopback()
	}
	door, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(local, 0)))
	if err != nil {
		p.forget(l)
		return to, err
	}
	p.waiting.Add(1)
	go func() {
		_ = door.SetDeadline(time.Now().Add(time.Second)) // the caller connects at once
		conn, err := door.AcceptTCP()
		if _ = door.Close(); err == nil {
			p.carryFrom(l, conn)
			return
		}
		p.waiting.Add(-1)
		p.forget(l)
	}()
	return addrOf(door.Addr()), nil
}
