package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/review"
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
			paths, err := resolvePaths(s, args)
			if err != nil {
				return err
			}
			return discard(s, paths)
		},
	})
}

func discard(s *session.Session, paths []string) error {
	var count int
	err := s.Discard(paths, func(r *review.Review, tracks []*ledger.Track) error {
		count = len(r.Net(tracks, review.Latest))
		return nil
	})
	switch {
	case errors.Is(err, session.ErrEmpty) && len(paths) > 0:
		return review.NothingThere(paths[0])
	case err != nil && !errors.Is(err, session.ErrEmpty):
		return err
	case count == 0:
		notify("no change was pending%s", map[bool]string{true: "; any scratch files were dropped, until an `escrow undo" + sessionFlag(s) + "`"}[err == nil])
	default:
		notify("discarded %s; `escrow undo%s` reverses that", text.Count(count, "change"), sessionFlag(s))
	}
	return nil
}
