package gateway

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/text"
)

const (
	// settleDelay is how long after its answer a call's step is closed, unless the next call does it first.
	settleDelay = 20 * time.Millisecond
	// longestTurn is how long a call has the stage to itself. Quick calls that are
	// sent together still get a step each, and a slow one does not hold up the rest.
	longestTurn = 250 * time.Millisecond
)

// stepper gives each tool call a step. An answer is passed on before its step
// is recorded: whatever asks about the session has the open step recorded first.
type stepper struct {
	start func(label string) // nil if calls are not steps
	idle  string             // the label between calls
	turn  time.Duration

	mutex   sync.Mutex
	running []labelled
	settle  *time.Timer
	open    bool // the current step has a call's label
}

type labelled struct {
	*call
	label    string
	readOnly bool
	began    time.Time
	ended    chan struct{}
}

// begin returns once all earlier changes are recorded, and the sandbox sees the host's latest.
func (s *stepper) begin(c *call, target string, readOnly bool) {
	if s.start == nil {
		return
	}
	const longestLabel, mostNamed = 200, 4
	if !readOnly {
		s.awaitTurn()
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.running = append(s.running, labelled{c, text.Shorten(audit.Redact(target), longestLabel), readOnly, time.Now(), make(chan struct{})})
	// Nothing says which of several running calls changed a file, so the step names them all.
	var labels []string
	for _, running := range s.running[max(len(s.running)-mostNamed, 0):] {
		labels = append(labels, running.label)
	}
	if more := len(s.running) - mostNamed; more > 0 {
		labels = append(labels, text.Count(more, "other call"))
	}
	s.open = true
	s.start(strings.Join(labels, " & "))
}

func (s *stepper) awaitTurn() {
	s.mutex.Lock()
	var first labelled
	if i := slices.IndexFunc(s.running, func(running labelled) bool { return !running.readOnly }); i >= 0 {
		first = s.running[i]
	}
	s.mutex.Unlock()
	if first.call != nil {
		select {
		case <-first.ended:
		case <-time.After(s.turn - time.Since(first.began)):
		}
	}
}

func (s *stepper) end(c *call) {
	if s.start == nil || c == nil || c.method != methodCall {
		return
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if i := slices.IndexFunc(s.running, func(running labelled) bool { return running.call == c }); i >= 0 {
		close(s.running[i].ended)
		s.running = slices.Delete(s.running, i, i+1)
	}
	if s.settle == nil {
		s.settle = time.AfterFunc(settleDelay, s.close)
	} else {
		s.settle.Reset(settleDelay)
	}
}

func (s *stepper) close() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.open && len(s.running) == 0 {
		s.open = false
		s.start(s.idle)
	}
}

// stop leaves the last step to the end of the run.
func (s *stepper) stop() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.open = false
}
