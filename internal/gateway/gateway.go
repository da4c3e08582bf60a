// Package gateway is a filtering proxy between an MCP client and a stdio server.
// It reads every JSON-RPC message, passes on what the server's [mcp.NAME] table
// allows, and records calls and refusals in the audit log.
//
//	client -> readClient -> queue -> forward -> server
//	client <-------------- fromServer <-------- server
//
// [Server.Confine] runs the server in a session's sandbox. [Server.Filter] runs it
// as a plain child, for a gateway that is itself in a sandbox. Both call [Run].
//
// Neither peer is trusted. A message that two JSON parsers could read differently
// is refused. A message that passes is never decoded and encoded again: it keeps
// its bytes, apart from the members that the gateway removes or replaces.
package gateway

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/text"
)

// replyTimeout is how long a request waits for a handshake or a list that must come before it.
const replyTimeout = time.Minute

// Config is what a gateway needs besides its server.
type Config struct {
	// In and Out are the client's messages and the way to it. Err gets the server's standard error.
	In       io.Reader
	Out, Err io.Writer
	Rules    *Rules
	// Record gets an event for each call and each refusal.
	Record func(audit.Event)
	// Notice is called for each refusal. It is not told why a name is unknown, because the client can read notices.
	Notice func(format string, args ...any)
	// Step, if set, records the changes so far and labels those to come.
	Step func(label string)
}

type gateway struct {
	Config
	name               string
	toClient, toServer sender
	queue              chan *message
	answering          chan struct{} // holds a token for each answer on its way to the server
	hangUp             func()        // tells the server that the client is gone

	timeout   time.Duration
	pending   pendingCalls
	catalogue catalogue
	steps     stepper

	// Only forward uses these.
	handshake   chan *message // gets the response to an initialize that is under way
	initialized bool
}

func newGateway(config Config, toServer io.Writer, hangUp func()) *gateway {
	name := config.Rules.name
	return &gateway{
		Config: config, name: name, hangUp: hangUp, timeout: replyTimeout,
		toClient: sender{stream: config.Out}, toServer: sender{stream: toServer},
		queue: make(chan *message, 16), answering: make(chan struct{}, 1024),
		pending:   pendingCalls{calls: map[string]*call{}},
		catalogue: catalogue{names: map[*listKind]map[string]bool{}, readOnly: map[string]bool{}},
		steps:     stepper{start: config.Step, turn: maxTurn, idleLabel: name + ", between calls"},
	}
}

// serveClient returns when the client's input ends or, after stop, when what it had sent is answered.
func (g *gateway) serveClient(stop <-chan struct{}) {
	go g.readClient()
	for {
		select {
		case m, more := <-g.queue:
			if !more {
				return
			}
			g.forward(m)
		case <-stop:
			for range len(g.queue) {
				g.forward(<-g.queue)
			}
			return
		}
	}
}

func (g *gateway) sendToClient(line []byte) {
	if g.toClient.send(line) != nil {
		g.hangUp()
	}
}

// serverEnded answers every request that the server left open.
func (g *gateway) serverEnded(how string) {
	why := gatewayError(codeClosed, fmt.Errorf("the server %s %s", g.name, how))
	for _, c := range g.pending.end(why) {
		if c.answered != nil {
			c.answered <- nil
		}
		if !c.fromGateway {
			g.sendToClient(why.response(c.id))
		}
	}
}

func (g *gateway) recordAllowed(method, target string) {
	g.Record(audit.Event{Kind: audit.MCP, Process: g.name, Op: text.Shorten(method, maxQuotedName), Target: target, Verdict: audit.Allowed})
}

func (g *gateway) recordRefused(method, target string, why *refusal) {
	op := cmp.Or(text.Shorten(method, maxQuotedName), "message")
	g.Record(audit.Event{Kind: audit.MCP, Process: g.name, Op: op, Target: target, Verdict: audit.Denied, Rule: why.rule})
	g.Notice("refused %s: %s", op, strings.TrimPrefix(why.answer, errorPrefix))
}
