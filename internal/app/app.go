// Package app is what escrow does, apart from how it is shown. The command line, the
// review screen, the dashboard and the control socket turn their input into calls to
// this package, and put its answers into words. The rules about policies, launching
// and committing are here or below, so that all four obey the same ones.
//
// An [App] holds an environment, a working directory and the ways to reach the user.
// The package never prints, reads none of these from the process, and changes nothing
// that the process shares. Signal handlers and the like come from [session.Process].
//
//	run      App.Start enters a sandbox; then Run.Execute, Run.Leave and Run.Close
//	reload   App.Reload and App.AllowDestination change a live session's policy
//	explain  App.Explain gives the verdict on a target, App.Compile the whole plan
//	review   Review.Load reads what is pending
//	propose  Pending.Propose says exactly what a commit or a discard would do
//	apply    Proposal.Apply does that, or nothing if it no longer holds
//
// [Commit] and [Discard] act in one step, for a caller that shows nothing first.
// However a commit is asked for, a [commit.Blocker] is the reason that it cannot go ahead.
//
// An [InvalidError] is a mistake in the request, and a [DecisionError] waits for the user.
// Text in any answer may come from the sandbox, and is not escaped.
package app

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/session"
)

// An App is escrow as seen from one environment and one working directory.
type App struct {
	Environ []string
	// Getwd may fail. Whatever needs no working directory still works then.
	Getwd func() (string, error)
	// Umask is the one that commands are started with.
	Umask   int
	Process session.Process

	// Notify hears what the user should know but is no failure. It is never called under a lock.
	Notify func(message string)
	// CopyProgress, if set, hears how many of the project's files have been copied into a new sandbox.
	CopyProgress func(done, total int)
	// AskTrust asks whether to trust a project's policy. It is nil if there is nobody to ask.
	AskTrust func(*policy.TrustRequest) (bool, error)
}

// Streams are the standard streams of a command.
type Streams struct {
	In, Out, Err *os.File
	// OnTerminal says that they are the process's own, and that its terminal is to be relayed to the command.
	OnTerminal bool
}

// Getenv returns a variable of Environ, or "".
func (a *App) Getenv(name string) string {
	for _, variable := range a.Environ {
		if value, found := strings.CutPrefix(variable, name+"="); found {
			return value
		}
	}
	return ""
}

// withVariables returns a copy of a in which each NAME=VALUE is set.
func (a *App) withVariables(variables []string) *App {
	changed := *a
	changed.Environ = slices.Clone(a.Environ)
	for _, variable := range variables {
		name, _, _ := strings.Cut(variable, "=")
		i := slices.IndexFunc(changed.Environ, func(old string) bool { return strings.HasPrefix(old, name+"=") })
		if i >= 0 {
			changed.Environ[i] = variable
		} else {
			changed.Environ = append(changed.Environ, variable)
		}
	}
	return &changed
}

// InsideSandbox reports whether the environment is that of a confined command.
func (a *App) InsideSandbox() bool { return a.Getenv(policy.FileVariable) != "" }

// StateDir returns where escrow keeps its state. It need not exist.
func (a *App) StateDir() (string, error) { return policy.StateDir(a.Environ) }

// Home returns the user's home directory, with its links resolved.
func (a *App) Home() string { return policy.Resolve(a.Getenv("HOME")) }

// Abs is filepath.Abs in the App's working directory.
func (a *App) Abs(path string) (string, error) {
	if filepath.IsAbs(path) {
		return filepath.Clean(path), nil
	}
	cwd, err := a.Getwd()
	if err != nil {
		return "", err
	}
	return filepath.Join(cwd, path), nil
}

func (a *App) notifyf(format string, args ...any) { a.Notify(fmt.Sprintf(format, args...)) }
