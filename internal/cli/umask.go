package cli

import (
	"sync"
	"syscall"
)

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
