package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// fromServer handles one line of the server's output.
func (g *gateway) fromServer(f frame) {
	m, why := parse(f)
	switch {
	case m.isResponse():
		g.relayResponse(m, why)
		return
	case why != nil:
	case m.id == nil:
		why = g.checkNotification(m)
	default:
		why = g.checkServerRequest(m.method)
	}
	if why != nil {
		g.recordRefused(m.method, excerpt(m.params), why)
		if m.id != nil {
			g.answerServer(why.response(m.id))
		}
		return
	}
	if m.id == nil {
		g.catalogue.invalidate(m.method)
	} else if m.method != "ping" {
		g.recordAllowed(m.method, excerpt(m.params))
	}
	g.sendToClient(m.line)
}

// answerServer sends in the background, because the server may not read until its own output has been read.
func (g *gateway) answerServer(line []byte) {
	g.answering <- struct{}{}
	go func() {
		_ = g.toServer.send(line)
		<-g.answering
	}()
}

// checkServerRequest decides on what the server asks of the client, by itself or inside a result.
func (g *gateway) checkServerRequest(method string) *refusal {
	feature, _, _ := strings.Cut(method, "/")
	if feature == sampling || feature == elicitation {
		return g.checkFeature(feature)
	}
	known := method == "ping" || method == "roots/list" || feature == "tasks"
	if !known && g.Rules.forbiddingRule(sampling)+g.Rules.forbiddingRule(elicitation) != "" {
		return unknownMethod(method)
	}
	return nil
}

func (g *gateway) checkFeature(feature string) *refusal {
	if rule := g.Rules.forbiddingRule(feature); rule != "" {
		return &refusal{codeRejected, fmt.Sprintf(errorPrefix+"the policy does not allow the server %s to use %s", g.Rules.name, feature), rule}
	}
	return nil
}

func (g *gateway) checkNotification(m *message) (why *refusal) {
	switch {
	case !strings.HasPrefix(m.method, "notifications/"):
		m.err = errors.New("a request needs an id")
	case m.method == "notifications/resources/updated":
		uri := m.text(m.params, "uri")
		if rule := g.Rules.hidingRule(resources, uri); rule != "" {
			why = unknownName(resources, uri, rule)
		}
	case strings.HasPrefix(m.method, "notifications/elicitation/"):
		why = g.checkFeature(elicitation)
	case strings.HasPrefix(m.method, "notifications/tasks"):
		why = g.checkInputRequests(m, m.params, m.get(m.params, "error"))
	}
	if m.err != nil {
		return gatewayError(codeInvalid, m.err)
	}
	return why
}

// checkInputRequests checks the sampling and elicitation that a server asks for inside a result or an error.
func (g *gateway) checkInputRequests(m *message, result, failure rawJSON) *refusal {
	if m.errorCode(failure) == codeURLElicitation {
		return g.checkFeature(elicitation)
	}
	requests := m.get(result, "inputRequests")
	if !requests.absent() && !requests.starts('{') {
		m.err = errors.New("inputRequests must be an object")
	}
	for _, request := range requests.members() {
		if why := g.checkServerRequest(m.text(request, "method")); why != nil {
			return why
		}
	}
	return nil
}

func (g *gateway) relayResponse(m *message, why *refusal) {
	c := g.pending.take(m.id)
	if c == nil {
		g.recordRefused("", excerpt(m.line), cmp.Or(why, gatewayError(codeInvalid, errors.New("the server answered a request that nobody made"))))
		return
	}
	if why == nil {
		why = g.filterResponse(c, m)
		if m.err != nil {
			why = gatewayError(codeInternal, m.err)
		}
	}
	if why != nil {
		if why.code == codeParse || why.code == codeInvalid || why.code == codeInternal {
			why = gatewayError(codeInternal, errors.New("the server's answer was refused: "+why.rule))
		}
		g.recordRefused(c.method, c.name, why)
		m = &message{line: why.response(c.id), failure: rawJSON("{}")}
	}
	g.steps.end(c)
	if !c.fromGateway {
		g.sendToClient(m.line)
	}
	if c.answered != nil {
		c.answered <- m
	}
}

func (g *gateway) filterResponse(c *call, m *message) *refusal {
	failure := m.failure
	if strings.HasPrefix(c.method, "tasks/") && failure == nil {
		failure = m.get(m.result, "error")
	}
	if why := g.checkInputRequests(m, m.result, failure); why != nil {
		return why
	}
	for _, k := range listKinds {
		if c.method == k.listMethod {
			g.filterList(k, m)
		}
	}
	if !g.Rules.restricts(resources) {
		return nil
	}
	switch {
	case c.method == methodRead && m.saysNotFound():
		return unknownName(resources, c.name, "the server does not have it")
	case c.method == methodRead:
		return g.filterContents(c, m)
	case c.method == methodComplete && c.name != "":
		g.filterCompletions(c, m)
	}
	return nil
}

// filterArray removes the items that keep rejects from the result's array at path.
// It returns the new array, or nil if it removed nothing.
func (m *message) filterArray(keep func(rawJSON) bool, path ...string) rawJSON {
	array := m.get(m.result, path...)
	if !array.absent() && !array.starts('[') {
		m.err = fmt.Errorf("%s must be an array", strings.Join(path, "."))
		return nil
	}
	kept := array.filterItems(keep)
	if kept != nil {
		m.edit(kept, append([]string{"result"}, path...)...)
		if m.get(m.result, "cacheScope") != nil {
			// The filtered result must not be cached for other clients.
			m.edit(quote("private"), "result", "cacheScope")
		}
	}
	return kept
}

func (g *gateway) filterList(k *listKind, m *message) {
	m.filterArray(func(item rawJSON) bool {
		var r keyReader
		name := r.text(item, k.nameKey)
		shown := !g.Rules.restricts(k) || r.err == nil && g.Rules.hidingRule(k, name) == ""
		if shown {
			g.catalogue.add(k, name, string(r.get(item, "annotations", "readOnlyHint")) == "true")
		}
		return shown
	}, k.listKey)
}

// filterContents removes hidden resources from the result of a read. They can be there
// as a directory's children, or because the server knows a resource by two URIs.
func (g *gateway) filterContents(c *call, m *message) *refusal {
	var rule string
	kept := m.filterArray(func(item rawJSON) bool {
		uri, named := m.get(item, "uri").text()
		hiding := g.Rules.hidingRule(resources, uri)
		rule = cmp.Or(hiding, rule)
		return !named || hiding == ""
	}, "contents")
	if string(kept) == "[]" {
		return unknownName(resources, c.name, rule)
	}
	return nil
}

// filterCompletions drops the suggestions that would complete a template to a hidden URI.
func (g *gateway) filterCompletions(c *call, m *message) {
	kept := m.filterArray(func(item rawJSON) bool {
		suggestion, _ := item.text()
		uri := strings.NewReplacer("{"+c.argument+"}", suggestion, "{+"+c.argument+"}", suggestion).Replace(c.name)
		return strings.Contains(uri, "{") || !g.Rules.denies(resources, uri)
	}, "completion", "values")
	if kept != nil {
		m.edit(nil, "result", "completion", "total")
	}
}

// saysNotFound reports whether an error means that the resource does not exist. The code
// differs between protocol revisions, and some servers say so only in the message.
func (m *message) saysNotFound() bool {
	code := m.errorCode(m.failure)
	words, _ := m.get(m.failure, "message").text()
	return code == codeNoResource || code == codeInvalidParams ||
		slices.ContainsFunc([]string{"not found", "unknown resource", "no such"}, func(phrase string) bool {
			return strings.Contains(strings.ToLower(words), phrase)
		})
}
