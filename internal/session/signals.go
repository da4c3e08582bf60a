package session

import (
	"os"
	"os/signal"
	"syscall"
)

// caughtSignals are those that a run passes on to its command.
type caughtSignals struct {
	received chan os.Signal
	ignored  []syscall.Signal // by the caller, and so by the command
}

func catchSignals() caughtSignals {
	c := caughtSignals{received: make(chan os.Signal, 8)}
	for _, forwarded := range []syscall.Signal{syscall.SIGINT, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2} {
		if signal.Ignored(forwarded) {
			c.ignored = append(c.ignored, forwarded)
		} else {
			signal.Notify(c.received, forwarded)
		}
	}
	return c
}

// stop gives the signals their usual effect again, without waiting for that.
func (c caughtSignals) stop() {
	go func() {
		signal.Stop(c.received)
		close(c.received)
	}()
}

// ForwardSignals passes the signals that a run would pass on to deliver, until stop is called.
func ForwardSignals(deliver func(syscall.Signal)) (stop func()) {
	caught := catchSignals()
	go caught.forward(deliver)
	return caught.stop
}

func (c caughtSignals) forward(deliver func(syscall.Signal)) {
	for received := range c.received {
		if number, ok := received.(syscall.Signal); ok {
			deliver(number)
		}
	}
}
