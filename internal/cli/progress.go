package cli

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/escrow/escrow/internal/terminal"
	"github.com/escrow/escrow/internal/text"
)

// progressInterval is how often a count is drawn. Work that ends sooner shows none.
const progressInterval = 150 * time.Millisecond

// progressLine counts files on a terminal. The work that it counts holds a lock,
// and a terminal can stop taking output, so a goroutine of its own draws the line.
type progressLine struct {
	count  atomic.Pointer[[2]int]
	stop   func()
	erased chan struct{}
}

// currentProgress is the line that standard error may be showing.
var currentProgress atomic.Pointer[progressLine]

// showProgress returns a function that counts files without ever waiting. eraseProgress must follow.
func showProgress(verb string) func(done, total int) {
	return func(done, total int) {
		line := currentProgress.Load()
		if line == nil {
			stop := make(chan struct{})
			line = &progressLine{stop: sync.OnceFunc(func() { close(stop) }), erased: make(chan struct{})}
			currentProgress.Store(line)
			defer func() { go line.draw(verb, stop) }()
		}
		line.count.Store(&[2]int{done, total})
		if done == total {
			line.stop()
		}
	}
}

func (p *progressLine) draw(verb string, stop <-chan struct{}) {
	defer close(p.erased)
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	for shown := false; ; {
		select {
		case <-ticker.C:
			// A terminal may stop the whole of a background job that writes to it.
			if count := p.count.Load(); isTerminal(os.Stderr) && terminal.InForeground() {
				fmt.Fprintf(os.Stderr, "\rescrow: %s %d of %s", verb, count[0], text.Count(count[1], "file"))
				shown = true
			}
		case <-stop:
			if shown {
				fmt.Fprint(os.Stderr, "\r\x1b[K")
			}
			return
		}
	}
}

// eraseProgress makes room for other output. It waits for the terminal, so the caller holds no lock.
func eraseProgress() {
	if line := currentProgress.Swap(nil); line != nil {
		line.stop()
		<-line.erased
	}
}
