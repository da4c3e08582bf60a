package cli

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/escrow/escrow/internal/gateway"
	"github.com/escrow/escrow/internal/hint"
)

func gatewayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gateway --server NAME [flags] [--] COMMAND...",
		Short: "Stand in for a stdio MCP server, which runs confined and filtered",
		Long: "Put this in an MCP client's configuration in place of the server's command. The policy's [mcp.NAME] says which\n" +
			"tools, resources and prompts pass. Each tool call is a step, in a session of the server's own unless -s names one.",
		GroupID:     groupRun,
		Annotations: map[string]string{wrapsCommand: "yes"},
		Example: "  escrow gateway --server files -- mcp-server-filesystem .\n" +
			"  escrow gateway --server files --set 'mcp.files.tools.deny = [\"move_file\"]' --direct -- mcp-server-filesystem .",
	}
	r := newRunner(cmd)
	server := gateway.Server{Warn: printError, Notice: r.notice}
	cmd.Flags().StringVar(&server.Name, "server", "", "filter by the policy's [mcp.`NAME`]")
	cmd.Flags().Lookup("steps").Usage = "`UNIT` of review in place of the tool call: run, or shell for each shell command"
	r.options.Gateway = &server
	execute := r.execute
	r.execute = func(ctx context.Context) (int, error) {
		// The standard streams are the client's: what ends the run must neither ask nor print there.
		defer func() { os.Stdin, os.Stdout = nil, os.Stderr }()
		surviveBrokenPipes()
		return execute(ctx)
	}
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		restoreSandboxVariables()
		inside := newApp().InsideSandbox()
		switch {
		case server.Name == "" || len(args) == 0 && (!r.dryRun || inside):
			return hint.Wrap(errors.New("a gateway needs --server NAME and the server's command"), "for example: escrow gateway --server files -- mcp-server-filesystem .")
		case inside && !r.dryRun:
			return filterInside(cmd, r, server, args)
		}
		return run(cmd, args)
	}
	return cmd
}

// filterInside is the gateway of a client that is itself in a sandbox, where no second sandbox can start.
func filterInside(cmd *cobra.Command, r *runner, server gateway.Server, argv []string) error {
	a := newApp()
	tables, err := a.GatewayTables(r.options.Flags, server.Name)
	if err != nil {
		return err
	}
	r.notice("%s is filtered, and has the walls of the sandbox it is in (session %s; see `escrow explain`) and none of its own: "+
		"it shares that run's files, network, credentials and steps", server.Name, os.Getenv("ESCROW_SESSION"))
	var idle []string
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if !slices.Contains([]string{"server", "quiet"}, flag.Name) {
			idle = append(idle, "--"+flag.Name)
		}
	})
	if len(idle) > 0 {
		notify("inside a sandbox, flags count only for [mcp.%s]; these change no wall and no session: %s", server.Name, strings.Join(idle, ", "))
	}
	syscall.Umask(callerUmask()) // for the server; escrow keeps no files in here
	surviveBrokenPipes()
	status, err := a.FilterInside(server, argv, tables, standardStreams())
	if status == 0 {
		return err
	}
	return exitError{status, err}
}
