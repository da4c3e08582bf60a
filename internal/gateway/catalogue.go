package gateway

import (
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"time"
)

// A catalogue holds the names that the server has listed. The gateway refuses a
// hidden name itself, so it must also refuse a name that does not exist.
// Otherwise the client could tell the two apart by the wording of the error.
type catalogue struct {
	mutex sync.Mutex
	names map[*listKind]map[string]bool
	// readOnly is each tool's readOnlyHint. It is untrusted, and decides only whether a call waits for an earlier one.
	readOnly map[string]bool
}

const maxNames = 100_000

func (c *catalogue) add(k *listKind, name string, readOnly bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.names[k] == nil {
		c.names[k] = map[string]bool{}
	}
	if len(c.names[k]) < maxNames {
		c.names[k][name] = true
	}
	if k == tools && len(c.readOnly) < maxNames {
		c.readOnly[name] = readOnly
	}
}

func (c *catalogue) isReadOnly(tool string) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.readOnly[tool]
}

// invalidate drops the names of a list, if the notification says that the list has changed.
func (c *catalogue) invalidate(notification string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, k := range listKinds {
		if notification == "notifications/"+k.policyKey+"/list_changed" {
			delete(c.names, k)
		}
	}
}

func (c *catalogue) has(k *listKind, name string) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if k == templates {
		for template := range c.names[k] {
			if matchesTemplate(template, name) {
				return true
			}
		}
	}
	return c.names[k][name]
}

func matchesTemplate(template, uri string) bool {
	if stem, _, _ := strings.Cut(template, "{"); !strings.HasPrefix(uri, stem) {
		return false
	}
	pattern := templatePattern(template)
	return pattern != nil && pattern.MatchString(uri)
}

// exists reports whether one of the server's lists has a name. If the client
// has not been through such a list, the gateway asks for it, on behalf of request.
func (g *gateway) exists(request *message, name string, lists ...*listKind) bool {
	for _, k := range lists {
		if g.catalogue.has(k, name) {
			return true
		}
	}
	for _, k := range lists {
		if g.searchServerList(request, k, name) {
			return true
		}
	}
	return false
}

// searchServerList pages through one of the server's lists until it finds name.
func (g *gateway) searchServerList(request *message, k *listKind, name string) bool {
	deadline := time.NewTimer(g.timeout)
	defer deadline.Stop()
	var cursor rawJSON
	for {
		var params [][]byte
		if cursor != nil {
			params = append(params, fmt.Appendf(nil, `"cursor":%s`, cursor))
		}
		if request.stateless() {
			// The lists can depend on what the client is and can do.
			meta := request.get(request.params, "_meta").with(nil, "progressToken")
			params = append(params, fmt.Appendf(nil, `"_meta":%s`, meta))
		}
		own := &call{id: quote("escrow-" + rand.Text()), method: k.listMethod, answered: make(chan *message, 1), fromGateway: true}
		if g.pending.add(own) != nil {
			return false
		}
		_ = g.toServer.send(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"method":%q,"params":%s}`, own.id, own.method, join('{', params, '}')))
		var page *message
		select {
		case page = <-own.answered:
		case <-deadline.C:
		}
		if page == nil {
			return false
		}
		for item := range page.get(page.result, k.listKey).parts() {
			listed, _ := page.get(item, k.nameKey).text()
			if listed == name || k == templates && matchesTemplate(listed, name) {
				return true
			}
		}
		cursor = page.get(page.result, "nextCursor")
		if cursor.absent() || string(cursor) == `""` {
			return false
		}
	}
}
