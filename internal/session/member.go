package session

import (
	"errors"
	"os"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/session/keeper"
	"github.com/escrow/escrow/internal/terminal"
)

// Member keeps a session live until it leaves.
type Member struct {
	*keeper.Client
	keeper.Status      // when it entered
	Joined        bool // the session was live already

	signals func() caughtSignals
}

// Run runs a command with this process's streams, terminal and signals, and returns its exit status.
func (m *Member) Run(command keeper.Command) (status int, err error) {
	files := []*os.File{os.Stdin, os.Stdout, os.Stderr}
	var relay *terminal.Relay
	if command.OnTerminal = terminal.Present(); command.OnTerminal {
		master, err := m.Terminal()
		if err != nil {
			return 0, err
		}
		if relay, err = terminal.Attach(master); err != nil {
			return 0, err
		}
		defer relay.Close()
		files = relay.Files()
	}
	stop, err := m.StartOn(command, files)
	if err != nil {
		return 0, err
	}
	defer stop()
	if relay == nil {
		return m.Wait()
	}
	relay.Start()
	if status, err = m.Wait(); err != nil {
		relay.Abort()
	}
	return status, err
}

// StartOn starts a command in this process's directory and environment, on the
// given streams. It gets this process's signals until stop is called.
func (m *Member) StartOn(command keeper.Command, streams []*os.File) (stop func(), err error) {
	command.Env = os.Environ()
	if command.Dir, err = os.Getwd(); err != nil {
		return nil, err
	}
	caught := m.signals()
	command.Ignored = caught.ignored
	if err := m.Start(command, streams); err != nil {
		caught.stop()
		return nil, err
	}
	go caught.forward(m.Signal)
	return caught.stop, nil
}

// Wait returns the command's exit status. If the keeper was killed instead,
// and left its commands to this process, it ends them.
func (m *Member) Wait() (int, error) {
	status, err := m.Client.Wait()
	if errors.Is(err, keeper.ErrGone) && !m.Joined && m.Isolation != host.Namespaces {
		sandbox.KillStrays()
	}
	return status, err
}
