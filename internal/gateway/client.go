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

// readClient passes the client's responses on at once, and queues its other messages.
// A queued request may be waiting for the server, while the server waits for a response.
func (g *gateway) readClient() {
	defer close(g.queue)
	readFrames(g.In, MaxFrame, func(f frame) {
		m, why := parse(f)
		if why == nil {
			if err := checkUniqueKeys(m.line); err != nil {
				why = gatewayError(codeInvalid, err)
			}
		}
		isAnswer := m.isResponse() && (m.result != nil || m.failure != nil)
		switch {
		case why == nil && isAnswer:
			_ = g.toServer.send(m.line)
		case why == nil:
			g.queue <- m
		case isAnswer && m.id != nil:
			g.recordRefused(m.method, excerpt(m.line), why)
			_ = g.toServer.send(why.response(m.id))
		default:
			g.recordRefused(m.method, excerpt(m.line), why)
			g.sendToClient(why.response(m.id))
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
	target, why := g.checkRequest(m, c)
	if m.err != nil {
		target, why = excerpt(m.line), gatewayError(codeInvalidParams, m.err)
	}
	if why == nil {
		why = g.pending.add(c)
	} else if gone := g.pending.serverGone(); gone != nil {
		why = gone
	}
	if why != nil {
		g.recordRefused(m.method, target, why)
		g.sendToClient(why.response(m.id))
		return
	}
	if m.method == methodCall {
		g.steps.begin(c, target, g.catalogue.isReadOnly(c.name))
	}
	if m.method != "ping" {
		g.recordAllowed(m.method, target)
	}
	_ = g.toServer.send(m.line) // a server that is gone is noticed by its exit
	if m.method == "initialize" {
		g.handshake = c.answered
	}
}

func (g *gateway) forwardNotification(m *message) {
	var cancelled rawJSON
	if !strings.HasPrefix(m.method, "notifications/") {
		m.err = errors.New("a request needs an id")
	} else if m.method == "notifications/cancelled" {
		cancelled = m.get(m.params, "requestId")
	}
	if m.err != nil {
		g.recordRefused(m.method, excerpt(m.line), gatewayError(codeInvalid, m.err))
		return
	}
	_ = g.toServer.send(m.line)
	g.steps.end(g.pending.cancel(cancelled))
}

// stateless reports whether a request names a protocol revision that has no handshake.
func (m *message) stateless() bool {
	version, _ := m.get(m.params, "_meta", metaVersion).text()
	if version < firstStateless {
		return false
	}
	_, err := time.Parse(time.DateOnly, version)
	return err == nil
}

// awaitHandshake reports whether initialize has succeeded. It waits for one that is under way.
func (g *gateway) awaitHandshake() bool {
	if !g.initialized && g.handshake != nil {
		select {
		case response := <-g.handshake:
			g.initialized = response != nil && response.failure == nil
			g.handshake = nil
		case <-time.After(g.timeout):
		}
	}
	return g.initialized
}

// checkRequest decides whether a client's request may pass, and notes in c what is needed
// to filter the response. target describes the request for the audit log.
func (g *gateway) checkRequest(m *message, c *call) (target string, why *refusal) {
	g.stripCapabilities(m, "_meta", metaCapabilities)
	switch m.method {
	case "initialize":
		g.stripCapabilities(m, "capabilities")
		c.answered = make(chan *message, 1)
		return "", nil
	case "ping", "server/discover":
		return "", nil
	}
	if !m.stateless() && !g.awaitHandshake() {
		return excerpt(m.params), gatewayError(codeInvalid, errors.New("the request comes before the handshake: send initialize first"))
	}
	switch m.method {
	case methodCall, "prompts/get":
		c.name = m.text(m.params, "name")
		k := tools
		if m.method != methodCall {
			k = prompts
		}
		return strings.TrimSpace(excerpt([]byte(c.name)) + " " + excerpt(m.get(m.params, "arguments"))), g.checkName(m, k, c.name, k)
	case methodRead:
		// A readable resource need not be listed, so no list is searched. filterResponse rewords the server's "not found" instead.
		c.name = m.text(m.params, "uri")
		return c.name, g.checkName(m, resources, c.name)
	case "resources/subscribe", "resources/unsubscribe":
		uri := m.text(m.params, "uri")
		return uri, g.checkName(m, resources, uri, resources, templates)
	case methodListen:
		return g.checkListen(m)
	case methodComplete:
		return g.checkCompletion(m, c)
	case tools.listMethod, prompts.listMethod, resources.listMethod, templates.listMethod, "logging/setLevel",
		"tasks/get", "tasks/result", "tasks/list", "tasks/cancel", "tasks/update":
		return "", nil
	}
	// An extension's method could reach anything that the server has.
	if slices.ContainsFunc(listKinds[:], g.Rules.restricts) {
		return excerpt(m.params), unknownMethod(m.method)
	}
	return excerpt(m.params), nil
}

func (g *gateway) checkListen(m *message) (target string, why *refusal) {
	uris := m.get(m.params, "notifications", "resourceSubscriptions")
	if !uris.absent() && !uris.starts('[') {
		m.err = errors.New("resourceSubscriptions must be an array")
	}
	for item := range uris.parts() {
		uri, ok := item.text()
		if !ok {
			m.err = errors.New("resourceSubscriptions must hold strings")
		}
		if why := g.checkName(m, resources, uri, resources, templates); why != nil {
			return uri, why
		}
	}
	return excerpt(uris), nil
}

func (g *gateway) checkCompletion(m *message, c *call) (target string, why *refusal) {
	switch m.text(m.params, "ref", "type") {
	case "ref/prompt":
		name := m.text(m.params, "ref", "name")
		return name, g.checkName(m, prompts, name, prompts)
	case "ref/resource":
		c.name = m.text(m.params, "ref", "uri")
		c.argument, _ = m.get(m.params, "argument", "name").text()
		k := resources
		if strings.Contains(c.name, "{") {
			k = templates
		}
		return c.name, g.checkName(m, k, c.name, templates, resources)
	}
	return excerpt(m.params), gatewayError(codeInvalidParams, errors.New("ref.type must be ref/prompt or ref/resource"))
}

// checkName refuses a name that is hidden and, in the same words, one that is in none of lists.
func (g *gateway) checkName(m *message, k *listKind, name string, lists ...*listKind) *refusal {
	if m.err != nil || !g.Rules.restricts(k) {
		return nil
	}
	if rule := g.Rules.hidingRule(k, name); rule != "" {
		return unknownName(k, name, rule)
	}
	if len(lists) > 0 && !g.exists(m, name, lists...) {
		return unknownName(k, name, "the server does not list it")
	}
	return nil
}

func unknownName(k *listKind, name, rule string) *refusal {
	return &refusal{codeInvalidParams, fmt.Sprintf("Unknown %s: %s", k.noun, text.Shorten(name, maxQuotedName)), rule}
}

func unknownMethod(method string) *refusal {
	return gatewayError(codeNoMethod, fmt.Errorf("the gateway cannot filter the method %q", text.Shorten(method, maxQuotedName)))
}

// stripCapabilities removes the features that the policy forbids from the client's
// capabilities, so that the server does not try to use them.
func (g *gateway) stripCapabilities(m *message, at ...string) {
	capabilities := m.get(m.params, at...)
	if capabilities == nil {
		return
	}
	for _, feature := range []string{sampling, elicitation} {
		for _, path := range [][]string{{feature}, {"tasks", "requests", feature}} {
			if m.get(capabilities, path...) != nil && g.Rules.forbiddingRule(feature) != "" {
				m.edit(nil, slices.Concat([]string{"params"}, at, path)...)
			}
		}
	}
}
