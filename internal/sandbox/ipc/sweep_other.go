//go:build !linux

package ipc

// Sweep has nothing to remove: only on Linux does the keeper make objects.
func Sweep(string) {}
