package app

import (
	"fmt"
	"os/exec"

	"github.com/escrow/escrow/internal/hint"
)

// BackgroundCommand is the argument with which BackgroundRun starts this program. The program must answer
// it with a run that passes Run.CheckStaged, and write the session's name to descriptor 3.
const BackgroundCommand = "ui-run"

// BackgroundRun makes a process that runs argv confined and staged, in the named session or the default one.
// program is escrow's own executable.
func (a *App) BackgroundRun(program, sessionName string, argv []string) *exec.Cmd {
	args := []string{BackgroundCommand, "--session=" + sessionName, fmt.Sprint("--umask=", a.Umask), "--"}
	return exec.Command(program, append(args, argv...)...)
}

// CheckStaged refuses a session whose writes go straight to the host.
func (r *Run) CheckStaged() error {
	if r.Found.Launch.Direct {
		return hint.Wrap(fmt.Errorf("session %s is running with --direct, and the dashboard starts only staged commands", r.Session.Name),
			"give the command a session of its own")
	}
	return nil
}
