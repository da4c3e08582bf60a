package gateway

import (
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"time"
)

// A catalogue holds the names that the server has listed. A hidden name is
// refused by the gateway, so one that does not exist must be too: the
// server's own words for it would tell the two apart.
type catalogue struct {
	mutex sync.Mutex
	names map[*kind]map[string]bool
	// readOnly is the server's word on each tool. It decides only whether a call waits its turn.
	readOnly map[string]bool
}

const mostNames = 100_000

func (c *catalogue) add(k *kind, name string, readOnly bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.names[k] == nil {
		c.names[k] = map[string]bool{}
	}
	if len(c.names[k]) < mostNames {
		c.names[k][name] = true
	}
	if k == tools && len(c.readOnly) < mostNames {
		c.readOnly[name] = readOnly
	}
}

func (c *catalogue) onlyReads(tool string) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.readOnly[tool]
}

// forget follows a notification that a list has changed.
func (c *catalogue) forget(notification string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, k := range kinds {
		if notification == "notifications/"+k.policyKey+"/list_changed" {
			delete(c.names, k)
		}
	}
}

func (c *catalogue) has(k *kind, name string) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if k == templates {
		for template := range c.names[k] {
			if fits(template, name) {
				return true
			}
		}
	}
	return c.names[k][name]
}

func fits(template, uri string) bool {
	if stem, _, _ := strings.Cut(template, "{"); !strings.HasPrefix(uri, stem) {
		return false
	}
	pattern := expansions(template)
	return pattern != nil && pattern.MatchString(uri)
}

// exists reports whether one of the server's lists has a name. If the client
// has not been through such a list, the gateway asks for it, on behalf of request.
func (g *gateway) exists(request *message, name string, lists ...*kind) bool {
	for _, k := range lists {
		if g.catalogue.has(k, name) {
			return true
		}
	}
	for _, k := range lists {
		if g.search(request, k, name) {
			return true
		}
	}
	return false
}

func (g *gateway) search(request *message, k *kind, name string) bool {
	deadline := time.NewTimer(g.patience)
	defer deadline.Stop()
	var cursor value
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
		own := &call{id: quote("escrow-" + rand.Text()), method: k.listMethod, answered: make(chan *message, 1), own: true}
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
			if listed, _ := page.get(item, k.nameKey).text(); listed == name || k == templates && fits(listed, name) {
				return true
			}
		}
		if cursor = page.get(page.result, "nextCursor"); cursor.absent() || string(cursor) == `""` {
			return false
		}
	}
}
