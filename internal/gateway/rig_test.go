package gateway

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/policy"
)

// A peer is the test playing the client or the server.
type peer struct {
	t      *testing.T
	output io.WriteCloser
	lines  chan string
}

func newPeer(t *testing.T, input io.Reader, output io.WriteCloser) *peer {
	p := &peer{t, output, make(chan string, 100)}
	go func() {
		defer close(p.lines)
		for reader := bufio.NewReader(input); ; {
			line, err := reader.ReadString('\n')
			if err != nil {
				return
			}
			p.lines <- strings.TrimSuffix(line, "\n")
		}
	}()
	return p
}

func (p *peer) send(line string) {
	p.t.Helper()
	p.write(line + "\n")
}

func (p *peer) write(part string) {
	p.t.Helper()
	if _, err := io.WriteString(p.output, part); err != nil {
		p.t.Fatal(err)
	}
}

func (p *peer) next() string {
	p.t.Helper()
	select {
	case line := <-p.lines:
		return line
	case <-time.After(replyTimeout):
		p.t.Fatal("no line came")
		return ""
	}
}

func (p *peer) want(line string) {
	p.t.Helper()
	if got := p.next(); got != line {
		p.t.Fatalf("got  %.500s\nwant %.500s", got, line)
	}
}

func (p *peer) wantError(id string, code int, part string) {
	p.t.Helper()
	var got struct {
		ID    json.RawMessage
		Error struct {
			Code    int
			Message string
		}
	}
	line := p.next()
	if err := json.Unmarshal([]byte(line), &got); err != nil || string(got.ID) != id || got.Error.Code != code || !strings.Contains(got.Error.Message, part) {
		p.t.Fatalf("got %.500s, want id %s, code %d and %q", line, id, code, part)
	}
}

// A rig is a running gateway with the test on both sides of it.
type rig struct {
	client, server *peer
	exit           chan int
	signals        chan syscall.Signal
	status         chan int

	mutex  sync.Mutex
	events []audit.Event
}

func (r *rig) Signal(signal syscall.Signal) { r.signals <- signal }
func (r *rig) Wait() (int, error)           { return <-r.exit, nil }

func startRig(t *testing.T, table policy.Server) *rig {
	table.Source = "test"
	rules, err := Compile("s", table)
	if err != nil {
		t.Fatal(err)
	}
	in, toGateway := io.Pipe()
	fromGateway, out := io.Pipe()
	r := &rig{client: newPeer(t, fromGateway, toGateway), exit: make(chan int, 1), signals: make(chan syscall.Signal, 10), status: make(chan int, 1)}
	config := Config{In: in, Out: out, Err: io.Discard, Rules: rules, Notice: func(string, ...any) {}}
	config.Record = func(event audit.Event) { r.locked(func() { r.events = append(r.events, event) }) }
	started := make(chan struct{})
	go func() {
		defer out.Close()
		status, _ := Run(config, func(streams []*os.File) (Process, error) {
			defer close(started)
			input, _ := syscall.Dup(int(streams[0].Fd()))
			output, _ := syscall.Dup(int(streams[1].Fd()))
			r.server = newPeer(t, os.NewFile(uintptr(input), "input"), os.NewFile(uintptr(output), "output"))
			return r, nil
		})
		r.status <- status
	}()
	<-started
	t.Cleanup(func() {
		close(r.exit)
		toGateway.Close()
		r.server.output.Close()
	})
	return r
}

// newRig is past the handshake.
func newRig(t *testing.T, table policy.Server) *rig {
	r := startRig(t, table)
	r.exchange("initialize", `{}`, `{}`)
	return r
}

func (r *rig) locked(do func()) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	do()
}

func request(id, method, params string) string {
	return `{"jsonrpc":"2.0","id":` + id + `,"method":"` + method + `","params":` + params + `}`
}

func notification(method, params string) string {
	return `{"jsonrpc":"2.0","method":"` + method + `","params":` + params + `}`
}

func result(id, body string) string { return `{"jsonrpc":"2.0","id":` + id + `,"result":` + body + `}` }

func failure(id, body string) string { return `{"jsonrpc":"2.0","id":` + id + `,"error":` + body + `}` }

// up and down send a line that must arrive unchanged.
func (r *rig) up(line string) {
	r.client.t.Helper()
	r.client.send(line)
	r.server.want(line)
}

func (r *rig) down(line string) {
	r.client.t.Helper()
	r.server.send(line)
	r.client.want(line)
}

// exchange returns what the client gets when the server answers with body.
func (r *rig) exchange(method, params, body string) string {
	r.client.t.Helper()
	r.up(request("1", method, params))
	r.server.send(result("1", body))
	return r.client.next()
}

// serveList answers a request that the gateway makes for itself.
func (r *rig) serveList(method, params, body string) {
	r.client.t.Helper()
	line := r.server.next()
	var got struct{ ID json.RawMessage }
	if err := json.Unmarshal([]byte(line), &got); err != nil || line != request(string(got.ID), method, params) {
		r.client.t.Fatalf("the server got %s, want %s with %s", line, method, params)
	}
	r.server.send(result(string(got.ID), body))
}

// wantSilence shows that nothing else is on its way in either direction.
func (r *rig) wantSilence() {
	r.client.t.Helper()
	r.up(request(`"sync"`, "ping", `{}`))
	r.down(result(`"sync"`, `{}`))
}

func (r *rig) wantRefusal(op, rule string) {
	r.client.t.Helper()
	var last audit.Event
	r.locked(func() { last = r.events[len(r.events)-1] })
	if last.Verdict != audit.Denied || last.Kind != audit.MCP || last.Op != op || !strings.Contains(last.Rule, rule) {
		r.client.t.Fatalf("the last event is %+v, want a refusal of %s by %q", last, op, rule)
	}
}

var everything = policy.Filter{All: true}

func except(names ...string) policy.Filter { return policy.Filter{All: true, Deny: names} }
