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
	// closeDelay is how long after its answer a call's step is closed, unless the next call does it first.
	closeDelay = 20 * time.Millisecond
	// maxTurn is how long a call has the stage to itself. Quick calls that are
	// sent together still get a step each, and a slow one does not hold up the rest.
	maxTurn = 250 * time.Millisecond
)

// stepper gives each tool call a step in the session's history. A call's answer is passed on
// before its step is recorded. That is safe, because whatever reads the session first has
// the open step recorded.
type stepper struct {
	start     func(label string) // nil if calls are not steps
	idleLabel string             // the label between calls
	turn      time.Duration      // see maxTurn

	mutex      sync.Mutex
	running    []runningCall
	closeTimer *time.Timer
	open       bool // the current step has a call's label
}

type runningCall struct {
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
	const maxLabel, maxNamed = 200, 4
	if !readOnly {
		s.awaitTurn()
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.running = append(s.running, runningCall{c, text.Shorten(audit.Redact(target), maxLabel), readOnly, time.Now(), make(chan struct{})})
	// Nothing says which of several running calls changed a file, so the step names them all.
	var labels []string
	for _, running := range s.running[max(len(s.running)-maxNamed, 0):] {
		labels = append(labels, running.label)
	}
	if more := len(s.running) - maxNamed; more > 0 {
		labels = append(labels, text.Count(more, "other call"))
	}
	s.open = true
	s.start(strings.Join(labels, " & "))
}

// awaitTurn waits until the oldest running call that may write has ended, or has used up its turn.
func (s *stepper) awaitTurn() {
	s.mutex.Lock()
	var first runningCall
	if i := slices.IndexFunc(s.running, func(running runningCall) bool { return !running.readOnly }); i >= 0 {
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
	if i := slices.IndexFunc(s.running, func(running runningCall) bool { return running.call == c }); i >= 0 {
		close(s.running[i].ended)
		s.running = slices.Delete(s.running, i, i+1)
	}
	if s.closeTimer == nil {
		s.closeTimer = time.AfterFunc(closeDelay, s.close)
	} else {
		s.closeTimer.Reset(closeDelay)
	}
}

func (s *stepper) close() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.open && len(s.running) == 0 {
		s.open = false
		s.start(s.idleLabel)
	}
}

// stop leaves the last step to the end of the run.
func (s *stepper) stop() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.open = false
}
