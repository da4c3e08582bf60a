package main

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// peakOfOrphans returns the peak memory of the processes that work left behind: `run` does not wait for its keeper.
func peakOfOrphans(work func() error) (peak int64, err error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	defer unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0) //nolint:errcheck // it has just worked
	err = work()
	for {
		var used syscall.Rusage
		if _, gone := syscall.Wait4(-1, nil, 0, &used); gone != nil {
			return peak, err
		}
		peak += used.Maxrss * 1024
	}
}
