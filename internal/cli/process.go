package cli

import (
	"os"
	"runtime/debug"
	"sync"
	"syscall"

	"github.com/escrow/escrow/internal/app"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/terminal"
)

// newApp describes this process, as it is now, to package app.
func newApp() *app.App {
	a := &app.App{
		Environ: os.Environ(),
		Getwd:   os.Getwd,
		Umask:   callerUmask(),
		Process: session.Process{
			CatchSignals:    catchCommandSignals,
			CatchInterrupts: catchInterrupts,
			AdoptOrphans:    func() { _ = sandbox.AdoptOrphans() }, // it only helps to clean up after a keeper that was killed
			KillOrphans:     sandbox.KillStrays,
			// Most of the heap of a large review lives to its end, so letting it double would only waste memory.
			ExpectLargeHeap: func() { debug.SetGCPercent(25) },
			StartCollection: startCollection,
		},
		Notify:       tell,
		CopyProgress: showProgress("copying"),
	}
	if canAsk() {
		a.AskTrust = askForTrust
	}
	return a
}

func standardStreams() app.Streams {
	return app.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, OnTerminal: terminal.Present()}
}

// callerUmask returns the umask that escrow was started with. Its first call, in
// Main, clears the owner's bits in the process's own. Every file that escrow keeps
// is for its owner alone, so the other bits make no difference to them.
var callerUmask = sync.OnceValue(func() int {
	mask := syscall.Umask(0o077)
	syscall.Umask(mask &^ 0o700)
	return mask
})

// withCallerUmask runs what creates the user's own files. Nothing else may be creating files meanwhile.
func withCallerUmask(create func() error) error {
	defer syscall.Umask(syscall.Umask(callerUmask()))
	return create()
}
