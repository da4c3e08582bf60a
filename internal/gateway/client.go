package gateway

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/escrow/escrow/internal/text"
)

const (
	methodCall     = "tools/call"
	methodComplete = "completion/complete"
	methodListen   = "subscriptions/listen"
	methodRead     = "resources/read"

	metaVersion      = "io.modelcontextprotocol/protocolVersion"
	metaCapabilities = "io.modelcontextprotocol/clientCapabilities"
	// firstStateless is the first revision that has no handshake.
	firstStateless = "2026-07-28"
)

// readClient passes responses on at once and queues the rest: a request can
// be waiting for the server, while the server waits for a response.
func (g *gateway) readClient() {
	defer close(g.queue)
	readFrames(g.In, MaxFrame, func(f frame) {
		m, why := parse(f)
		if why == nil {
			if err := checkUniqueKeys(m.line); err != nil {
				why = malformed(codeInvalid, err)
			}
		}
		switch isAnswer := m.isResponse() && (m.result != nil || m.failure != nil); {
		case why == nil && isAnswer:
			_ = g.toServer.send(m.line)
		case why == nil:
			g.queue <- m
		case isAnswer && m.id != nil:
			g.refused(m.method, excerpt(m.line), why)
			_ = g.toServer.send(why.response(m.id))
		default:
			g.refused(m.method, excerpt(m.line), why)
			g.answer(why.response(m.id))
		}
	})
}

// forward handles one of the client's requests or notifications.
func (g *gateway) forward(m *message) {
	if m.id == nil {
		g.forwardNotification(m)
		return
	}
	c := &call{id: slices.Clone(m.id), method: m.method}
	target, why := g.admit(m, c)
	if m.err != nil {
		target, why = excerpt(m.line), malformed(codeInvalidParams, m.err)
	}
	if why == nil {
		why = g.pending.add(c)
	} else if gone := g.pending.gone(); gone != nil {
		why = gone
	}
	if why != nil {
		g.refused(m.method, target, why)
		g.answer(why.response(m.id))
		return
	}
	if m.method == methodCall {
		g.steps.begin(c, target, g.catalogue.onlyReads(c.name))
	}
	if m.method != "ping" {
		g.allowed(m.method, target)
	}
	_ = g.toServer.send(m.line) // a server that is gone is noticed by its exit
	if m.method == "initialize" {
		g.handshake = c.answered
	}
}

func (g *gateway) forwardNotification(m *message) {
	var cancelled value
	if !strings.HasPrefix(m.method, "notifications/") {
		m.err = errors.New("a request needs an id")
	} else if m.method == "notifications/cancelled" {
		cancelled = m.get(m.params, "requestId")
	}
	if m.err != nil {
		g.refused(m.method, excerpt(m.line), malformed(codeInvalid, m.err))
		return
	}
	_ = g.toServer.send(m.line)
	g.steps.end(g.pending.cancel(cancelled))
}

func (m *message) stateless() bool {
	version, _ := m.get(m.params, "_meta", metaVersion).text()
	if version < firstStateless {
		return false
	}
	_, err := time.Parse(time.DateOnly, version)
	return err == nil
}

// shookHands waits for the answer to an initialize that is under way.
func (g *gateway) shookHands() bool {
	if !g.initialized && g.handshake != nil {
		select {
		case response := <-g.handshake:
			g.initialized, g.handshake = response != nil && response.failure == nil, nil
		case <-time.After(g.patience):
		}
	}
	return g.initialized
}

