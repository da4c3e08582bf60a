package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/app"
	"github.com/escrow/escrow/internal/text"
)

func pruneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "prune",
		Short:   "Remove idle sessions with nothing pending, and with them their scratch files and undo, but not their log",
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
		removed, dropped := []string{}, []droppedJSON{}
		for _, s := range sessions {
			if pruned, pruneErr := s.Prune(); pruneErr != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", s.Name, pruneErr))
			} else if pruned != nil {
				removed = append(removed, s.Name)
				dropped = append(dropped, droppedJSON{s.Name, append([]string{}, pruned.Scratch...), pruned.ScratchFiles, pruned.Undoable})
			}
		}
		if len(removed) > 0 {
			// Their contents are in the store that all sessions share.
			if _, err := newApp().Collect(app.CollectOptions{}); err != nil {
				notify("not all of the space is free yet: %v", err)
			}
		}
		if *asJSON {
			return errors.Join(err, printJSON(struct {
				Version int           `json:"version"`
				Removed []string      `json:"removed"`
				Dropped []droppedJSON `json:"dropped"`
			}{jsonVersion, removed, dropped}))
		}
		for _, d := range dropped {
			d.announce()
		}
		notify("removed %s, kept %d", text.Count(len(removed), "session"), len(sessions)-len(removed))
		return err
	}
	return cmd
}

// droppedJSON is what went with one session.
type droppedJSON struct {
	Session      string   `json:"session"`
	Scratch      []string `json:"scratch"`
	ScratchFiles int      `json:"scratch_files"`
	Undoable     int      `json:"undoable"`
}

func (d droppedJSON) announce() {
	var lost []string
	if d.ScratchFiles > 0 {
		lost = append(lost, text.Count(d.ScratchFiles, "scratch file")+" ("+somePlaces(d.Scratch)+")")
	}
	if d.Undoable > 0 {
		lost = append(lost, "the undo of "+text.Count(d.Undoable, "action"))
	}
	if len(lost) > 0 {
		notify("%s: dropped %s", d.Session, strings.Join(lost, ", and "))
	}
}
