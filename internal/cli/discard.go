package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/app"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/text"
)

func discardCommand() *cobra.Command {
	return addRootFlag(&cobra.Command{
		Use:     "discard [PATH...]",
		Short:   "Drop pending changes; with no path, all of them and the scratch files",
		GroupID: groupReview,
		Example: "  escrow discard\n  escrow discard package-lock.json",
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := openSession(cmd)
			if err != nil {
				return err
			}
			paths, err := newApp().ResolvePaths(s, args)
			if err != nil {
				return err
			}
			return discard(s, paths)
		},
	})
}

func discard(s *session.Session, paths []string) error {
	count, err := app.Discard(s, paths)
	switch {
	case errors.Is(err, session.ErrEmpty):
		notify("no change was pending")
	case err != nil:
		return err
	case count == 0:
		notify("no change was pending; any scratch files were dropped, until an `escrow undo%s`", sessionFlag(s))
	default:
		notify("discarded %s; `escrow undo%s` reverses that", text.Count(count, "change"), sessionFlag(s))
	}
	return nil
}
