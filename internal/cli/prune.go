package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/text"
)

func pruneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "prune",
		Short:   "Remove idle sessions with nothing pending, and with them their scratch files, log and undo",
		GroupID: groupSession,
		Example: "  escrow prune",
		Args:    usageArgs(cobra.NoArgs),
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		sessions, err := listSessions(cmd)
		if err != nil {
			return err
		}
		removed := []string{}
		for _, s := range sessions {
			if pruned, pruneErr := s.Prune(); pruneErr != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", s.Name, pruneErr))
			} else if pruned {
				removed = append(removed, s.Name)
			}
		}
		if *asJSON {
			return errors.Join(err, printJSON(struct {
				Version int      `json:"version"`
				Removed []string `json:"removed"`
			}{jsonVersion, removed}))
		}
		notify("removed %s, kept %d", text.Count(len(removed), "session"), len(sessions)-len(removed))
		return err
	}
	return cmd
}
