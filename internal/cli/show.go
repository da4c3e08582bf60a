package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/textdiff"
)

func showCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show [--step N] PATH",
		Short:   "Print a staged file, or a staged link's target",
		GroupID: groupReview,
		Example: "  escrow show --step 1 go.mod",
		Args:    usageArgs(cobra.ExactArgs(1)),
	}
	addStepFlag(cmd, "step", "as it was after step `N`")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		at, err := openAtStep(cmd, args)
		if errors.Is(err, session.ErrEmpty) {
			return review.NothingThere(args[0])
		} else if err != nil {
			return err
		}
		defer at.finish(&err)
		contents, err := at.OpenStaged(at.paths[0], at.step)
		if err != nil {
			return err
		}
		defer contents.Close()
		if !isTerminal(os.Stdout) {
			_, err = io.Copy(os.Stdout, contents)
			return err
		}
		data, err := io.ReadAll(io.LimitReader(contents, textdiff.MaxText+1))
		if err == nil && !textdiff.IsText(data) {
			notify("%s is binary or huge; redirect the output to get it", args[0])
		} else if err == nil {
			fmt.Print(text.EscapeLines(string(data)))
		}
		return err
	}
	return addRootFlag(cmd)
}
