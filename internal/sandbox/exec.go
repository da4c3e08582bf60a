package sandbox

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// ExecInPlace is Execute for a process that is already confined. It replaces the process with the program or, if
// monitor is set, with escrow under that name.
func ExecInPlace(argv []string, monitor string) error {
	env := os.Environ()
	program, err := lookPath(argv[0], env)
	if err != nil {
		return err
	}
	if monitor != "" {
		escrow, err := os.Executable()
		if err != nil {
			return err
		}
		return syscall.Exec(escrow, append([]string{monitor, program}, argv...), env)
	}
	if err = syscall.Exec(program, argv, env); errors.Is(err, unix.ENOEXEC) {
		err = syscall.Exec("/bin/sh", append([]string{"sh", program}, argv[1:]...), env)
	}
	return err
}

// OpenTerminal returns the master of a new pseudo-terminal in the host's /dev.
func OpenTerminal() (*os.File, error) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open a terminal: %w", err)
	}
	return os.NewFile(uintptr(fd), "ptmx"), nil
}
