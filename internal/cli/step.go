package cli

import (
	"errors"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/session/keeper"
)

func stepCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "step LABEL",
		Short:   "Inside the sandbox: start a new step",
		GroupID: groupSession,
		Example: "  escrow run -- sh -c 'make; escrow step format; gofmt -w .'",
	}
	fromHistory := cmd.Flags().Bool("history", false, "take the label from a line of bash's history on the standard input")
	cmd.Flags().SetInterspersed(false)
	_ = cmd.Flags().MarkHidden("history")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		label := strings.Join(args, " ")
		if *fromHistory {
			line, _ := io.ReadAll(io.LimitReader(os.Stdin, 64<<10))
			label = strings.TrimSpace(strings.TrimLeft(strings.TrimSpace(string(line)), "0123456789*"))
			if label == "" {
				label = "typed in bash"
			}
		}
		if label == "" {
			return usage(hint.Wrap(errors.New("a step needs a label"), "usage: %s", cmd.UseLine()))
		}
		if !newApp().InsideSandbox() {
			return hint.Wrap(errors.New("`escrow step` works only inside a sandbox"), "from outside, each `escrow run` is a step")
		}
		return keeper.Step(label)
	}
	return cmd
}
