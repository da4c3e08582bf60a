package cli

import (
	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/text"
)

func rewindCommand() *cobra.Command {
	return addRootFlag(&cobra.Command{
		Use:     "rewind N",
		Short:   "Put the sandbox back to just after step N, dropping later steps",
		GroupID: groupReview,
		Example: "  escrow rewind 2",
		Args:    usageArgs(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			step, err := parseStep(args[0])
			if err != nil {
				return err
			}
			s, err := openSession(cmd)
			if err != nil {
				return err
			}
			dropped, err := s.Rewind(step)
			if err == nil && dropped == 0 {
				notify("nothing is pending after step %d", step)
			} else if err == nil {
				notify("dropped %s; `escrow undo%s` reverses that", text.Count(dropped, "step"), sessionFlag(s))
			}
			return err
		},
	})
}
