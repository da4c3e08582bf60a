package cli

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/app"
	"github.com/escrow/escrow/internal/commit"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/session"
)

func tell(message string) { notify("%s", message) }

func sessionName(cmd *cobra.Command) string {
	name, _ := cmd.Flags().GetString("session")
	return name
}

// addRootFlag lets a command that takes no policy name the project, as `run --root` did.
func addRootFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringP("root", "r", "", "take `DIR` as the project")
	return cmd
}

func sessionChoice(cmd *cobra.Command) app.SessionChoice {
	root, _ := cmd.Flags().GetString("root")
	return app.SessionChoice{Name: sessionName(cmd), Root: root}
}

// openSession returns the session that -s names, or else the project's, which need not exist yet.
func openSession(cmd *cobra.Command) (*session.Session, error) {
	return newApp().OpenSession(sessionChoice(cmd))
}

// sessionFlag is what a suggested command needs to reach the same session.
func sessionFlag(s *session.Session) string { return newApp().SessionFlag(s) }

func choosesSession(cmd *cobra.Command) bool {
	return cmd.Flags().Changed("session") || cmd.Flags().Changed("root")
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
