package session

import (
	"context"
	"os"
	"syscall"
)

// Process is what sessions need done to the process that they run in. Each function
// changes something that the whole process shares, so the entry point provides them.
// Any of them may be nil, and then nothing is done.
type Process struct {
	// CatchSignals starts to catch the signals that a run passes on to its command.
	CatchSignals func() Signals
	// CatchInterrupts keeps signals from ending the process until stop is called, and ends the context instead.
	// It is in force only while a commit writes, so Ctrl-C still ends a wait for a lock.
	CatchInterrupts func(context.Context) (_ context.Context, stop func())
	// AdoptOrphans makes the process the parent of the commands that a killed keeper leaves, and KillOrphans ends them.
	// They are used only in the isolations that have no PID namespace.
	AdoptOrphans, KillOrphans func()
	// ExpectLargeHeap is called when a ledger with very many paths has been read. Most of the heap then stays in use.
	ExpectLargeHeap func()
	// StartCollection starts another process that frees the space in a state directory, and does not wait for it.
	StartCollection func(stateDir string)
}

// Signals are signals that are being caught.
type Signals struct {
	// Received is closed some time after Stop.
	Received <-chan os.Signal
	// Ignored are those that the process was started ignoring. Its command ignores them too.
	Ignored []syscall.Signal
	// Stop gives the signals their usual effect again.
	Stop func()
}

// Forward passes each signal to deliver, and returns after Stop.
func (s Signals) Forward(deliver func(syscall.Signal)) {
	for received := range s.Received {
		if number, ok := received.(syscall.Signal); ok {
			deliver(number)
		}
	}
}

// WithDefaults returns p with each nil function replaced by one that does nothing.
func (p Process) WithDefaults() Process {
	if p.CatchSignals == nil {
		p.CatchSignals = func() Signals {
			none := make(chan os.Signal)
			return Signals{Received: none, Stop: func() { close(none) }}
		}
	}
	if p.CatchInterrupts == nil {
		p.CatchInterrupts = func(ctx context.Context) (context.Context, func()) { return ctx, func() {} }
	}
	if p.StartCollection == nil {
		p.StartCollection = func(string) {}
	}
	for _, hook := range []*func(){&p.AdoptOrphans, &p.KillOrphans, &p.ExpectLargeHeap} {
		if *hook == nil {
			*hook = func() {}
		}
	}
	return p
}
