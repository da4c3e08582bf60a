package app

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/session/state"
)

// A SessionChoice names a session, or else the project whose default session is meant.
// With neither, the project is the one around the working directory.
type SessionChoice struct{ Name, Root string }

// OpenSession returns the chosen session. A project's default session need not exist yet.
func (a *App) OpenSession(choice SessionChoice) (*session.Session, error) {
	directory, err := a.OpenDirectory()
	if err != nil {
		return nil, err
	}
	if choice == (SessionChoice{}) {
		return a.findSession(directory, choice)
	}
	// A command that a notice suggests must reach the same session.
	var flag string
	directory = directory.Notifying(func(message string) { a.Notify(hint.InSession(message, flag)) })
	s, err := a.findSession(directory, choice)
	if err != nil {
		return nil, err
	}
	flag = a.SessionFlag(s)
	return s, nil
}

func (a *App) findSession(directory *session.Directory, choice SessionChoice) (*session.Session, error) {
	if choice.Name != "" {
		return directory.Named(choice.Name, "")
	}
	root, err := a.projectRoot(choice.Root)
	if err != nil {
		return nil, err
	}
	return directory.Default(root)
}

// AuditLogs returns the path of the chosen session's audit log. With pruned it
// returns those of the pruned sessions that had its name, of which there is at least one.
func (a *App) AuditLogs(choice SessionChoice, pruned bool) ([]string, error) {
	name := choice.Name
	if !pruned || name == "" {
		s, err := a.OpenSession(choice)
		if err != nil {
			return nil, err
		}
		if !pruned {
			return []string{s.AuditPath()}, nil
		}
		name = s.Name
	}
	directory, err := a.OpenDirectory()
	if err != nil {
		return nil, err
	}
	paths := state.PrunedLogs(directory.Dir(), name)
	if len(paths) == 0 {
		return nil, hint.Wrap(fmt.Errorf("no pruned session named %s has left a log", name), "the names are in %s", state.LogsDir(directory.Dir()))
	}
	return paths, nil
}

// OpenDirectory opens the state directory's sessions.
func (a *App) OpenDirectory() (*session.Directory, error) {
	if a.InsideSandbox() {
		return nil, hint.Wrap(errors.New("this is inside a sandbox, where only `escrow step` and `escrow explain` work"),
			"run it in another terminal, or after the run")
	}
	dir, err := a.StateDir()
	if err != nil {
		return nil, err
	}
	return session.OpenDirectory(dir, a.Process, a.Notify)
}

func (a *App) projectRoot(rootFlag string) (string, error) {
	cwd, err := a.Getwd()
	if err != nil {
		return "", hint.Wrap(fmt.Errorf("cannot find the current directory: %w", err),
			"if it was removed, name the project's session with -s; `escrow sessions` lists them")
	}
	return policy.FindRoot(cwd, a.Getenv("HOME"), rootFlag)
}

// SessionFlag is what a suggested command needs to reach the same session.
func (a *App) SessionFlag(s *session.Session) string {
	if directory, err := a.OpenDirectory(); err == nil {
		if root, err := a.projectRoot(""); err == nil {
			if own, err := directory.Default(root); err == nil && own.Name == s.Name {
				return ""
			}
		}
	}
	return " -s " + s.Name
}

// ResolvePaths makes PATH arguments absolute. It follows the host's links, but
// not where the sandbox has put something else in their place.
func (a *App) ResolvePaths(s *session.Session, args []string) ([]string, error) {
	paths := make([]string, len(args))
	for i, arg := range args {
		path, err := a.Abs(arg)
		if err != nil || arg == "" {
			return nil, invalid(errors.Join(fmt.Errorf("%q is not a path", arg), err))
		}
		paths[i] = "/"
		replaced := false
		for name := range strings.SplitSeq(path, "/") {
			paths[i] = filepath.Join(paths[i], name)
			replaced = replaced || s.ReplacesLink(paths[i])
			if !replaced {
				paths[i] = policy.Resolve(paths[i])
			}
		}
	}
	return paths, nil
}

// OtherSessions names the project's other sessions that have something pending.
func (a *App) OtherSessions(s *session.Session) []string {
	return a.pendingSessions(func(other *session.Session) bool { return other.Root == s.Root && other.Name != s.Name })
}

// StrandedSessions names the sessions with something pending whose project has been moved or removed.
func (a *App) StrandedSessions() []string {
	return a.pendingSessions(func(other *session.Session) bool {
		_, err := os.Lstat(other.Root)
		return errors.Is(err, fs.ErrNotExist)
	})
}

func (a *App) pendingSessions(chosen func(*session.Session) bool) []string {
	names := []string{}
	directory, err := a.OpenDirectory()
	if err != nil {
		return names
	}
	sessions, _ := directory.List()
	for _, other := range sessions {
		if !chosen(other) {
			continue
		}
		if snapshot, err := other.Snapshot(session.Options{Partial: true}); err == nil {
			if snapshot.Pending() > 0 || snapshot.Unrecorded != nil {
				names = append(names, other.Name)
			}
			snapshot.Close()
		}
	}
	return names
}
