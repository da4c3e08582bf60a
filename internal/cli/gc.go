package cli

import (
	"errors"
	"os"
	"os/exec"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/app"
	"github.com/escrow/escrow/internal/collect"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/text"
)

func gcCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "gc",
		Short:   "Free the space that no pending step and no undo needs",
		GroupID: groupSession,
		Example: "  escrow gc\n  escrow gc --keep-undo 0        # give up undoing anything so far\n  escrow gc --set-keep-undo 7d",
		Args:    usageArgs(cobra.NoArgs),
	}
	var options app.CollectOptions
	cmd.Flags().StringVar(&options.KeepUndo, "keep-undo", "", "this time, keep only the undo of the last `PERIOD`, such as 7d, 12h or 0")
	cmd.Flags().StringVar(&options.SetKeepUndo, "set-keep-undo", "",
		"from now on, keep undo for `PERIOD` (at first "+collect.FormatPeriod(collect.DefaultKeepUndo)+")")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if sessionName(cmd) != "" {
			return usage(hint.Wrap(errors.New("gc works on all sessions, which share one store"), "leave out -s"))
		}
		collected, err := newApp().Collect(options)
		if collected == nil {
			return err
		}
		keepUndo := collect.FormatPeriod(collected.KeepUndo)
		if *asJSON {
			return errors.Join(err, printJSON(struct {
				Version  int    `json:"version"`
				Freed    int64  `json:"freed"`
				Size     int64  `json:"size"`
				Expired  int    `json:"expired"`
				KeepUndo string `json:"keep_undo"`
			}{jsonVersion, collected.Freed, collected.Size, collected.Expired, keepUndo}))
		}
		if collected.Expired > 0 {
			notify("%s can no longer be undone", text.Count(collected.Expired, "action"))
		}
		notify("freed %s; the state takes %s, and undo is kept for %s", text.Size(collected.Freed), text.Size(collected.Size), keepUndo)
		return err
	}
	return cmd
}

const unattendedGC = "gc-unattended"

// unattendedGCCommand is what startCollection starts.
func unattendedGCCommand() *cobra.Command {
	return &cobra.Command{
		Use:    unattendedGC,
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			debug.SetGCPercent(25) // nobody waits for it, so memory counts for more than time
			return app.CollectUnattended(args[0])
		},
	}
}

// startCollection leaves a process that has no terminal, no streams and no working directory of the
// caller's, so that nothing waits for it. If it fails, the next one tries again, and `escrow gc` says why.
func startCollection(stateDir string) {
	program, err := os.Executable()
	if err != nil {
		return
	}
	collection := exec.Command(program, unattendedGC, stateDir)
	collection.Dir, collection.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true}
	if collection.Start() == nil {
		go collection.Wait() //nolint:errcheck // this only spares a dashboard the zombie
	}
}
