package cli

import (
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/collect"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/text"
)

type sessionJSON struct {
	Name    string    `json:"name"`
	Root    string    `json:"root"`
	Created time.Time `json:"created"`
	Live    bool      `json:"live"`
	Pending int       `json:"pending"`
	Size    int64     `json:"size"`
	Error   string    `json:"error,omitempty"`
}

func sessionsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "sessions",
		Short:   "List the sessions of every project",
		GroupID: groupSession,
		Example: "  escrow sessions --json",
		Args:    usageArgs(cobra.NoArgs),
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		sessions, err := listSessions(cmd)
		if err != nil {
			return err
		}
		rows := make([]sessionJSON, len(sessions))
		for i, s := range sessions {
			rows[i] = describeSession(s)
		}
		if *asJSON {
			return printJSON(struct {
				Version  int           `json:"version"`
				Sessions []sessionJSON `json:"sessions"`
			}{jsonVersion, rows})
		}
		return printSessions(rows)
	}
	return cmd
}

// listSessions returns the session that -s names, or else all of them.
func listSessions(cmd *cobra.Command) ([]*session.Session, error) {
	if sessionName(cmd) != "" {
		s, err := openSession(cmd)
		return []*session.Session{s}, err
	}
	directory, err := newApp().OpenDirectory()
	if err != nil {
		return nil, err
	}
	return directory.List()
}

func describeSession(s *session.Session) sessionJSON {
	row := sessionJSON{Name: s.Name, Root: s.Root, Created: s.Created}
	if snapshot, err := s.Snapshot(session.Options{Partial: true}); err == nil {
		defer snapshot.Close()
		row.Live, row.Pending = snapshot.Live, snapshot.Pending()
		if snapshot.Unrecorded != nil {
			row.Error = snapshot.Unrecorded.Error()
		}
	} else if !errors.Is(err, session.ErrEmpty) {
		row.Error = err.Error()
	}
	row.Size = collect.SizeOf(s.Dir)
	return row
}

func printSessions(rows []sessionJSON) error {
	if len(rows) == 0 {
		notify("there are no sessions")
		return nil
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SESSION\tSTATE\tPENDING\tSIZE\tCREATED\tPROJECT")
	for _, row := range rows {
		state := "idle"
		if row.Live {
			state = "live"
		} else if row.Error != "" {
			state = "unreadable"
			notify("%s: %s", row.Name, row.Error)
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\t%s\n", row.Name, state, row.Pending, text.Size(row.Size), text.Ago(time.Since(row.Created)), text.Escape(row.Root))
	}
	return table.Flush()
}
