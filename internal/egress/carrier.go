package egress

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/policy"
)

// closePatience bounds how long Close waits for the sandbox's last bytes to leave.
const closePatience = 2 * time.Second

// carrier judges and carries connections, however they came: it is what a Relay and a Proxy share.
type carrier struct {
	ctx       context.Context
	cancel    context.CancelFunc
	outside   *outside
	report    *reporter
	pumps     pumps
	capacity  int
	publishes func(port uint16) bool
	updating  sync.Mutex

	mu    sync.Mutex
	links map[*link]struct{}
}

func (r *carrier) prepare(config Config, publishes func(port uint16) bool) {
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.outside = &outside{names: newNames(), proxies: proxiesFrom(config.Environ)}
	r.report, r.capacity, r.publishes, r.links = &reporter{record: config.Record}, capacity(), publishes, map[*link]struct{}{}
}

// capacity leaves the rest of the process enough descriptors to go on working.
func capacity() int {
	const reserved, perConnection = 512, 2
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil || limit.Cur >= reserved+perConnection*maxConnections {
		return maxConnections
	}
	return max(int(limit.Cur)-reserved, int(limit.Cur)/4) / perConnection
}

// enforce puts rules in force, on the open connections too.
func (r *carrier) enforce(rules *policy.NetRules) {
	r.outside.rules.Store(rules)
	for _, l := range r.openLinks() {
		r.review(l, rules)
	}
}

// review cuts a link that the rules do not allow.
func (r *carrier) review(l *link, rules *policy.NetRules) {
	verdict := l.verdict(rules)
	if l.published {
		if r.publishes(l.to.port) {
			return
		}
		verdict.Rule = "not in net.publish"
	} else if verdict.Decision == policy.Allowed || l.to.isResolver() {
		return
	}
	r.report.event(l.by, OpCut, l.to.String(), audit.Denied, verdict.Rule)
	l.abort()
}

// register admits a link, or reports that there is no room for it.
func (r *carrier) register(l *link, op string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.links) >= r.capacity {
		r.report.refused(l.by, op, l.to, limitReached(r.capacity, "open connections"))
		return false
	}
	l.ctx, l.cancel = context.WithCancel(r.ctx)
	r.links[l] = struct{}{}
	return true
}

func (r *carrier) forget(l *link) {
	l.close()
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.links, l)
}

func (r *carrier) openLinks() []*link {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.links))
}

// Refused lists what the sandbox asked for in vain, the most frequent first.
func (r *carrier) Refused() []Refusal { return r.report.summary() }

// drain waits for what the sandbox has sent to leave, and then admits no more.
func (r *carrier) drain(hasCallers func() bool) {
	owing := func() bool { return hasCallers() || slices.ContainsFunc(r.openLinks(), (*link).owesOutside) }
	for deadline := time.Now().Add(closePatience); owing() && time.Now().Before(deadline); {
		time.Sleep(200 * time.Microsecond)
	}
	r.cancel()
}

func (r *carrier) endLinks() {
	for _, l := range r.openLinks() {
		if l.flushed.Load() {
			l.close()
		} else {
			l.abort()
		}
	}
	r.pumps.close()
}
