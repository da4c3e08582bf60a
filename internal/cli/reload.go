package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/session"
)

func reloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "reload [policy flags]",
		Short:   "Apply the policy again to a live session, with any flags added",
		GroupID: groupSession,
		Args:    usageArgs(cobra.NoArgs),
		Example: "  escrow reload --allow-host api.example.com\n  escrow reload -d 'customer-data/'",
	}
	flags := addPolicyFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := openSession(cmd)
		if err != nil {
			return err
		}
		flags.Root = "" // it only chose the session
		lines, err := newApp().Reload(s, *flags)
		for _, line := range lines {
			tell(line)
		}
		if errors.Is(err, session.ErrIdle) {
			return hint.Wrap(err, "the next `escrow run` reads the policy afresh")
		}
		return err
	}
	return cmd
}
