// Command escrow runs a program confined, with its file changes held back for review.
package main

import (
	"os"

	"github.com/escrow/escrow/internal/cli"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/session/keeper"
	"github.com/escrow/escrow/internal/terminal"
)

func main() {
	// escrow starts itself under other names for its helper processes.
	switch os.Args[0] {
	case keeper.Name:
		os.Exit(keeper.Main())
	case sandbox.TracedName:
		os.Exit(sandbox.EnterTraced(os.Args[1:]))
	case terminal.MonitorName:
		os.Exit(terminal.Monitor(os.Args[1:]))
	}
	os.Exit(cli.Main(os.Args[1:]))
}
