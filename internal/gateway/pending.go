package gateway

import (
	"errors"
	"fmt"
	"sync"
)

// A call is a request that the server has yet to answer.
type call struct {
	id       rawJSON
	method   string
	name     string // of the tool, the resource that it reads, or the template that it completes
	argument string // the template's argument that it completes

	fromGateway bool          // the gateway asked, not the client
	answered    chan *message // if set, gets the response, or nil if there will be none
	cancelled   bool
}

// pendingCalls holds the unanswered calls by id. A response does not name its
// method, so the gateway needs the call to know how to filter it.
type pendingCalls struct {
	mutex sync.Mutex
	calls map[string]*call
	ended *refusal // set once the server is gone
}

const maxPending = 1 << 16

func (p *pendingCalls) add(c *call) *refusal {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	key := idKey(c.id)
	switch {
	case p.ended != nil:
		return p.ended
	case p.calls[key] != nil:
		return gatewayError(codeInvalid, errors.New("a request with this id is still unanswered"))
	case len(p.calls) >= maxPending:
		return gatewayError(codeInternal, fmt.Errorf("%d requests are unanswered, which is the limit", maxPending))
	}
	p.calls[key] = c
	return nil
}

func (p *pendingCalls) take(id rawJSON) *call {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	key := idKey(id)
	c := p.calls[key]
	delete(p.calls, key)
	return c
}

// cancel marks a call as cancelled. Its id stays in use, so that a late answer is not taken for another request's.
func (p *pendingCalls) cancel(id rawJSON) *call {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	c := p.calls[idKey(id)]
	if c != nil {
		c.cancelled = true
	}
	return c
}

// anyAwaited reports whether the client is still due an answer.
func (p *pendingCalls) anyAwaited() bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, c := range p.calls {
		if !c.cancelled && c.method != methodListen {
			return true
		}
	}
	return false
}

// serverGone returns why the server takes no more calls, or nil.
func (p *pendingCalls) serverGone() *refusal {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.ended
}

// end refuses all later calls, and returns those that were waiting.
func (p *pendingCalls) end(why *refusal) (waiting []*call) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, c := range p.calls {
		if !c.cancelled || c.answered != nil {
			waiting = append(waiting, c)
		}
	}
	p.calls, p.ended = nil, why
	return waiting
}
