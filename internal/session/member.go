package session

import (
	"errors"
	"os"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/session/keeper"
)

// Member keeps a session live until it leaves.
type Member struct {
	*keeper.Client
	keeper.Status      // when it entered
	Joined        bool // the session was live already

	signals            func() Signals
	cleanUpAfterKeeper func()
}

// StartOn starts a command on the given streams. The command gets this
// process's signals until stop is called.
func (m *Member) StartOn(command keeper.Command, streams []*os.File) (stop func(), err error) {
	caught := m.signals()
	command.Ignored = caught.Ignored
	if err := m.Start(command, streams); err != nil {
		caught.Stop()
		return nil, err
	}
	go caught.Forward(m.Signal)
	return caught.Stop, nil
}

// Wait returns the command's exit status. If the keeper was killed instead,
// and left its commands to this process, it ends them and removes their IPC objects.
func (m *Member) Wait() (int, error) {
	status, err := m.Client.Wait()
	if errors.Is(err, keeper.ErrGone) && !m.Joined && m.Isolation != host.Namespaces {
		m.cleanUpAfterKeeper()
	}
	return status, err
}
