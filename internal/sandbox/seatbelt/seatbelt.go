// Package seatbelt is the isolation of macOS: it starts commands through
// sandbox-exec, and reads their denials from the unified log.
//
//	keeper --> sandbox-exec -f PROFILE escrow seatbelt-enter ... --> the command
//
// Each arrow but the first is an exec. The step in between tells a profile that
// Seatbelt refused from a command that failed, which an exit status cannot.
package seatbelt

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/wire"
)

// EnterCommand is the argument with which sandbox-exec starts escrow. The
// program must answer it by calling Enter with the arguments that follow.
const EnterCommand = "seatbelt-enter"

// entered is what Enter first writes to its pipe. If the exec fails, the errno follows.
const entered = "entered "

// Tag names a session's sandbox in the unified log. It is the same for every
// run, so that one can end what a killed keeper left running.
func Tag(sessionDir string) string {
	sum := sha256.Sum256([]byte(sessionDir))
	return "escrow." + hex.EncodeToString(sum[:8])
}

// Sandbox starts any number of commands, each through its own sandbox-exec.
type Sandbox struct {
	sandbox.Starter
	// Profile is a file that the sandbox cannot write.
	Profile    string
	Executable string
}

// SetProfile replaces the profile for the commands that start from now on.
func (s *Sandbox) SetProfile(text string) error {
	if err := os.WriteFile(s.Profile+".new", []byte(text), 0o600); err != nil {
		return err
	}
	return os.Rename(s.Profile+".new", s.Profile)
}

// Start starts a command, and returns its process id once it runs under the profile.
func (s *Sandbox) Start(command sandbox.Command) (pid int, err error) {
	if _, err := os.Stat(command.Dir); err != nil {
		return 0, fmt.Errorf("the sandbox cannot enter the current directory: %w", err)
	}
	answers, childEnd, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer answers.Close()
	attributes := &syscall.ProcAttr{Dir: command.Dir, Env: command.Env, Sys: &syscall.SysProcAttr{Setsid: true}}
	for _, file := range command.Files {
		attributes.Files = append(attributes.Files, uintptr(wire.Descriptor(file)))
	}
	attributes.Files = append(attributes.Files, childEnd.Fd())
	launcher := host.MacProgram("sandbox-exec")
	argv := append([]string{launcher, "-f", s.Profile, s.Executable, EnterCommand, strconv.Itoa(len(command.Files)), command.Monitor}, command.Argv...)
	err = s.Starting(command, func() (err error) {
		defer unix.Umask(unix.Umask(command.Umask))
		pid, err = syscall.ForkExec(launcher, argv, attributes)
		return err
	})
	_ = childEnd.Close()
	if err != nil {
		return 0, hint.Wrap(fmt.Errorf("cannot start %s: %w", launcher, err), "`escrow doctor` says what is missing")
	}
	answer, _ := io.ReadAll(io.LimitReader(answers, 32))
	failure, inside := strings.CutPrefix(string(answer), entered)
	if inside && failure == "" {
		return pid, nil
	}
	go syscall.Wait4(pid, nil, 0, nil) //nolint:errcheck // the pipe has already said why it failed
	if errno, err := strconv.Atoi(failure); inside && err == nil {
		return 0, &sandbox.ExecError{Name: command.Argv[0], Err: syscall.Errno(errno)}
	}
	return 0, hint.Wrap(errors.New("sandbox-exec did not put the walls up, so nothing was run"), "`escrow run -n` prints the profile, and `escrow doctor` tries a simple one")
}

// Enter replaces this process with the command. Its arguments are the descriptor of Start's pipe, the monitor's
// name or "", and the command's own.
func Enter(args []string) error {
	if len(args) < 3 {
		return errors.New("only escrow itself runs " + EnterCommand)
	}
	fd, err := strconv.Atoi(args[0])
	if err == nil {
		unix.CloseOnExec(fd)
		_, err = unix.Write(fd, []byte(entered))
	}
	if err != nil {
		return err
	}
	errno, _ := errors.AsType[syscall.Errno](sandbox.ExecInPlace(args[2:], args[1]))
	_, err = unix.Write(fd, []byte(strconv.Itoa(int(errno))))
	return err
}

// OpenTerminal returns the master of a new pseudo-terminal.
func (*Sandbox) OpenTerminal() (*os.File, error) { return sandbox.OpenTerminal() }

// Process describes a process, or returns the zero Process if it is gone.
func (*Sandbox) Process(pid int) sandbox.Process { return sandbox.DescribeProcess(pid) }
