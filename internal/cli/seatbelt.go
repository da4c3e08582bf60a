package cli

import (
	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/sandbox/seatbelt"
)

// seatbeltEnterCommand is what sandbox-exec starts.
func seatbeltEnterCommand() *cobra.Command {
	return &cobra.Command{
		Use:                seatbelt.EnterCommand,
		Hidden:             true,
		DisableFlagParsing: true,
		RunE:               func(_ *cobra.Command, args []string) error { return seatbelt.Enter(args) },
	}
}