// admit decides on a request, and says what it is about.
func (g *gateway) admit(m *message, c *call) (target string, why *refusal) {
	g.withhold(m, "_meta", metaCapabilities)
	switch m.method {
	case "initialize":
		g.withhold(m, "capabilities")
		c.answered = make(chan *message, 1)
		return "", nil
	case "ping", "server/discover":
		return "", nil
	}
	if !m.stateless() && !g.shookHands() {
		return excerpt(m.params), malformed(codeInvalid, errors.New("the request comes before the handshake: send initialize first"))
	}
	switch m.method {
	case methodCall, "prompts/get":
		k := tools
		if c.name = m.text(m.params, "name"); m.method != methodCall {
			k = prompts
		}
		return strings.TrimSpace(excerpt([]byte(c.name)) + " " + excerpt(m.get(m.params, "arguments"))), g.check(m, k, c.name, k)
	case methodRead:
		// What can be read need not be listed, so here the server's "not found" is reworded instead.
		c.name = m.text(m.params, "uri")
		return c.name, g.check(m, resources, c.name)
	case "resources/subscribe", "resources/unsubscribe":
		uri := m.text(m.params, "uri")
		return uri, g.check(m, resources, uri, resources, templates)
	case methodListen:
		return g.admitListen(m)
	case methodComplete:
		return g.admitCompletion(m, c)
	case tools.listMethod, prompts.listMethod, resources.listMethod, templates.listMethod, "logging/setLevel",
		"tasks/get", "tasks/result", "tasks/list", "tasks/cancel", "tasks/update":
		return "", nil
	}
	// An extension's method could reach anything that the server has.
	if slices.ContainsFunc(kinds[:], g.Rules.restricts) {
		return excerpt(m.params), unknownMethod(m.method)
	}
	return excerpt(m.params), nil
}

func (g *gateway) admitListen(m *message) (target string, why *refusal) {
	uris := m.get(m.params, "notifications", "resourceSubscriptions")
	if !uris.absent() && !uris.starts('[') {
		m.err = errors.New("resourceSubscriptions must be an array")
	}
	for item := range uris.parts() {
		uri, ok := item.text()
		if !ok {
			m.err = errors.New("resourceSubscriptions must hold strings")
		}
		if why := g.check(m, resources, uri, resources, templates); why != nil {
			return uri, why
		}
	}
	return excerpt(uris), nil
}

func (g *gateway) admitCompletion(m *message, c *call) (target string, why *refusal) {
	switch m.text(m.params, "ref", "type") {
	case "ref/prompt":
		name := m.text(m.params, "ref", "name")
		return name, g.check(m, prompts, name, prompts)
	case "ref/resource":
		c.name = m.text(m.params, "ref", "uri")
		c.field, _ = m.get(m.params, "argument", "name").text()
		k := resources
		if strings.Contains(c.name, "{") {
			k = templates
		}
		return c.name, g.check(m, k, c.name, templates, resources)
	}
	return excerpt(m.params), malformed(codeInvalidParams, errors.New("ref.type must be ref/prompt or ref/resource"))
}

// check refuses a name that is hidden and, in the same words, one that is in none of lists.
func (g *gateway) check(m *message, k *kind, name string, lists ...*kind) *refusal {
	if m.err != nil || !g.Rules.restricts(k) {
		return nil
	}
	if rule := g.Rules.hiding(k, name); rule != "" {
		return unknownName(k, name, rule)
	}
	if len(lists) > 0 && !g.exists(m, name, lists...) {
		return unknownName(k, name, "the server does not list it")
	}
	return nil
}

func unknownName(k *kind, name, rule string) *refusal {
	return &refusal{codeInvalidParams, fmt.Sprintf("Unknown %s: %s", k.noun, text.Shorten(name, longestName)), rule}
}

func unknownMethod(method string) *refusal {
	return malformed(codeNoMethod, fmt.Errorf("the gateway cannot filter the method %q", text.Shorten(method, longestName)))
}

// withhold takes what the server may not use out of the client's capabilities, so that it does not try.
func (g *gateway) withhold(m *message, at ...string) {
	capabilities := m.get(m.params, at...)
	if capabilities == nil {
		return
	}
	for _, feature := range []string{sampling, elicitation} {
		for _, path := range [][]string{{feature}, {"tasks", "requests", feature}} {
			if m.get(capabilities, path...) != nil && g.Rules.forbidding(feature) != "" {
				m.edit(nil, slices.Concat([]string{"params"}, at, path)...)
			}
		}
	}
}
