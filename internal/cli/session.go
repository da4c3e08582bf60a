package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/commit"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/session"
)

func tell(message string) { notify("%s", message) }

func openStore() (*session.Store, error) {
	if insideSandbox() {
		return nil, hint.Wrap(errors.New("this is inside a sandbox, where only `escrow step` and `escrow explain` work"),
			"run it in another terminal, or after the run")
	}
	dir, err := policy.StateDir(os.Environ())
	if err != nil {
		return nil, err
	}
	return session.OpenStore(dir, tell)
}

func sessionName(cmd *cobra.Command) string {
	name, _ := cmd.Flags().GetString("session")
	return name
}

func projectRoot(rootFlag string) (string, error) {
	cwd, err := os.Getwd()
	if err != nil {
		return "", hint.Wrap(fmt.Errorf("cannot find the current directory: %w", err),
			"if it was removed, name the project's session with -s; `escrow sessions` lists them")
	}
	return policy.FindRoot(cwd, os.Getenv("HOME"), rootFlag)
}

// addRootFlag lets a command that takes no policy name the project, as `run --root` did.
func addRootFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringP("root", "r", "", "take `DIR` as the project")
	return cmd
}

// openSession returns the session that -s names, or else the project's, which need not exist yet.
func openSession(cmd *cobra.Command) (s *session.Session, err error) {
	store, err := openStore()
	if err != nil {
		return nil, err
	}
	if choosesSession(cmd) {
		var flag string
		store = store.Notifying(func(message string) { tell(hint.InSession(message, flag)) })
		defer func() {
			if err == nil {
				flag = sessionFlag(s)
			}
		}()
	}
	if name := sessionName(cmd); name != "" {
		return store.Named(name, "")
	}
	rootFlag, _ := cmd.Flags().GetString("root")
	root, err := projectRoot(rootFlag)
	if err != nil {
		return nil, err
	}
	return store.Default(root)
}

func choosesSession(cmd *cobra.Command) bool {
	return cmd.Flags().Changed("session") || cmd.Flags().Changed("root")
}

// sessionFlag is what a suggested command needs to reach the same session.
func sessionFlag(s *session.Session) string {
	if store, err := openStore(); err == nil {
		if root, err := projectRoot(""); err == nil {
			if own, err := store.Default(root); err == nil && own.Name == s.Name {
				return ""
			}
		}
	}
	return " -s " + s.Name
}

// resolvePaths makes PATH arguments absolute. It follows the host's links, but
// not where the sandbox has put something else in their place.
func resolvePaths(s *session.Session, args []string) ([]string, error) {
	paths := make([]string, len(args))
	for i, arg := range args {
		path, err := filepath.Abs(arg)
		if err != nil || arg == "" {
			return nil, usage(errors.Join(fmt.Errorf("%q is not a path", arg), err))
		}
		paths[i] = "/"
		replaced := false
		for name := range strings.SplitSeq(path, "/") {
			paths[i] = filepath.Join(paths[i], name)
			if replaced = replaced || s.ReplacesLink(paths[i]); !replaced {
				paths[i] = policy.Resolve(paths[i])
			}
		}
	}
	return paths, nil
}

func parseStep(word string) (int, error) {
	step, err := strconv.ParseInt(word, 10, 31)
	if err != nil || step < 0 {
		return 0, usage(hint.Wrap(fmt.Errorf("%q is not a step number", word), "`escrow status` lists the steps"))
	}
	return int(step), nil
}

// withStatus gives the errors of a session their exit status.
func withStatus(err error) error {
	if errors.Is(err, commit.ErrNeedsDecision) {
		return needsDecision(err)
	}
	return err
}
