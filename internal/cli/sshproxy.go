package cli

import (
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/egress"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/session/keeper"
)

// sshProxyCommand is ssh's ProxyCommand in a sandbox whose only way out is the HTTP proxy.
func sshProxyCommand() *cobra.Command {
	return &cobra.Command{
		Use:    keeper.SSHProxyCommand + " HOST PORT",
		Hidden: true,
		Args:   cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			to, err := policy.ParseDestination(net.JoinHostPort(args[0], args[1]))
			if err != nil {
				return err
			}
			return egress.Pipe(os.Environ(), to, os.Stdin, os.Stdout)
		},
	}
}
