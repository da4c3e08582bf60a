package host

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// OnSpareThread runs work on a thread that ends with it.
func OnSpareThread(work func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- work()
			return
		}
		// Go never ends the main thread. Keeping it locked forces the next goroutine onto another.
		defer runtime.UnlockOSThread()
		done <- OnSpareThread(work)
	}()
	return <-done
}
